"""TFRecord files of `tf.train.Example` records, without TensorFlow. Each step works on all records at once."""

from feedline._storage.tfrecord._examples import Examples, Kind
from feedline._storage.tfrecord._framing import HEADER_BYTES, BadRecord, check_payloads, first_header, whole_records
from feedline._storage.tfrecord._uniform import Slot, UniformRecords, varint_width

__all__ = [
    "HEADER_BYTES",
    "BadRecord",
    "Examples",
    "Kind",
    "Slot",
    "UniformRecords",
    "check_payloads",
    "first_header",
    "varint_width",
    "whole_records",
]
