"""The order of an epoch: a pure function of seed, epoch and position, with no I/O.

The row groups are put in a random sequence, each with its rows shuffled. The sequence is cut into equal lanes, and
the epoch takes one row from each lane in turn. A global batch is a range of positions in the epoch. A worker takes a
run of neighbouring lanes out of it, and so reads little that others read.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash

_MOST_LANES = 64
_LANES_BYTES = 64 << 20
"""Each lane holds a group in memory, and at most one more that it shares with its neighbour."""


def lane_count(group_bytes: int) -> int:
    """A power of two."""
    return 1 << min(_MOST_LANES, max(4, _LANES_BYTES // group_bytes)).bit_length() - 1


@dataclass(frozen=True)
class EpochOrder:
    groups: np.ndarray  # (groups,) in this epoch's sequence
    group_starts: np.ndarray  # (groups + 1,) places in the sequence
    lanes: int
    key: int | None

    @classmethod
    def unshuffled(cls, group_rows: np.ndarray) -> "EpochOrder":
        return cls(np.arange(len(group_rows)), _starts(group_rows), 1, None)

    @classmethod
    def shuffled(cls, group_rows: np.ndarray, lanes: int, seed: int, epoch: int) -> "EpochOrder":
        groups = np.argsort(keyed_hash(np.arange(len(group_rows)), derive_key("groups", seed, epoch)))
        return cls(groups, _starts(group_rows[groups]), lanes, derive_key("rows", seed, epoch))

    @property
    def rows(self) -> int:
        return int(self.group_starts[-1])

    @cached_property
    def lane_starts(self) -> np.ndarray:
        return _starts(share_sizes(self.rows, self.lanes)[_turns(self.lanes)])  # (lanes + 1,)

    def shuffle(self, group: int, rows: int) -> np.ndarray | None:
        """The order in which a group's rows come; None if it is the stored one."""
        if self.key is None:
            return None
        # Sorting hashes that end in their row is several times quicker than an argsort.
        row_bits, indexes = np.uint64(rows.bit_length()), np.arange(rows, dtype=np.uint64)
        tagged = keyed_hash(indexes, derive_key(self.key, group)) << row_bits | indexes
        return (np.sort(tagged) & (np.uint64(1) << row_bits) - np.uint64(1)).astype(np.intp)

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each position of the epoch, its group and its place in that group's `shuffle`."""
        offsets, turns = np.divmod(positions, self.lanes)
        places = self.lane_starts[_turns(self.lanes)][turns] + offsets
        nth = np.searchsorted(self.group_starts, places, side="right") - 1
        return self.groups[nth], places - self.group_starts[nth]

    def stored_rows(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`locate`, with each row's place in its group as stored, for readers that do not hold shuffled groups."""
        groups, rows = self.locate(positions)
        sizes = np.diff(self.group_starts)[np.argsort(self.groups)]
        by_group = np.argsort(groups, kind="stable")
        used, firsts = np.unique(groups[by_group], return_index=True)
        for group, members in zip(used.tolist(), np.split(by_group, firsts[1:]), strict=False):
            if (shuffle := self.shuffle(group, int(sizes[group]))) is not None:
                rows[members] = shuffle[rows[members]]
        return groups, rows

    def last_positions(self) -> np.ndarray:
        """For each group, the position of its last row."""
        lane_starts = self.lane_starts
        ends = np.union1d(self.group_starts, lane_starts)[1:] - 1  # of each stretch of one group in one lane
        lanes = np.searchsorted(lane_starts, ends, side="right") - 1
        groups = self.groups[np.searchsorted(self.group_starts, ends, side="right") - 1]
        last = np.zeros(len(self.groups), np.int64)
        np.maximum.at(last, groups, (ends - lane_starts[lanes]) * self.lanes + _turns(self.lanes)[lanes])
        return last


@dataclass(frozen=True)
class Selection(EpochOrder):
    """Some positions of an epoch, as an order of their own: one rank's, or those that a user's sampler chose."""

    whole: EpochOrder
    chosen: range | np.ndarray

    @classmethod
    def of(cls, whole: EpochOrder, chosen: range | np.ndarray) -> "Selection":
        return cls(whole.groups, whole.group_starts, 1, whole.key, whole, chosen)

    @property
    def rows(self) -> int:
        return len(self.chosen)

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = self.chosen
        return self.whole.locate(
            chosen.start + positions * chosen.step if isinstance(chosen, range) else chosen[positions]
        )

    def last_positions(self) -> np.ndarray:
        if isinstance(self.chosen, range):
            return self.whole.last_positions() // self.chosen.step
        return np.full(len(self.groups), self.rows)


def share_sizes(rows: int, workers: int) -> np.ndarray:
    return rows // workers + (np.arange(workers) < rows % workers)


def own_steps(steps: int, rank: int, world_size: int) -> range:
    """A worker's run of whole batches. The runs, in rank order, are all the steps."""
    starts = _starts(share_sizes(steps, world_size))
    return range(int(starts[rank]), int(starts[rank + 1]))


def share_positions(
    steps: np.ndarray, batch_size: int, rows: int, lanes: int, rank: int, world_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """A worker's positions in each of these global batches, end to end, and how many it has in each.

    A batch is read lane by lane and dealt in runs, so the shares in rank order are the single worker's batch.
    """
    first = steps[:, None] * batch_size  # (steps, 1)
    stop = np.minimum(first + batch_size, rows)
    lane_firsts = first + (_turns(lanes) - first) % lanes  # (steps, lanes)
    lane_rows = -((lane_firsts - stop) // lanes)
    lane_slots = np.cumsum(lane_rows, axis=1) - lane_rows  # where in its batch each lane's run starts

    even, extra = np.divmod(stop - first, world_size)
    own_first, sizes = rank * even + np.minimum(rank, extra), even + (rank < extra)
    skipped = np.clip(own_first - lane_slots, 0, lane_rows)
    taken = (np.clip(own_first + sizes - lane_slots, 0, lane_rows) - skipped).ravel()
    run_firsts = (lane_firsts + skipped * lanes).ravel() - _starts(taken)[:-1] * lanes
    return np.repeat(run_firsts, taken) + np.arange(0, taken.sum() * lanes, lanes), sizes.ravel()


def _turns(lanes: int) -> np.ndarray:
    """Each lane's turn, and equally each turn's lane: its bits reversed, so that a small batch spans the sequence."""
    turns = np.zeros(1, np.int64)
    while len(turns) < lanes:
        turns = np.concatenate([2 * turns, 2 * turns + 1])
    return turns


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
