"""The order of an epoch: a pure function of seed, epoch and position, with no I/O.

The row groups are put in a random sequence, which is cut into equal lanes. Each lane is shuffled inside windows of a
few groups, and position p of the epoch is row p // lanes of lane p % lanes. A global batch is a range of positions.
A worker takes a run of lanes out of it, and so reads little that others read.
"""

from dataclasses import dataclass

import numpy as np

from feedline._hashing import derive_key, keyed_hash

_MOST_LANES = 64
_GROUPS_PER_LANE = 8
"""At least; each boundary between lanes cuts a group, which two workers may then both read."""
_WINDOWS_BYTES = 128 << 20
_ROUNDS = 4


def order_settings(groups: int, group_bytes: int) -> tuple[int, int]:
    """How many lanes a part should have, and how many groups a window. A small part is one window: a full shuffle."""
    affordable = max(2, _WINDOWS_BYTES // group_bytes)
    wanted = min(_MOST_LANES, groups // _GROUPS_PER_LANE, affordable)
    lanes = 1 << max(0, wanted.bit_length() - 1)
    return (1, max(1, groups)) if lanes == 1 else (lanes, min(4, affordable // lanes))


@dataclass(frozen=True)
class EpochOrder:
    groups: np.ndarray  # (groups,) in this epoch's sequence
    group_starts: np.ndarray  # (groups + 1,) places in the sequence
    lane_starts: np.ndarray  # (lanes + 1,)
    window_starts: np.ndarray  # (windows + 1,)
    key: int | None

    @classmethod
    def unshuffled(cls, group_rows: np.ndarray) -> "EpochOrder":
        starts = _starts(group_rows)
        return cls(np.arange(len(group_rows)), starts, starts[[0, -1]], starts, None)

    @classmethod
    def shuffled(cls, group_rows: np.ndarray, lanes: int, window: int, seed: int, epoch: int) -> "EpochOrder":
        groups = np.argsort(keyed_hash(np.arange(len(group_rows)), derive_key("groups", seed, epoch)))
        starts = _starts(group_rows[groups])
        lane_starts = _starts(share_sizes(starts[-1], lanes))
        pieces = np.union1d(starts, lane_starts)[:-1]
        lane = np.searchsorted(lane_starts, pieces, side="right") - 1
        rank = np.arange(len(pieces)) - np.searchsorted(pieces, lane_starts[lane])
        # Lanes move on to their next windows at different times, which evens out the reading.
        opens_window = (rank == 0) | ((rank + lane * window // lanes) % window == 0)
        return cls(
            groups, starts, lane_starts, np.append(pieces[opens_window], starts[-1]), derive_key("rows", seed, epoch)
        )

    @property
    def rows(self) -> int:
        return int(self.group_starts[-1])

    @property
    def lanes(self) -> int:
        return len(self.lane_starts) - 1

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The group, and the row within it, that is at each position of the epoch."""
        offsets, lanes = np.divmod(positions, self.lanes)
        places = self.lane_starts[lanes] + offsets
        if self.key is not None:
            windows = np.searchsorted(self.window_starts, places, side="right") - 1
            starts = self.window_starts[windows]
            sizes = self.window_starts[windows + 1] - starts
            places = starts + permute(places - starts, sizes, keyed_hash(windows, self.key))
        turns = np.searchsorted(self.group_starts, places, side="right") - 1
        return self.groups[turns], places - self.group_starts[turns]

    def last_positions(self) -> np.ndarray:
        """For each group, a position after which none of its rows come."""
        pieces = np.union1d(self.group_starts, self.lane_starts)[:-1]
        lane = np.searchsorted(self.lane_starts, pieces, side="right") - 1
        window_ends = self.window_starts[np.searchsorted(self.window_starts, pieces, side="right")]
        last = np.zeros(len(self.groups), np.int64)
        groups = self.groups[np.searchsorted(self.group_starts, pieces, side="right") - 1]
        np.maximum.at(last, groups, (window_ends - 1 - self.lane_starts[lane]) * self.lanes + lane)
        return last


def share_sizes(rows: int, workers: int) -> np.ndarray:
    return rows // workers + (np.arange(workers) < rows % workers)


def share_positions(
    steps: np.ndarray, batch_size: int, rows: int, lanes: int, rank: int, world_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """A worker's positions in each of these global batches, end to end, and how many it has in each.

    A batch is read lane by lane and dealt in runs, so the shares in rank order are the single worker's batch.
    """
    first = steps[:, None] * batch_size  # (steps, 1)
    stop = np.minimum(first + batch_size, rows)
    lane_firsts = first + (np.arange(lanes) - first) % lanes  # (steps, lanes)
    lane_slots = _starts((-((lane_firsts - stop) // lanes)).ravel())  # where each lane's run starts, end to end

    even, extra = np.divmod((stop - first).ravel(), world_size)
    sizes = even + (rank < extra)
    own_firsts = lane_slots[:-1:lanes] + rank * even + np.minimum(rank, extra)
    slots = np.repeat(own_firsts - _starts(sizes)[:-1], sizes) + np.arange(sizes.sum())
    runs = np.searchsorted(lane_slots, slots, side="right") - 1
    return lane_firsts.ravel()[runs] + (slots - lane_slots[runs]) * lanes, sizes


def permute(indexes: np.ndarray, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each index goes in the permutation of range(size) that its key picks. All three have one shape.

    A Feistel network permutes the next power of two, and is applied again to whatever lands beyond `size`.
    """
    bits = np.maximum(np.frexp(sizes - 1)[1], 4).astype(np.uint64)
    result, limits = indexes.astype(np.uint64), sizes.astype(np.uint64)
    outside = np.arange(len(result))
    while len(outside):
        result[outside] = _feistel(result[outside], bits[outside], keys[outside])
        outside = outside[result[outside] >= limits[outside]]
    return result.astype(np.int64)


def _feistel(values: np.ndarray, bits: np.ndarray, keys: np.ndarray) -> np.ndarray:
    one = np.uint64(1)
    low_bits = bits >> one
    low_mask, high_mask = (one << low_bits) - one, (one << (bits - low_bits)) - one
    low, high = values & low_mask, values >> low_bits
    for turn in range(0, _ROUNDS, 2):
        high ^= keyed_hash(low, keys + np.uint64(turn)) & high_mask
        low ^= keyed_hash(high, keys + np.uint64(turn + 1)) & low_mask
    return high << low_bits | low


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
