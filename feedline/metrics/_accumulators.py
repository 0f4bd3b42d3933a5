"""The sums and counts behind each metric. Batches and shards may be cut anywhere: the result is the same.

Each class has `add` for a batch, `merge` to take in another's rows, and `result`, which is None where undefined.
`weights` has one value for each row, and means what scikit-learn's `sample_weight` does.
"""

from __future__ import annotations

import math
from typing import Any, Protocol

import numpy as np

from feedline.errors import ConfigError

Weights = np.ndarray | None

_MOST_SCORES = 4_000_000
_SORTED_AT_ONCE = 1 << 16


class Accumulator(Protocol):
    def add(self, *summands: Any, **options: Any) -> None: ...

    def merge(self, other: Any) -> None: ...

    def result(self) -> Any: ...


def by_element(weights: Weights, values: np.ndarray) -> Weights:
    """Each row's weight for each of its values, flat."""
    if weights is None:
        return None
    if values.shape[:1] != weights.shape:
        raise ConfigError(f"A metric gave values of shape {values.shape}, which {len(weights)} rows cannot weight.")
    return weights if values.ndim == 1 else np.repeat(weights, values[0].size)


class Mean:
    def __init__(self) -> None:
        self.total = 0.0
        self.count: float = 0

    def add(self, values: np.ndarray, *, weights: Weights = None) -> None:
        if (weights := by_element(weights, values)) is None:
            self.total += float(values.sum(dtype=np.float64))
            self.count += values.size
        else:
            self.total += float((values.ravel() * weights).sum())
            self.count += float(weights.sum())

    def add_mean(self, mean: float, weight: float) -> None:
        if weight:  # A mean of nothing is NaN.
            self.total += mean * weight
            self.count += weight

    def merge(self, other: Mean) -> None:
        self.total += other.total
        self.count += other.count

    def result(self) -> float | None:
        return self.total / self.count if self.count else None


class RootMeanSquare:
    """Kept as the root of the sum of squares, since the square of 1e160 is no float."""

    def __init__(self) -> None:
        self.norm = 0.0
        self.count: float = 0

    def add(self, values: np.ndarray, *, weights: Weights = None) -> None:
        weights = by_element(weights, values)
        self.norm = math.hypot(self.norm, _norm(values.ravel(), weights))
        self.count += values.size if weights is None else float(weights.sum())

    def merge(self, other: RootMeanSquare) -> None:
        self.norm = math.hypot(self.norm, other.norm)
        self.count += other.count

    def result(self) -> float | None:
        return self.norm / math.sqrt(self.count) if self.count else None


def _norm(values: np.ndarray, weights: Weights) -> float:
    values = values if weights is None else values * np.sqrt(weights)
    largest = float(np.abs(values).max(initial=0))
    return largest * math.sqrt(np.square(values / largest).sum()) if 0 < largest < math.inf else largest


class MaskedMean(Mean):
    """The mean of the values where `counted` is true."""

    def add(self, values: np.ndarray, counted: np.ndarray, *, weights: Weights = None) -> None:  # type: ignore[override]
        weights = by_element(weights, values)
        super().add(values[counted], weights=None if weights is None else weights[counted.ravel()])


class Variance:
    """Kept as the norm of the deviations from the mean, which survives a large offset as a sum of squares does not."""

    def __init__(self) -> None:
        self.count: float = 0
        self.mean = 0.0
        self.norm = 0.0

    def add(self, values: np.ndarray, *, weights: Weights = None) -> None:
        weights = by_element(weights, values)
        count = values.size if weights is None else float(weights.sum())
        if count:
            # Measured from one of their own, equal values deviate by exactly nothing.
            first = float(values.flat[0 if weights is None else weights.argmax()])
            shifted = np.subtract(values.ravel(), first, dtype=np.float64)
            mean = float((shifted if weights is None else shifted * weights).sum()) / count
            self._take(count, first + mean, _norm(shifted - mean, weights))

    def merge(self, other: Variance) -> None:
        if other.count:
            self._take(other.count, other.mean, other.norm)

    def _take(self, count: float, mean: float, norm: float) -> None:
        share = count / (self.count + count)
        gap = mean - self.mean
        self.norm = math.hypot(self.norm, norm, gap * math.sqrt(self.count * share))
        self.mean += gap * share
        self.count += count

    def result(self) -> float | None:
        return self.norm * self.norm / self.count if self.count else None


