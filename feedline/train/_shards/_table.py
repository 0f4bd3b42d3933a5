"""Tables that every worker can read, in the loader's order."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._storage import Location, unique_name
from feedline._support.extras import require
from feedline._support.options import check_whole
from feedline.loader import Dataset, EpochOrder, check_rank, lane_count, own_steps, share_positions, stream
from feedline.preprocessing import cast_losslessly, tensor_column

_GROUP_BYTES = 1 << 20
_RUN_BYTES = 8 << 20


class SharedTable(ABC):
    """A small object that stands for many rows. `steps` and `scan` are `Dataset`'s, with Arrow tables."""

    schema: pa.Schema
    row_bytes: int

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def order(self, seed_and_epoch: tuple[int, int] | None) -> EpochOrder:
        """An epoch's order, or for None the source's."""

    @abstractmethod
    def read(
        self, order: EpochOrder, steps: range, batch_size: int, rank: int = 0, world_size: int = 1
    ) -> Generator[pa.Table, None, None]:
        """This rank's share of each of these global batches."""

    def steps(self, batch_size: int) -> int:
        check_whole("batch_size", batch_size, least=1)
        return -(-len(self) // batch_size)

    def batches_per_run(self, batch_size: int) -> int:
        """How many batches to read at once, so that each Arrow call has enough to do."""
        return max(1, min(_RUN_BYTES // (self.row_bytes * batch_size), 65_536))

    def scan(self, batch_size: int, rank: int = 0, world_size: int = 1) -> Generator[pa.Table, None, None]:
        """This rank's own run of whole batches. The runs, in rank order, are the source."""
        check_rank(rank, world_size)
        return self.read(self.order(None), own_steps(self.steps(batch_size), rank, world_size), batch_size)


class PreparedTable(SharedTable):
    """Prepared data, which workers read from the cache."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        specs = dataset.stored.layout.delivered
        self.schema = _as_table({name: np.empty((0, *spec.shape), spec.dtype) for name, spec in specs.items()}).schema
        self.row_bytes = sum(spec.nbytes for spec in specs.values())

    def __len__(self) -> int:
        return len(self._dataset)

    def order(self, seed_and_epoch: tuple[int, int] | None) -> EpochOrder:
        return self._dataset.order(seed_and_epoch)

    def read(
        self, order: EpochOrder, steps: range, batch_size: int, rank: int = 0, world_size: int = 1
    ) -> Generator[pa.Table, None, None]:
        stored, features = self._dataset.stored, self._dataset.preprocessor.features
        for batch in stream(stored, features, order, steps, batch_size, rank, world_size):
            yield _as_table(batch).select(self.schema.names)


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
        self.row_bytes = max(1, sum(piece.size for piece in pieces) // max(1, len(self)))
        # Not from the pieces or their bytes, or the order would depend on how the source was partitioned.
        self._group_rows = max(64, _GROUP_BYTES // (8 * max(1, len(schema))))

    def __len__(self) -> int:
        return int(self._edges[-1])

    def order(self, seed_and_epoch: tuple[int, int] | None) -> EpochOrder:
        groups = np.diff(np.append(np.arange(0, len(self), self._group_rows), len(self)))
        if seed_and_epoch is None:
            return EpochOrder.unshuffled(groups)
        return EpochOrder.shuffled(groups, lane_count(_GROUP_BYTES), *seed_and_epoch)

    def read(
        self, order: EpochOrder, steps: range, batch_size: int, rank: int = 0, world_size: int = 1
    ) -> Generator[pa.Table, None, None]:
        run_steps = min(self.batches_per_run(-(-batch_size // world_size)), 4096)
        for first in range(0, len(steps), run_steps):
            run = np.array(steps[first : first + run_steps])
            positions, sizes = share_positions(run, batch_size, order.rows, order.lanes, rank, world_size)
            groups, rows = order.stored_rows(positions)
            table = self._take(groups * self._group_rows + rows)
            for start, stop in itertools.pairwise([0, *np.cumsum(sizes).tolist()]):
                yield table.slice(start, stop - start)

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


def _as_table(tensors: dict[str, np.ndarray]) -> pa.Table:
    return pa.table({name: tensor_column(tensor) for name, tensor in tensors.items()})
