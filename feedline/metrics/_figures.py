"""Metrics whose result is a chart's data, not one number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.metrics._accumulators import Accumulator, ClassCounts, Histogram, Mean, Weights
from feedline.metrics._metric import Metric
from feedline.metrics._readers import Reader, logit

OTHER = "(other)"
ANOTHER = "(other, wrong)"

_CLASSES_SHOWN = 20
_RESIDUAL_CELLS = 8192
_CELLS_PER_DEVIATION = 512
_BARS = 40
_LOGIT_CELLS = 1280
_CELLS_PER_LOGIT = 40
_CALIBRATION_POINTS = 10


class Confusion(Metric):
    """`labels`, and `counts[actual][predicted]`. The diagonal holds the right predictions, and no others.

    The classes that are not shown are pooled as `OTHER`. One of them that is taken for another counts under `ANOTHER`,
    whose own row is empty.

    Args:
        labels: Each class's name, by its number. They go by falling count, so the first are the ones to show.
        first: The number of the first class that may be shown.
    """

    reads = "classes"

    def __init__(self, labels: Sequence[str], *, first: int) -> None:
        self._shown = [str(label) for label in labels[first : first + _CLASSES_SHOWN]]
        other = len(self._shown)
        self._places = np.full(len(labels), other)
        self._places[first : first + other] = np.arange(other)

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        other = len(self._shown)
        rows, columns = self._places[target], self._places[output]
        if len(self._places) > other + 1:
            columns += (rows == other) & (columns == other) & (output != target)
        return rows * (other + 2) + columns

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return _Matrix([*self._shown, OTHER, ANOTHER])


class _Matrix(Histogram):
    def __init__(self, labels: list[str]) -> None:
        super().__init__(len(labels) ** 2)
        self._labels = labels

    def result(self) -> Any:
        counts = self.counts.reshape(len(self._labels), -1)
        used = counts.sum(axis=0) + counts.sum(axis=1) > 0
        size = len(counts) - 2 + int(used[-2:].sum())
        return {"labels": self._labels[:size], "counts": counts[:size, :size].tolist()}


class PerClass(Metric):
    """`{label: {precision, recall, f1, support}}` for each class that occurs or is predicted.

    Args:
        labels: Each class's name, by its number.
    """

    reads = "classes"

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return output, target

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return _ClassTable(self._labels)


class _ClassTable:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels, self._counts, self._rows = labels, ClassCounts(), Histogram(len(labels))

    def add(self, predicted: np.ndarray, actual: np.ndarray, *, weights: Weights = None) -> None:
        self._counts.add(predicted, actual, weights=weights)
        self._rows.add(actual)

    def merge(self, other: _ClassTable) -> None:
        self._counts.merge(other._counts)
        self._rows.merge(other._rows)

    def result(self) -> Any:
        hits, predicted, actual = self._counts.counts
        chances = {"precision": predicted, "recall": actual, "f1": (predicted + actual) / 2}
        shares = {name: (hits / np.where(each, each, 1)).tolist() for name, each in chances.items()}
        return {
            self._labels[code]: {name: each[at] for name, each in shares.items()}
            | {"support": int(self._rows.counts[code])}
            for at, code in enumerate(self._counts.classes.astype(int).tolist())
        }


class Calibration(Metric):
    """The mean `predicted` probability and the `observed` share, in about ten groups of equally many rows.

    With several classes, the probability is that of the likeliest one.
    """

    reads = "probabilities"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return (output, target) if output.ndim == 1 else (output.max(axis=1), output.argmax(axis=1) == target)

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return _Reliability()


class _Reliability:
    """Cells of equal width in the logit, which stay fine where a rare class has all its probabilities."""

    def __init__(self) -> None:
        self._sums = np.zeros((3, _LOGIT_CELLS))

    def add(self, predicted: np.ndarray, happened: np.ndarray, *, weights: Weights = None) -> None:
        weights = ~np.isnan(predicted) * (1.0 if weights is None else weights)
        predicted = np.nan_to_num(predicted)
        cells = (logit(predicted) * _CELLS_PER_LOGIT + _LOGIT_CELLS // 2).clip(0, _LOGIT_CELLS - 1).astype(np.intp)
        self._sums += [np.bincount(cells, weights * each, _LOGIT_CELLS) for each in (1, predicted, happened)]

    def merge(self, other: _Reliability) -> None:
        self._sums += other._sums

    def result(self) -> Any:
        sums = self._sums[:, self._sums[0] > 0]
        if not sums.size:
            return None
        groups = (sums[0].cumsum() - sums[0] / 2) * _CALIBRATION_POINTS // sums[0].sum()
        rows, predicted, observed = np.add.reduceat(sums, np.unique(groups, return_index=True)[1], axis=1)
        return {"predicted": (predicted / rows).tolist(), "observed": (observed / rows).tolist()}


class OutOfRange(Metric):
    """The share of targets that are too large for their tensor, or None if there are none."""

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return np.abs(target) >= np.finfo(np.float32).max

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return _MeanIfAny()


class _MeanIfAny(Mean):
    def result(self) -> float | None:
        return super().result() or None


class Residuals(Metric):
    """A histogram of actual less predicted: `counts`, and one more of `edges`. The end bars take the tails.

    Args:
        deviation: The target's standard deviation, which sets the finest bars.
    """

    reads = "values"

    def __init__(self, deviation: float) -> None:
        self._cell_width = deviation / _CELLS_PER_DEVIATION

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        with np.errstate(over="ignore"):
            cells = (target - output) / self._cell_width + _RESIDUAL_CELLS // 2
        return np.fmin(np.fmax(cells, 0), _RESIDUAL_CELLS - 1).astype(np.int64)

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return _Bars(self._cell_width)


class _Bars(Histogram):
    def __init__(self, cell_width: float) -> None:
        super().__init__(_RESIDUAL_CELLS)
        self._cell_width = cell_width

    def result(self) -> Any:
        counts = self.counts
        if not counts.any():
            return None
        low, high = np.searchsorted(counts.cumsum(), counts.sum() * np.array([0.005, 0.995]))
        step = (high - low) // _BARS + 1
        edges = np.arange(low, high + step + 1, step)
        bars = np.add.reduceat(counts, [0, *edges[1:-1]])
        return {"edges": ((edges - _RESIDUAL_CELLS // 2) * self._cell_width).tolist(), "counts": bars.tolist()}
