"""Rows addressed by position, whatever partitions they lie in."""

from __future__ import annotations

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from feedline._execution import Handle, TaskRunner
from feedline._support.arrays import take
from feedline._table._narrow import widened


class Piece(Protocol):
    """Consecutive rows that a worker can read. An Arrow table is one."""

    def select(self, columns: list[str]) -> pa.Table:
        """These columns, and any others that come at no cost. Each may be `narrowed`."""


@dataclass(frozen=True)
class RowRange:
    """The rows from `start` to `stop`, on a worker. Each piece's columns are read once, when first asked for."""

    start: int
    stop: int
    edges: Sequence[int]
    """Where each piece starts, and where the last one stops."""
    pieces: Sequence[Piece]
    _read: dict[tuple[int, str], tuple[pa.Field, pa.ChunkedArray]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return self.stop - self.start

    def within(self, start: int, stop: int) -> RowRange:
        """Some of these rows, sharing what has been read."""
        return RowRange(start, stop, self.edges, self.pieces, self._read)

    def strides(self, rows: int) -> Iterator[RowRange]:
        """These rows, so many at a time. What one stride has read is let go with it."""
        for start, stop in cut(self.start, self.stop, rows):
            yield RowRange(start, stop, self.edges, self.pieces)

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array(self.slices(name))

    def nulls(self, name: str) -> pa.BooleanArray:
        return pa.concat_arrays([values.is_null() for _, values in self._stored_slices(name, None)])

    def slices(self, name: str, row_ids: np.ndarray | None = None) -> list[pa.Array]:
        """A column, or its values for the ascending `row_ids`, as one array or more from each piece."""
        return list(itertools.starmap(widened, self._stored_slices(name, row_ids)))

    def _stored_slices(self, name: str, row_ids: np.ndarray | None) -> Iterator[tuple[pa.Field, pa.Array]]:
        for index in overlapping(self.edges, self.start, self.stop):
            if (index, name) not in self._read:
                table = self.pieces[index].select([name])
                columns = zip(table.schema, table.columns, strict=True)
                self._read.update(zip(((index, each) for each in table.column_names), columns, strict=True))
            stored, column = self._read[index, name]
            offset = self.edges[index]
            if row_ids is None:
                first = max(self.start, offset)
                yield from ((stored, chunk) for chunk in column.slice(first - offset, self.stop - first).chunks)
            else:
                first, last = np.searchsorted(row_ids, self.edges[index : index + 2])
                whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
                yield stored, take(whole, row_ids[first:last] - offset)


class Rows:
    """A table in ordered pieces of known size: either picklable recipes, or `held` by the engine as handles."""

    def __init__(self, engine: TaskRunner, pieces: Sequence[Any], sizes: Sequence[int], *, held: bool = False) -> None:
        self.engine = engine
        self.pieces = [piece for piece, size in zip(pieces, sizes, strict=True) if size]
        self.edges = [0, *itertools.accumulate(filter(None, sizes))]
        self._held = held

    def __len__(self) -> int:
        return self.edges[-1]

    def submit(self, fn: Callable[[RowRange], Any], start: int, stop: int) -> Handle:
        """A task that calls `fn` with these rows, and receives only the pieces that they lie in."""
        used = overlapping(self.edges, start, stop)
        task = partial(_call_with_range, fn, start, stop, self.edges[used.start : used.stop + 1])
        pieces = self.pieces[used.start : used.stop]
        return self.engine.submit(task, *pieces) if self._held else self.engine.submit(partial(task, *pieces))


def cut(start: int, stop: int, rows: int) -> list[tuple[int, int]]:
    """Consecutive ranges of `rows` rows; the last may be shorter."""
    return [(first, min(first + rows, stop)) for first in range(start, stop, rows)]


def overlapping(edges: Sequence[int], start: int, stop: int) -> range:
    return range(bisect_right(edges, start) - 1, bisect_left(edges, stop))


def _call_with_range(fn: Callable[[RowRange], Any], start: int, stop: int, edges: list[int], *pieces: Piece) -> Any:
    return fn(RowRange(start, stop, edges, pieces))
