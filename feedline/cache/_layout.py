"""How rows are cut into groups and files. It follows from the tensors' shapes alone, never from the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from feedline._table import BLOCK_ROWS
from feedline.preprocessing import ROW, Feature, TensorSpec

Tensors = dict[str, np.ndarray]

_MIB = 1 << 20
_COLUMN_BYTES = 8 << 10
"""Below this much of each column in a group, the cost of a column outweighs that of its values."""


@dataclass(frozen=True)
class Layout:
    stored: Mapping[str, TensorSpec]
    """Each column as it is stored, in order, ending with `__row__`."""
    delivered: Mapping[str, TensorSpec]
    """Each column as a model receives it."""

    @classmethod
    def of(cls, features: Sequence[Feature]) -> "Layout":
        row = {ROW: TensorSpec("int64")}
        return cls(
            {each.name: each.stored_spec for each in features} | row, {each.name: each.spec for each in features} | row
        )

    @cached_property
    def row_bytes(self) -> int:
        return sum(spec.nbytes for spec in self.stored.values())

    @cached_property
    def group_bytes(self) -> int:
        return max(_MIB, len(self.stored) * _COLUMN_BYTES)

    @cached_property
    def group_rows(self) -> int:
        """The most rows in a group, which is what a loader reads at once."""
        return max(1, self.group_bytes // self.row_bytes)

    @cached_property
    def span_rows(self) -> int:
        """A block, or a fraction of one if rows are large. No group holds rows from two spans."""
        return min(BLOCK_ROWS, _power_of_two_below(8 * self.group_bytes // self.row_bytes))

    def task_rows(self, rows: int, parallelism: int) -> int:
        """Whole spans: enough to be worth a task and a file, and few enough to give every worker several."""
        fitting = min(4 * BLOCK_ROWS, 32 * _MIB // self.row_bytes, rows // (4 * parallelism))
        return max(1, fitting // self.span_rows) * self.span_rows

    def checksum(self, group: Tensors) -> str:
        """Of the values, not the file's bytes, so it is the same in every format."""
        state = xxhash.xxh3_64()
        for name in self.stored:
            state.update(np.ascontiguousarray(group[name]).reshape(-1).view(np.uint8).data)
        return state.hexdigest()


def _power_of_two_below(limit: int) -> int:
    return 1 << max(0, limit.bit_length() - 1)
