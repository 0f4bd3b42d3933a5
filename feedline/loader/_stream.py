"""Turns positions in an epoch into batches, a little ahead of the consumer and in bounded memory."""

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np

from feedline.cache._layout import Tensors
from feedline.cache._reading import StoredRows
from feedline.loader._order import EpochOrder, share_positions
from feedline.preprocessing import Feature
from feedline.preprocessing._encoding import ROW

_RUN_BYTES = 8 << 20
"""Batches are made this many bytes at a time, so that each NumPy call has enough to do."""
_RUNS_AHEAD = 2
_LOCAL_READERS, _REMOTE_READERS = 2, 8


def stream(
    stored: StoredRows,
    features: Sequence[Feature],
    order: EpochOrder,
    steps: range,
    batch_size: int,
    rank: int,
    world_size: int,
) -> Generator[Tensors, None, None]:
    """This rank's share of each of these steps."""
    row_bytes = sum(spec.nbytes for spec in stored.layout.delivered.values())
    run_rows = max(_RUN_BYTES // row_bytes, stored.layout.group_rows // 2 if len(features) > 128 else 1)
    run_steps = max(1, min(run_rows * world_size // batch_size, 4096))
    readers = ThreadPoolExecutor(_LOCAL_READERS if stored.folder.is_local else _REMOTE_READERS, "feedline-read")
    maker = ThreadPoolExecutor(1, "feedline-batch")
    window = _Window(stored, order, readers)

    def make(run: range) -> list[Tensors]:
        positions, sizes = share_positions(np.array(run), batch_size, order.rows, order.lanes, rank, world_size)
        tensors = window.take(positions, done_before=run[0] * batch_size)
        loaded = {feature.name: feature.load(tensors[feature.name]) for feature in features} | {ROW: tensors[ROW]}
        edges = itertools.pairwise([0, *np.cumsum(sizes).tolist()])
        return [{name: tensor[start:stop] for name, tensor in loaded.items()} for start, stop in edges]

    ahead: deque[Future[list[Tensors]]] = deque()
    try:
        for first in range(0, len(steps), run_steps):
            ahead.append(maker.submit(make, steps[first : first + run_steps]))
            if len(ahead) > _RUNS_AHEAD:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()
    finally:
        maker.shutdown(wait=False, cancel_futures=True)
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
        self._columns = {name: np.empty((0, *spec.shape), spec.dtype) for name, spec in stored.layout.stored.items()}

    def take(self, positions: np.ndarray, done_before: int) -> Tensors:
        """The rows at these positions. No position before `done_before` will be asked for again."""
        groups, rows = self._order.locate(positions)
        held = np.flatnonzero(self._group_in >= 0)
        self._group_in[held[self._last_positions[self._group_in[held]] < done_before]] = -1
        self._load(np.unique(groups[self._slot_of[groups] < 0]))
        places = self._slot_of[groups] * self._slot_rows + rows
        return {name: column.take(places, axis=0, mode="clip") for name, column in self._columns.items()}

    def _load(self, groups: np.ndarray) -> None:
        shortfall = len(groups) - int((self._group_in < 0).sum())
        if shortfall > 0:
            # Room that is never filled costs nothing, and growing again would cost a copy.
            self._grow(max(shortfall, len(self._group_in), min(2 * self._order.lanes + 8, len(self._slot_of))))
        slots = np.flatnonzero(self._group_in < 0)[: len(groups)]
        _finish(self._readers.map(self._fill, groups, slots))
        self._slot_of[groups], self._group_in[slots] = slots, groups

    def _fill(self, group: int, slot: int) -> None:
        tensors = self._reader.read(group)
        start, rows = slot * self._slot_rows, len(tensors[ROW])
        shuffle = self._order.shuffle(int(group), rows)
        for name, tensor in tensors.items():
            if shuffle is None:
                self._columns[name][start : start + rows] = tensor
            else:
                tensor.take(shuffle, axis=0, mode="clip", out=self._columns[name][start : start + rows])

    def _grow(self, slots: int) -> None:
        self._group_in = np.append(self._group_in, np.full(slots, -1))
        for name, column in self._columns.items():
            self._columns[name] = np.empty((len(self._group_in) * self._slot_rows, *column.shape[1:]), column.dtype)
            self._columns[name][: len(column)] = column


def _finish(results: Iterable[None]) -> None:
    deque(results, maxlen=0)
