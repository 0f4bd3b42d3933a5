"""The last pass: staged rows to tensors, handed to whatever stores or scores them on the same worker."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._execution import Handle
from feedline._table import Assignments, BadValues, RowRange
from feedline.errors import DataError
from feedline.preprocessing import _gaps
from feedline.preprocessing._staging import Staged
from feedline.preprocessing.features import Feature
from feedline.split import PART_NAMES

ROW = "__row__"
"""The tensor that holds each row's position in its source."""


@dataclass(frozen=True)
class Encoder:
    """Some rows on a worker, which are encoded one feature at a time as they are asked for."""

    rows: RowRange
    row_ids: np.ndarray
    parts: np.ndarray
    carry: _gaps.Carry
    first_rows: Sequence[int]
    source_names: Sequence[str]

    @property
    def positions(self) -> np.ndarray:
        """Each row's position in its own source."""
        firsts = np.asarray(self.first_rows)
        return self.row_ids - firsts[np.searchsorted(firsts, self.row_ids, side="right") - 1]

    def slices(self, name: str) -> list[pa.Array]:
        return self.rows.slices(name, None if self._has_every_row_once else self.row_ids)

    def encode(self, feature: Feature) -> np.ndarray:
        """The feature's tensors as the cache stores them."""
        slices = self.slices(feature.name)
        if direction := _gaps.directions([feature]).get(feature.name):
            slices = [_gaps.fill(feature.name, direction, slices, self.parts, self.carry)]
        spec = feature.stored_spec
        encoded = np.empty((len(self.row_ids), *spec.shape), spec.dtype)
        done = 0
        for values in filter(len, slices):
            try:
                encoded[done : done + len(values)] = feature.encode(values)
            except BadValues as error:
                where = self._locate(int(self.row_ids[done + error.positions[0]]))
                raise DataError(f"{where}, column {feature.column!r}: {error}.") from None
            done += len(values)
        return encoded

    def missing(self, feature: Feature) -> list[int]:
        """How many rows of each part have no value for the feature. It looks at bitmaps alone."""
        gaps = self.rows.nulls(feature.name)
        return [pc.and_(gaps, rows).true_count for rows in self.members]

    @cached_property
    def members(self) -> list[pa.BooleanArray]:
        """For each part, which of `rows` are in it."""
        parts = np.full(len(self.rows), -1, np.int8)
        parts[self.row_ids - self.rows.start] = self.parts
        return [pa.array(parts == part) for part in range(len(PART_NAMES))]

    @cached_property
    def _has_every_row_once(self) -> bool:
        return len(self.row_ids) == len(self.rows) and bool((np.diff(self.row_ids) == 1).all())

    def _locate(self, row_id: int) -> str:
        source = bisect_right(self.first_rows, row_id) - 1
        return f"{self.source_names[source]}, row {row_id - self.first_rows[source] + 1} of the data"


def submit_encoders(
    staged: Staged, features: Sequence[Feature], ranges: Sequence[tuple[int, int]], use: Callable[[Encoder], Any]
) -> list[Handle]:
    """For each range of rows, a task that calls `use` with its `Encoder`."""
    blocks = staged.blocks
    carries: list[_gaps.Carry] = [{} for _ in ranges]
    if filled := _gaps.directions(features):
        edges = [blocks.submit(partial(_gaps.edge_values, filled), start, stop) for start, stop in ranges]
        carries = _gaps.carries(filled, blocks.rows.engine.gather(edges))
    return [
        blocks.submit(partial(_use_encoder, use, carry, staged.first_rows, staged.names), start, stop)
        for (start, stop), carry in zip(ranges, carries, strict=True)
    ]


def _use_encoder(
    use: Callable[[Encoder], Any],
    carry: _gaps.Carry,
    first_rows: list[int],
    names: list[str],
    rows: RowRange,
    assignments: Assignments,
) -> Any:
    return use(Encoder(rows, *assignments.of(rows), carry, first_rows, names))


def tensor_column(tensor: np.ndarray) -> pa.Array:
    """Tensors as an Arrow column, with a fixed-size list for each axis after the first."""
    column = pa.array(tensor.reshape(-1))
    for size in reversed(tensor.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column