class ExplainedShare:
    """R squared: one less the mean squared error over the variance of the actual values."""

    def __init__(self) -> None:
        self._errors, self._actual = RootMeanSquare(), Variance()

    def add(self, errors: np.ndarray, actual: np.ndarray, *, weights: Weights = None) -> None:
        self._errors.add(errors, weights=weights)
        self._actual.add(actual, weights=weights)

    def merge(self, other: ExplainedShare) -> None:
        self._errors.merge(other._errors)
        self._actual.merge(other._actual)

    def result(self) -> float | None:
        if not self._actual.norm:
            return None
        ratio = self._errors.norm / self._actual.norm
        return 1 - ratio * ratio


class Histogram:
    """How often each of the integers below `size` occurs: whole numbers, until rows have weights."""

    def __init__(self, size: int) -> None:
        self.counts: np.ndarray = np.zeros(size, np.int64)

    def add(self, cells: np.ndarray, *, weights: Weights = None) -> None:
        self.counts = self.counts + np.bincount(cells.ravel(), by_element(weights, cells), len(self.counts))

    def merge(self, other: Histogram) -> None:
        self.counts = self.counts + other.counts

    def result(self) -> np.ndarray:
        return self.counts


class ClassCounts:
    """For each class that has occurred: how often it was rightly predicted, was predicted, and was the truth."""

    def __init__(self) -> None:
        self.classes = np.empty(0)  # ascending
        self.counts = np.empty((3, 0))

    def add(self, predicted: np.ndarray, actual: np.ndarray, *, weights: Weights = None) -> None:
        weights = by_element(weights, actual)
        classes, codes = np.unique(np.concatenate([predicted.ravel(), actual.ravel()]), return_inverse=True)
        guesses, truths = codes.reshape(2, -1)
        hits = guesses == truths if weights is None else (guesses == truths) * weights
        pairs = ((truths, hits), (guesses, weights), (truths, weights))
        self._take(classes, np.stack([np.bincount(each, worth, len(classes)) for each, worth in pairs]))

    def merge(self, other: ClassCounts) -> None:
        self._take(other.classes, other.counts)

    def _take(self, classes: np.ndarray, counts: np.ndarray) -> None:
        if not np.array_equal(classes, self.classes):
            known = np.union1d(self.classes, classes)
            widened = np.zeros((3, len(known)))
            widened[:, known.searchsorted(self.classes)] = self.counts
            self.classes, self.counts = known, widened
        self.counts[:, self.classes.searchsorted(classes)] += counts


