"""Metrics whose result is a chart's data, not one number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.metrics._accumulators import Accumulator, Histogram
from feedline.metrics._catalog import Metric
from feedline.metrics._readers import Reader

OTHER = "(other)"
ANOTHER = "(other, wrong)"

_CLASSES_SHOWN = 20
_RESIDUAL_CELLS = 8192
_CELLS_PER_DEVIATION = 512
_BARS = 40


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
        used = counts.any(axis=0) | counts.any(axis=1)
        size = len(counts) - 2 + int(used[-2:].sum())
        return {"labels": self._labels[:size], "counts": counts[:size, :size].tolist()}


class Residuals(Metric):
    """A histogram of actual less predicted: `counts`, and one more of `edges`. The end bars take the tails.

    Args:
        deviation: The target's standard deviation, which sets the finest bars.
    """

    reads = "values"

    def __init__(self, deviation: float) -> None:
        self._cell_width = deviation / _CELLS_PER_DEVIATION

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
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
