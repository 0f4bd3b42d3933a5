"""The sums and counts behind each metric. Batches and shards may be cut anywhere: the result is the same.

Each class has `add` for a batch, `merge` to take in another's rows, and `result`, which is None where undefined.
"""

from __future__ import annotations

import numpy as np


class Mean:
    def __init__(self) -> None:
        self.total = 0.0
        self.count: float = 0

    def add(self, values: np.ndarray) -> None:
        self.total += float(np.sum(values, dtype=np.float64))
        self.count += values.size

    def add_mean(self, mean: float, weight: float) -> None:
        if weight:  # A mean of nothing is NaN.
            self.total += mean * weight
            self.count += weight

    def merge(self, other: Mean) -> None:
        self.total += other.total
        self.count += other.count

    def result(self) -> float | None:
        return self.total / self.count if self.count else None


class Variance:
    """Kept as squared deviations from the mean, which survive a large offset where a sum of squares does not."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = 0.0
        self.squares = 0.0

    def add(self, values: np.ndarray) -> None:
        if values.size:
            # Measured from one of their own, equal values deviate by exactly nothing.
            first = float(values.flat[0])
            shifted = values.astype(np.float64) - first
            self._take(values.size, first + float(shifted.mean()), float(shifted.var()) * values.size)

    def merge(self, other: Variance) -> None:
        if other.count:
            self._take(other.count, other.mean, other.squares)

    def _take(self, count: int, mean: float, squares: float) -> None:
        share = count / (self.count + count)
        gap = mean - self.mean
        self.squares += squares + gap * gap * self.count * share
        self.mean += gap * share
        self.count += count

    def result(self) -> float | None:
        return self.squares / self.count if self.count else None


class Histogram:
    """How often each of the integers below `size` occurs."""

    def __init__(self, size: int) -> None:
        self.counts = np.zeros(size, np.int64)

    def add(self, cells: np.ndarray) -> None:
        self.counts += np.bincount(cells.ravel(), minlength=len(self.counts))

    def merge(self, other: Histogram) -> None:
        self.counts += other.counts

    def result(self) -> np.ndarray:
        return self.counts


class RocAuc:
    """The area under the ROC curve, from how many negatives and positives got each float32 score.

    Past `limit` distinct scores it drops the fewest low bits that bring them under it. No shard needs to drop more
    than the whole does, so that number, too, is the same for any sharding.
    """

    def __init__(self, limit: int = 4_000_000) -> None:
        self._limit = limit
        self._dropped_bits = 0
        self._keys = np.empty(0, np.uint32)  # ascending
        self._counts = np.empty((2, 0), np.int64)  # negatives, positives
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._waiting_rows = 0

    def add(self, scores: np.ndarray, positive: np.ndarray) -> None:
        # Adding zero turns -0.0 into 0.0; flipping these bits makes the integers sort as the floats do.
        bits = (scores.astype(np.float32).ravel() + np.float32(0)).view(np.uint32)
        keys = np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))
        self._waiting.append((keys, positive.astype(bool).ravel()))
        self._waiting_rows += len(keys)
        if self._waiting_rows > self._limit:
            self._settle()

    def merge(self, other: RocAuc) -> None:
        other._settle()
        self._dropped_bits = max(self._dropped_bits, other._dropped_bits)
        self._take(other._keys, other._counts)

    def _settle(self) -> None:
        if self._waiting:
            keys, positive = (np.concatenate(parts) for parts in zip(*self._waiting, strict=True))
            self._waiting, self._waiting_rows = [], 0
            self._take(keys, np.stack([~positive, positive]))

    def _take(self, keys: np.ndarray, counts: np.ndarray) -> None:
        keys = np.concatenate([self._keys, keys])
        if not len(keys):
            return
        order = np.argsort(keys, kind="stable")
        keys, counts = keys[order], np.concatenate([self._counts, counts], axis=1)[:, order]
        while True:
            keys = keys >> self._dropped_bits << self._dropped_bits
            starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
            if len(starts) <= self._limit:
                break
            self._dropped_bits += 1
        self._keys, self._counts = keys[starts], np.add.reduceat(counts, starts, axis=1)

    def _rates(self) -> np.ndarray | None:
        """The false and true positive rates at each threshold, from (0, 0) to (1, 1)."""
        self._settle()
        totals = self._counts.sum(axis=1, keepdims=True)
        if not totals.all():
            return None
        return np.pad(self._counts[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0))) / totals

    def result(self) -> float | None:
        rates = self._rates()
        return None if rates is None else float(np.trapezoid(rates[1], rates[0]))

    def curve(self, points: int = 200) -> dict[str, list[float]] | None:
        """At most `points` corners of the curve, evenly spread along it."""
        rates = self._rates()
        if rates is None:
            return None
        chosen = np.unique(np.searchsorted(rates.sum(axis=0), np.linspace(0, 2, points)))
        return {"false_positive_rate": rates[0, chosen].tolist(), "true_positive_rate": rates[1, chosen].tolist()}
