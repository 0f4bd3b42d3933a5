"""What a metric is: what it reads of an output, what a batch adds, and where that is added up."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from feedline.metrics._accumulators import Accumulator, Mean, Weights
from feedline.metrics._readers import Reader, View, as_array


class Metric(ABC):
    """The mean of `values` over all rows. Subclass it for a metric of your own.

    >>> class Within(Metric):
    ...     def values(self, output, target):
    ...         return abs(output - target) < 1
    >>> Within()([1.5, 9.0], [1.0, 2.0])
    0.5
    """

    reads: ClassVar[View | None] = None
    """What `values` gets in a trainer or predictor. By default the `outputs`, as the loss gets them; `values` are
    what prediction gives, so numbers in the target's own units."""
    reads_probabilities = False
    """Short for `reads = "probabilities"`: logits are put through a sigmoid or a softmax first."""
    higher_is_better: ClassVar[bool | None] = None
    """Which way it improves. It can be a trainer's `validation_metric` only if this is set."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "values" in vars(cls) and "reads" not in vars(cls):  # The parent's view was for the parent's `values`.
            cls.reads = None

    @abstractmethod
    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        """What one batch adds: a value for each row, or for each element.

        Args:
            output: The batch's outputs, as `reads` says.
            target: Its true values.
        """

    def summands(self, output: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
        """The arguments of the accumulator's `add` for a batch's `output` and `target`."""
        values = self.values(output, target)
        return values if isinstance(values, tuple) else (np.asarray(values),)

    def new_accumulator(self, reader: Reader) -> Accumulator:
        """Where the `summands` are added up, for an output that `reader` reads."""
        return Mean()

    def new_tally(self) -> Tally:
        """An empty tally of this metric, with `add(output, target, sample_weight=None)`, `merge` and `result`."""
        return Tally(self, Reader())

    def __call__(self, output: Any, target: Any, sample_weight: Any = None) -> float | None:
        """The metric of these rows alone, or None where it is undefined.

        Args:
            output: Predictions, as an array or a tensor: probabilities, where the metric is of classes.
            target: The true values.
            sample_weight: What each row counts for. By default, one.
        """
        tally = self.new_tally()
        tally.add(output, target, *(() if sample_weight is None else (sample_weight,)))
        return tally.result()


class Tally:
    """One `Metric` so far."""

    def __init__(self, metric: Metric, reader: Reader) -> None:
        self._metric, self.accumulator = metric, metric.new_accumulator(reader)

    def add(self, output: Any, target: Any, sample_weight: Any = None) -> None:
        weights = None if sample_weight is None else as_array(sample_weight).astype(np.float64)
        self.add_arrays(widened(as_array(output)), widened(as_array(target)), weights)

    def add_arrays(self, output: np.ndarray, target: np.ndarray, weights: Weights) -> None:
        self.accumulator.add(*self._metric.summands(output, target), weights=weights)

    def merge(self, other: Tally) -> None:
        self.accumulator.merge(other.accumulator)

    def result(self) -> Any:
        return self.accumulator.result()


def widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64, copy=False)
