"""The file formats that a cache can be kept in."""

from collections.abc import Sequence
from typing import IO, Protocol

from feedline._storage import Location
from feedline._support.messages import unknown
from feedline.cache._layout import Layout, Tensors
from feedline.cache._parquet import ParquetFormat
from feedline.cache._tfrecord import TFRecordFormat
from feedline.errors import ConfigError


class GroupReader(Protocol):
    def read(self, group: int) -> Tensors:
        """One group as it was written. Several threads may call this at once."""


class CacheFormat(Protocol):
    suffix: str

    def write(self, sink: IO[bytes], groups: Sequence[Tensors], layout: Layout) -> list[int]:
        """Write the groups, and return whatever numbers `open` needs to find them again."""

    def open(self, file: Location, size: int, index: Sequence[int], layout: Layout) -> GroupReader:
        """A reader that holds no file open between reads."""


_FORMATS: dict[str, type[CacheFormat]] = {"parquet": ParquetFormat, "tfrecord": TFRecordFormat}


def get_format(name: str) -> CacheFormat:
    if name not in _FORMATS:
        raise ConfigError(unknown("cache format", name, _FORMATS))
    return _FORMATS[name]()
