"""The cache as TFRecord: a `tf.train.Example` for each row, keyed by feature name."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import IO

import numpy as np

from feedline._storage import Location
from feedline._storage.tfrecord import Kind, Slot, UniformRecords, varint_width
from feedline.cache._layout import Layout, Tensors
from feedline.preprocessing import ROW, TensorSpec

# A reader has many files open, most of them with the same slots.
_records = lru_cache(16)(UniformRecords)


class TFRecordFormat:
    """A file's index is the byte width of each integer column, and then the rows at which its groups begin and end."""

    suffix = ".tfrecord"

    def write(self, sink: IO[bytes], groups: Sequence[Tensors], layout: Layout) -> list[int]:
        columns = _columns(layout)
        integers = [column.name for column in columns if column.kind is Kind.INT64]
        widths = [max(varint_width(group[name]) for group in groups) for name in integers]
        records = _records(_slots(columns, widths))
        for group in groups:
            sink.write(records.encode({column.name: column.values(group[column.name]) for column in columns}).data)
        return [*widths, *itertools.accumulate((len(group[ROW]) for group in groups), initial=0)]

    def open(self, file: Location, size: int, index: Sequence[int], layout: Layout) -> "_Reader":
        return _Reader(file, index, layout)


class _Reader:
    def __init__(self, file: Location, index: Sequence[int], layout: Layout) -> None:
        self._file = file
        self._columns = _columns(layout)
        integers = sum(column.kind is Kind.INT64 for column in self._columns)
        if not all(1 <= width <= 10 for width in index[:integers]):
            raise ValueError("its index is wrong")
        self._records = _records(_slots(self._columns, index[:integers]))
        self._offsets = [row * self._records.record_bytes for row in index[integers:]]

    def read(self, group: int) -> Tensors:
        values = self._records.decode(self._file.read_bytes(self._offsets[group], self._offsets[group + 1]))
        return {column.name: column.tensor(values[column.name]) for column in self._columns}


@dataclass(frozen=True)
class _Column:
    name: str
    stored: TensorSpec
    kind: Kind
    count: int
    packed: bool = False
    """Whether the stored tensor has eight flags to a byte. A record holds them one by one, as a model gets them."""

    @classmethod
    def of(cls, name: str, stored: TensorSpec, delivered: TensorSpec) -> "_Column":
        """The list type of the delivered tensor, unless that would lose any of what is stored."""
        count, dtype = math.prod(delivered.shape), np.dtype(stored.dtype)
        if count > 1 and (stored, delivered) == (
            TensorSpec("uint8", (-(-count // 8),)),
            TensorSpec("float32", (count,)),
        ):
            return cls(name, stored, Kind.FLOAT, count, packed=True)
        if stored.shape == delivered.shape:
            if np.dtype(delivered.dtype).kind == "f" and np.can_cast(dtype, np.float32):
                return cls(name, stored, Kind.FLOAT, count)
            if dtype.kind in "biu":
                return cls(name, stored, Kind.INT64, count)
        return cls(name, stored, Kind.BYTES, stored.nbytes)

    def values(self, tensor: np.ndarray) -> np.ndarray:
        rows = tensor.reshape(len(tensor), math.prod(self.stored.shape))
        if self.packed:
            return np.unpackbits(rows, axis=1, count=self.count)
        return np.ascontiguousarray(rows).view(np.uint8) if self.kind is Kind.BYTES else rows

    def tensor(self, values: np.ndarray) -> np.ndarray:
        if self.packed:
            return np.packbits(values != 0, axis=1)
        rows = values.copy().view(self.stored.dtype) if self.kind is Kind.BYTES else values.astype(self.stored.dtype)
        return rows.reshape(len(rows), *self.stored.shape)


def _columns(layout: Layout) -> list[_Column]:
    return [_Column.of(name, stored, layout.delivered[name]) for name, stored in layout.stored.items()]


def _slots(columns: Sequence[_Column], integer_widths: Sequence[int]) -> tuple[Slot, ...]:
    widths = {Kind.INT64: iter(integer_widths), Kind.FLOAT: itertools.repeat(4), Kind.BYTES: itertools.repeat(1)}
    return tuple(Slot(each.name, each.kind, each.count, next(widths[each.kind])) for each in columns)