class RocAuc:
    """The area under the ROC curve, from how many negatives and positives got each float32 score.

    Past `limit` distinct scores it drops the fewest low bits that bring them under it. No shard needs to drop more
    than the whole does, so that number, too, is the same for any sharding.
    """

    def __init__(self, limit: int = _MOST_SCORES) -> None:
        self._limit = limit
        self._dropped_bits = 0
        self._keys = np.empty(0, np.uint32)  # ascending
        self._counts: np.ndarray = np.empty((2, 0), np.int64)  # negatives, positives
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._waiting_rows = 0

    def add(self, scores: np.ndarray, positive: np.ndarray, *, weights: Weights = None) -> None:
        # Adding zero turns -0.0 into 0.0; flipping these bits makes the integers sort as the floats do.
        bits = (scores.astype(np.float32).ravel() + np.float32(0)).view(np.uint32)
        keys = np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))
        positive = positive.astype(bool, copy=False).ravel()
        counts = np.array([~positive, positive])
        self._wait(keys, counts if weights is None else counts * by_element(weights, scores))

    def merge(self, other: RocAuc) -> None:
        other._settle()
        self._dropped_bits = max(self._dropped_bits, other._dropped_bits)
        self._wait(other._keys, other._counts)

    def _wait(self, keys: np.ndarray, counts: np.ndarray) -> None:
        self._waiting.append((keys, counts))
        self._waiting_rows += len(keys)
        if self._waiting_rows > max(self._limit, _SORTED_AT_ONCE):
            self._settle()

    def _settle(self) -> None:
        if not self._waiting:
            return
        keys, counts = self._take_in_order()
        if not len(keys):
            return
        changes = keys[1:] ^ keys[:-1]
        while np.count_nonzero(changes >> self._dropped_bits) >= self._limit:
            self._dropped_bits += 1
        starts = np.flatnonzero(np.insert(changes >> self._dropped_bits, 0, 1))
        self._keys = keys[starts] >> self._dropped_bits << self._dropped_bits
        self._counts = np.empty((2, len(starts)), np.result_type(counts, np.int64))
        for ones, sums in zip(counts, self._counts, strict=True):
            np.add.reduceat(ones, starts, dtype=sums.dtype, out=sums)

    def _take_in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The settled and the waiting keys, ascending, and their counts. Until some are settled those are bytes."""
        parts = [(self._keys, self._counts), *self._waiting] if len(self._keys) else self._waiting
        keys, counts = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        self._waiting, self._waiting_rows = [], 0
        # With its place in the low bits, a key sorts several times as fast as `argsort` would sort it.
        placed = keys.astype(np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint64)
        placed.sort()
        return (placed >> np.uint64(32)).astype(np.uint32), counts.take(placed.astype(np.uint32), axis=1)

    def _rates(self) -> np.ndarray | None:
        """The false and true positive rates at each threshold, from (0, 0) to (1, 1)."""
        self._settle()
        totals = self._counts.sum(axis=1, keepdims=True)
        if not totals.all():
            return None
        rates = np.zeros((2, len(self._keys) + 1))
        rates[:, 1:] = self._counts[:, ::-1]
        return np.divide(rates.cumsum(axis=1, out=rates), totals, out=rates)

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


class PrecisionRecall(RocAuc):
    """Average precision: the precision at each threshold, weighted by the recall that it adds."""

    def _points(self) -> tuple[np.ndarray, np.ndarray] | None:
        self._settle()
        wrong, right = self._counts[:, self._counts.any(axis=0)][:, ::-1].cumsum(axis=1)
        return (right / right[-1], right / (right + wrong)) if right.any() else None

    def result(self) -> float | None:
        points = self._points()
        return None if points is None else float((np.diff(points[0], prepend=0) * points[1]).sum())

    def curve(self, points: int = 200) -> dict[str, list[float]] | None:
        """At most `points` thresholds, evenly spread over the recall."""
        if (found := self._points()) is None:
            return None
        chosen = np.unique(np.searchsorted(found[0], np.linspace(0, 1, points + 1)[1:]))
        return {"recall": found[0][chosen].tolist(), "precision": found[1][chosen].tolist()}


class RocAucByClass:
    """The mean area of each class against the rest, over the classes that occur. They share one `RocAuc`'s limit."""

    def __init__(self) -> None:
        self._areas: list[RocAuc] = []

    def add(self, scores: np.ndarray, actual: np.ndarray, *, weights: Weights = None) -> None:
        """`scores` has a column for each class."""
        for index, area in enumerate(self._areas_of(scores.shape[1])):
            area.add(scores[:, index], actual == index, weights=weights)

    def merge(self, other: RocAucByClass) -> None:
        for ours, theirs in zip(self._areas_of(len(other._areas)), other._areas, strict=False):
            ours.merge(theirs)

    def _areas_of(self, classes: int) -> list[RocAuc]:
        self._areas = self._areas or [RocAuc(max(_MOST_SCORES // classes, 1000)) for _ in range(classes)]
        return self._areas

    def result(self) -> float | None:
        areas = [area for each in self._areas if (area := each.result()) is not None]
        return float(np.mean(areas)) if areas else None
