"""Turns positions in an epoch into batches, a little ahead of the consumer and in bounded memory."""

import contextlib
import itertools
import math
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np

from feedline._support.ahead import map_ahead
from feedline.cache import StoredRows
from feedline.loader._order import EpochOrder, share_positions
from feedline.preprocessing import ROW, Feature

_RUN_BYTES = 8 << 20
"""Batches are made this many bytes at a time, so that each NumPy call has enough to do."""
_RUNS_AHEAD = 2
_CACHE_LINE = 64
_LOCAL_READERS, _REMOTE_READERS = 2, 8


Cut = Callable[[np.ndarray, list[int]], Sequence[Any]]
"""Divides a tensor's rows into batches of these sizes."""


def views(tensor: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    return [tensor[start:stop] for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def stream(
    stored: StoredRows,
    features: Sequence[Feature],
    order: EpochOrder,
    steps: range,
    batch_size: int,
    rank: int,
    world_size: int,
    cut: Cut = views,
) -> Generator[dict[str, Any], None, None]:
    """This rank's share of each of these steps."""
    row_bytes = sum(spec.nbytes for spec in stored.layout.delivered.values())
    run_rows = max(_RUN_BYTES // row_bytes, stored.layout.group_rows // 2 if len(features) > 128 else 1)
    run_steps = max(1, min(run_rows * world_size // batch_size, 4096))
    readers = ThreadPoolExecutor(_LOCAL_READERS if stored.folder.is_local else _REMOTE_READERS, "feedline-read")
    window = _Window(stored, order, readers)
    loads = {feature.name: feature.load for feature in features} | {ROW: np.asarray}
    names = list(loads)

    def make(run: range) -> list[dict[str, Any]]:
        positions, sizes = share_positions(np.array(run), batch_size, order.rows, order.lanes, rank, world_size)
        places = window.hold(positions, done_before=run[0] * batch_size)

        def finish(some: list[str]) -> list[np.ndarray]:
            return [loads[name](window.columns[name].take(places, axis=0, mode="clip")) for name in some]

        # Gathering mostly waits for memory, so a second thread helps even where it shares a core.
        later = readers.submit(finish, names[len(names) // 2 :])
        tensors = finish(names[: len(names) // 2]) + later.result()
        batches = zip(*(cut(tensor, sizes.tolist()) for tensor in tensors), strict=True)
        return [dict(zip(names, batch, strict=True)) for batch in batches]

    runs = (steps[first : first + run_steps] for first in range(0, len(steps), run_steps))
    try:
        with contextlib.closing(map_ahead(make, runs, threads=1, ahead=_RUNS_AHEAD)) as made:
            yield from itertools.chain.from_iterable(made)
    finally:
        readers.shutdown(wait=False, cancel_futures=True)


class _Window:
    """The groups in use, shuffled and side by side in one array for each column, so that one `take` serves a run."""

    def __init__(self, stored: StoredRows, order: EpochOrder, readers: Executor) -> None:
        self._order = order
        self._readers = readers
        self._reader = stored.reader()
        self._last_positions = order.last_positions()
        self._slot_rows = int(stored.group_rows.max(initial=0))
        self._slot_of = np.full(len(stored.group_rows), -1)
        self._group_in = np.zeros(0, np.int64)  # by slot; -1 if it is free
        self.columns = {name: np.empty((0, *spec.shape), spec.dtype) for name, spec in stored.layout.stored.items()}

    def hold(self, positions: np.ndarray, done_before: int) -> np.ndarray:
        """These positions' places in `columns`. No position before `done_before` will be asked for again."""
        groups, rows = self._order.locate(positions)
        held = np.flatnonzero(self._group_in >= 0)
        self._group_in[held[self._last_positions[self._group_in[held]] < done_before]] = -1
        self._load(np.unique(groups[self._slot_of[groups] < 0]))
        return self._slot_of[groups] * self._slot_rows + rows

    def _load(self, groups: np.ndarray) -> None:
        shortfall = len(groups) - int((self._group_in < 0).sum())
        if shortfall > 0:
            # Room that is never filled costs nothing, and growing again would cost a copy.
            self._grow(max(shortfall, len(self._group_in), min(2 * self._order.lanes + 8, len(self._slot_of))))
        slots = np.flatnonzero(self._group_in < 0)[: len(groups)]
        list(self._readers.map(self._fill, groups, slots))
        self._slot_of[groups], self._group_in[slots] = slots, groups

    def _fill(self, group: int, slot: int) -> None:
        tensors = self._reader.read(group)
        start, rows = slot * self._slot_rows, len(tensors[ROW])
        shuffle = self._order.shuffle(int(group), rows)
        for name, tensor in tensors.items():
            if shuffle is None:
                self.columns[name][start : start + rows] = tensor
            else:
                tensor.take(shuffle, axis=0, mode="clip", out=self.columns[name][start : start + rows])

    def _grow(self, slots: int) -> None:
        self._group_in = np.append(self._group_in, np.full(slots, -1))
        rows = len(self._group_in) * self._slot_rows
        sizes = [rows * each.itemsize * math.prod(each.shape[1:]) for each in self.columns.values()]
        starts = list(itertools.accumulate((size + -size % _CACHE_LINE for size in sizes), initial=0))
        # One allocation, which the system gets back with the epoch. A column's own would stay in its thread's heap.
        room = np.empty(starts[-1], np.uint8)
        for start, (name, column) in zip(starts, self.columns.items(), strict=False):
            self.columns[name] = np.ndarray((rows, *column.shape[1:]), column.dtype, room.data, start)
            self.columns[name][: len(column)] = column
