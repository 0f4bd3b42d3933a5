"""Blocks: fixed ranges of row ids. Whatever could depend on partitioning is decided block by block, so it does not."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from feedline._execution import Handle
from feedline._stats import Summary, merged
from feedline._table._rows import RowRange, Rows, cut

T = TypeVar("T")

BLOCK_ROWS = 65_536
KEY = "__key__"
"""The column that holds what `Splitter.keys` returned."""


@dataclass(frozen=True)
class Block:
    """The rows of one block that are still in play."""

    rows: RowRange
    row_ids: np.ndarray
    """Ascending. Oversampling repeats some."""
    parts: np.ndarray
    """Each row's part: 0 trains, 1 validates, 2 tests. All 0 before the split."""

    @property
    def keys(self) -> pa.ChunkedArray:
        return self.column(KEY)

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array(self.rows.slices(name, self.row_ids))

    def select(self, which: np.ndarray) -> Block:
        return replace(self, row_ids=self.row_ids[which], parts=self.parts[which])


Step = Callable[[Block], Block]
Rule = Callable[[Block], np.ndarray]
"""Gives each of a block's rows its part."""


@dataclass(frozen=True)
class Assignments:
    """The steps that decide the fate of the rows in a run of blocks. Redoing them costs less than storing them."""

    first_block: int
    steps: Sequence[tuple[Step, ...]]
    total_rows: int

    def blocks(self, rows: RowRange) -> Iterator[Block]:
        """The whole blocks that `rows` lie in."""
        for start, stop in cut(_block_start(rows.start), _block_stop(rows.stop, self.total_rows), BLOCK_ROWS):
            block = Block(rows.within(start, stop), np.arange(start, stop), np.zeros(stop - start, np.int8))
            for step in self.steps[start // BLOCK_ROWS - self.first_block]:
                block = step(block)
            yield block

    def of(self, rows: RowRange) -> tuple[np.ndarray, np.ndarray]:
        """The ids and parts of those of `rows` that are in play."""
        blocks = list(self.blocks(rows))
        row_ids = np.concatenate([block.row_ids for block in blocks])
        first, last = np.searchsorted(row_ids, [rows.start, rows.stop])
        return row_ids[first:last], np.concatenate([block.parts for block in blocks])[first:last]


class Blocks:
    """A table's blocks, and the steps taken so far. Each of its passes runs on the engine's workers."""

    def __init__(
        self, rows: Rows, steps: Sequence[tuple[Step, ...]] | None = None, sizes: Sequence[int] | None = None
    ) -> None:
        self.rows = rows
        whole = [stop - start for start, stop in cut(0, len(rows), BLOCK_ROWS)]
        self._steps = [()] * len(whole) if steps is None else steps
        self._sizes = whole if steps is None else sizes

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def sizes(self) -> Sequence[int]:
        """How many rows of each block are in play."""
        if self._sizes is None:
            self._sizes = self.map(_size)
        return self._sizes

    def then(self, steps: Sequence[Step], sizes: Sequence[int] | None = None) -> Blocks:
        """These blocks after one more step each. Knowing the `sizes` after it saves a pass."""
        return Blocks(self.rows, [(*done, step) for done, step in zip(self._steps, steps, strict=True)], sizes)

    def split_by(self, rules: Sequence[Rule]) -> Blocks:
        return self.then([partial(_assign, rule) for rule in rules], self._sizes)

    def runs(self) -> list[tuple[int, int]]:
        """Ranges of whole blocks: enough to keep every worker busy, and no more."""
        blocks_per_run = -(-len(self) // (2 * self.rows.engine.parallelism))
        return cut(0, len(self.rows), max(1, blocks_per_run) * BLOCK_ROWS)

    def submit(self, fn: Callable[[RowRange, Assignments], Any], start: int, stop: int) -> Handle:
        """A task that calls `fn` with these rows and their assignments."""
        first, last = _block_start(start), _block_stop(stop, len(self.rows))
        steps = self._steps[first // BLOCK_ROWS : -(-last // BLOCK_ROWS)]
        assignments = Assignments(first // BLOCK_ROWS, steps, len(self.rows))
        return self.rows.submit(partial(_call_within, fn, start, stop, assignments), first, last)

    def map(self, fn: Callable[[Block], T]) -> list[T]:
        """`fn` of each block, in order. The results come to the driver, so they should be small."""
        tasks = [self.submit(partial(_map_blocks, fn), start, stop) for start, stop in self.runs()]
        return [result for results in self.rows.engine.gather(tasks) for result in results]

    def summarize(self, passes: Generator[Callable[[Block], Summary], Any, T]) -> T:
        """Run a generator that yields a summary function for each pass, and is sent the merged summary."""
        engine, summary = self.rows.engine, None
        while True:
            try:
                fn = passes.send(summary)
            except StopIteration as finished:
                return finished.value
            tasks = [self.submit(partial(_summarize_blocks, fn), start, stop) for start, stop in self.runs()]
            (summary,) = engine.gather([engine.reduce(tasks, merged)])


def _block_start(row: int) -> int:
    return row - row % BLOCK_ROWS


def _block_stop(row: int, total_rows: int) -> int:
    return min(row + -row % BLOCK_ROWS, total_rows)


def _size(block: Block) -> int:
    return len(block.row_ids)


def _assign(rule: Rule, block: Block) -> Block:
    return replace(block, parts=np.asarray(rule(block), np.int8)) if len(block.row_ids) else block


def _call_within(fn: Callable[..., T], start: int, stop: int, assignments: Assignments, rows: RowRange) -> T:
    return fn(rows.within(start, stop), assignments)


def _map_blocks(fn: Callable[[Block], T], rows: RowRange, assignments: Assignments) -> list[T]:
    return [fn(block) for stride in rows.strides(4 * BLOCK_ROWS) for block in assignments.blocks(stride)]


def _summarize_blocks(fn: Callable[[Block], Summary], rows: RowRange, assignments: Assignments) -> Summary:
    return merged(_map_blocks(fn, rows, assignments))
