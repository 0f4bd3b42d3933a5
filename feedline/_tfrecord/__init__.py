"""TFRecord files of `tf.train.Example` records, in NumPy and Arrow alone. Each step works on all records at once."""
