"""What TensorFlow must be told of a worker's batches."""

from typing import Any

from feedline._support.extras import require


def without_auto_shard(dataset: Any) -> Any:
    """A `tf.data.Dataset` that is one worker's share already, so that TensorFlow must drop none of it."""
    tf = require("tensorflow", "tensorflow")
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)
