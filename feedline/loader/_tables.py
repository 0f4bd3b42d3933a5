"""Tables that every worker can read, in the loader's order."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._storage import Location, unique_name
from feedline._support.extras import require
from feedline._support.nested import map_leaves
from feedline._support.options import check_whole
from feedline._table import overlapping
from feedline.errors import DataError
from feedline.loader._dataset import Dataset, check_rank
from feedline.loader._order import EpochOrder, lane_count, own_steps, share_positions
from feedline.loader._stream import stream
from feedline.preprocessing import ROW, cast_losslessly, tensor_column

_GROUP_BYTES = 1 << 20
_RUN_BYTES = 8 << 20

Run = tuple[pa.Table, list[int]]
"""The rows of many batches, so that each call on them has enough to do, and how many each batch has."""


class SharedTable(ABC):
    """A small object that stands for many rows. `steps` and `scan` are `Dataset`'s, with Arrow tables."""

    schema: pa.Schema

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def order(self, seed_and_epoch: tuple[int, int] | None) -> EpochOrder:
        """An epoch's order, or for None the source's."""

    @abstractmethod
    def runs(
        self, order: EpochOrder, steps: range, batch_size: int, rank: int = 0, world_size: int = 1
    ) -> Iterator[Run]:
        """This rank's share of each of these global batches."""

    def read(
        self,
        order: EpochOrder,
        steps: range,
        batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        convert: Callable[[pa.Table], Any] | None = None,
    ) -> Iterator[Any]:
        """`runs`, as batches: Arrow tables, or slices of the nested arrays that `convert` makes of a run."""
        return self.cut(self.runs(order, steps, batch_size, rank, world_size), convert)

    def scan(
        self, batch_size: int, rank: int = 0, world_size: int = 1, convert: Callable[[pa.Table], Any] | None = None
    ) -> Iterator[Any]:
        """This rank's own stretch of whole batches. The stretches, in rank order, are the source."""
        check_rank(rank, world_size)
        steps = own_steps(self.steps(batch_size), rank, world_size)
        return self.read(self.order(None), steps, batch_size, convert=convert)

    def steps(self, batch_size: int) -> int:
        check_whole("batch_size", batch_size, least=1)
        return -(-len(self) // batch_size)

    def cut(self, runs: Iterable[Run], convert: Callable[[pa.Table], Any] | None) -> Iterator[Any]:
        for rows, sizes in runs:
            # Without a row there is no telling a list column's width.
            converted = convert(rows if len(rows) else next(self.scan(1))) if convert else rows
            for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
                yield map_leaves(partial(_slice, start, stop), converted)


class PreparedTable(SharedTable):
    """Prepared data, which workers read from the cache."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        specs = dataset.stored.layout.delivered
        self.schema = _as_table({name: np.empty((0, *spec.shape), spec.dtype) for name, spec in specs.items()}).schema

    def __len__(self) -> int:
        return len(self._dataset)

    def order(self, seed_and_epoch: tuple[int, int] | None) -> EpochOrder:
        return self._dataset.order(seed_and_epoch)

    def runs(
        self, order: EpochOrder, steps: range, batch_size: int, rank: int = 0, world_size: int = 1
    ) -> Iterator[Run]:
        stored, features = self._dataset.stored, self._dataset.preprocessor.features
        for run in stream(stored, features, order, steps, batch_size, rank, world_size, cut=lambda *whole: [whole]):
            yield _as_table({name: run[name][0] for name in self.schema.names}), run[ROW][1]


@dataclass(frozen=True)
class Piece:
    """Consecutive rows as an Arrow stream, in Ray's object store or in a file."""

    place: Any
    rows: int
    size: int

    @classmethod
    def of(cls, rows: pa.RecordBatch, folder: Location | None) -> Piece:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_batch(rows)
        data = np.frombuffer(sink.getvalue(), np.uint8)
        if folder is None:
            return cls(require("ray", "ray").put(data), len(rows), len(data))
        file = folder / f"{unique_name()}.arrows"
        file.write_bytes(data.tobytes())
        return cls(file, len(rows), len(data))

    def table(self) -> pa.Table:
        if not isinstance(self.place, Location):
            data = require("ray", "ray").get(self.place)
        else:
            data = pa.memory_map(self.place.path) if self.place.is_local else self.place.read_bytes()
        return pa.ipc.open_stream(pa.py_buffer(data) if isinstance(data, np.ndarray) else data).read_all()


class StagedTable(SharedTable):
    """A source's rows, in pieces whose types `schema` can hold."""

    def __init__(self, pieces: Sequence[Piece], schema: pa.Schema) -> None:
        self.schema = schema
        self._pieces = pieces
        self._edges = np.cumsum([0, *(piece.rows for piece in pieces)])
        self._row_bytes = max(1, sum(piece.size for piece in pieces) // max(1, len(self)))
        # Not from the pieces or their bytes, or the order would depend on how the source was partitioned.
        self._group_rows = max(64, _GROUP_BYTES // (8 * max(1, len(schema))))

    def __len__(self) -> int:
        return int(self._edges[-1])

    def order(self, seed_and_epoch: tuple[int, int] | None) -> EpochOrder:
        groups = np.diff(np.append(np.arange(0, len(self), self._group_rows), len(self)))
        if seed_and_epoch is None:
            return EpochOrder.unshuffled(groups)
        return EpochOrder.shuffled(groups, lane_count(_GROUP_BYTES), *seed_and_epoch)

    def runs(
        self, order: EpochOrder, steps: range, batch_size: int, rank: int = 0, world_size: int = 1
    ) -> Iterator[Run]:
        share = -(-batch_size // world_size)
        run_steps = max(1, min(_RUN_BYTES // (self._row_bytes * share), max(4096, 65_536 // share)))
        for first in range(0, len(steps), run_steps):
            run = np.array(steps[first : first + run_steps])
            positions, sizes = share_positions(run, batch_size, order.rows, order.lanes, rank, world_size)
            groups, rows = order.stored_rows(positions)
            yield self._take(groups * self._group_rows + rows), sizes.tolist()

    def column(self, name: str, start: int, stop: int) -> pa.Array:
        """A copy of these rows of a column that has one type in every piece."""
        used = overlapping(self._edges.tolist(), start, stop) if stop > start else range(1)
        column = pa.concat_tables(self._pieces[index].table() for index in used)[name].combine_chunks()
        return pa.concat_arrays([column.slice(min(start - self._edges[used[0]], len(column)), stop - start)])

    def _take(self, row_ids: np.ndarray) -> pa.Table:
        if not len(row_ids):
            return self.schema.empty_table()
        ascending = np.argsort(row_ids)
        places = np.empty_like(ascending)
        places[ascending] = np.arange(len(ascending))
        return pa.concat_tables(self._from_each_piece(row_ids[ascending])).take(places)

    def _from_each_piece(self, row_ids: np.ndarray) -> Iterator[pa.Table]:
        cuts = np.searchsorted(row_ids, self._edges)
        for index in np.flatnonzero(np.diff(cuts)).tolist():
            taken = self._pieces[index].table().take(row_ids[cuts[index] : cuts[index + 1]] - self._edges[index])
            columns = [cast_losslessly(taken[field.name].combine_chunks(), field.type) for field in self.schema]
            yield pa.table(columns, schema=self.schema)


def column_array(column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """A column as an array that may be read-only. Lists of one length become a further axis."""
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_fixed_size_list(values.type) and not values.null_count:
        inner = column_array(values.flatten())
        return inner.reshape(len(values), values.type.list_size, *inner.shape[1:])
    if (pa.types.is_list(values.type) or pa.types.is_large_list(values.type)) and not values.null_count:
        lengths = np.unique(values.value_lengths())
        if len(lengths) == 1:
            inner = column_array(values.flatten())
            return inner.reshape(len(values), lengths[0], *inner.shape[1:])
    return values.to_numpy(zero_copy_only=False)


def numbers(run: pa.Table, name: str) -> np.ndarray:
    """A column that is to become a tensor."""
    values = column_array(run[name])
    if pa.types.is_decimal(run[name].type) or pa.types.is_boolean(run[name].type):
        values = values.astype(float) if values.dtype == object else values
    if values.dtype.kind not in "biuf":
        raise DataError(
            f"Column {name!r} holds {run[name].type} values, which make no tensor: it needs numbers, or lists of one "
            "length. Leave it out of the feature columns, or encode it first with backend.preprocess."
        )
    return values


def _slice(start: int, stop: int, rows: Any) -> Any:
    return None if rows is None else rows[start:stop]


def _as_table(tensors: dict[str, np.ndarray]) -> pa.Table:
    return pa.table({name: tensor_column(tensor) for name, tensor in tensors.items()})
