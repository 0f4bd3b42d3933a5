"""The estimator's metrics. Each is kept as sums or counts, so any number of workers give one process's value."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.errors import ConfigError
from feedline.metrics import Mean, RocAuc

__all__ = [
    "AUC",
    "AUROC",
    "MAE",
    "MSE",
    "RMSE",
    "Accuracy",
    "BinaryAccuracy",
    "BinaryCrossEntropy",
    "CategoricalAccuracy",
    "CategoricalCrossEntropy",
    "F1Score",
    "KLDivergence",
    "Metric",
    "Poisson",
    "Precision",
    "Recall",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossEntropy",
    "Top5Accuracy",
]

_TINY = 1e-7


class Metric(ABC):
    """The mean of `values` over all rows. Subclass it for a metric of your own."""

    reads_probabilities = False
    """Whether a model that trains with `BCEWithLogitsLoss` has its output put through a sigmoid first."""

    @abstractmethod
    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        """What one batch adds: a value for each row, or for each element."""

    def new_tally(self) -> _Tally:
        return _Tally(self.values, self._new_accumulator())

    def __call__(self, output: Any, target: Any) -> float | None:
        """The metric of these rows alone, or None where it is undefined."""
        tally = self.new_tally()
        tally.add(output, target)
        return tally.result()

    def _new_accumulator(self) -> Any:
        return Mean()


class _Tally:
    def __init__(self, values: Callable[[np.ndarray, np.ndarray], Any], accumulator: Any) -> None:
        self._values, self._accumulator = values, accumulator

    def add(self, output: Any, target: Any) -> None:
        values = self._values(_as_array(output), _as_array(target))
        self._accumulator.add(*(values if isinstance(values, tuple) else [np.asarray(values)]))

    def merge(self, other: _Tally) -> None:
        self._accumulator.merge(other._accumulator)

    def result(self) -> float | None:
        return self._accumulator.result()


class Accuracy(Metric):
    """Of the highest-scoring class; or, with one output for each label, of a probability of at least a half."""

    reads_probabilities = True

    def __init__(self, zero_based_label: bool = True) -> None:
        self._first_label = 0 if zero_based_label else 1

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        predicted, actual = _classes(output, target - self._first_label)
        return predicted == actual


class BinaryAccuracy(Metric):
    reads_probabilities = True

    def __init__(self, threshold: float = 0.5) -> None:
        self._threshold = threshold

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return (output > self._threshold) == _like(output, target)


class CategoricalAccuracy(Metric):
    """Against one-hot labels."""

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return output.argmax(-1) == _like(output, target).argmax(-1)


class SparseCategoricalAccuracy(Metric):
    """Against class numbers."""

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        predicted = output.argmax(-1)
        return predicted == _like(predicted, target)


class Top5Accuracy(Metric):
    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        best = np.argsort(-output, axis=-1, kind="stable")[..., :5]
        return (best == _like(best[..., :1], target)).any(-1)


class MAE(Metric):
    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return np.abs(output - _like(output, target))


class MSE(Metric):
    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return np.square(output - _like(output, target))


class RMSE(MSE):
    def _new_accumulator(self) -> Any:
        return _RootOfMean()


class _RootOfMean(Mean):
    def result(self) -> float | None:
        return (self.total / self.count) ** 0.5 if self.count else None


class BinaryCrossEntropy(Metric):
    reads_probabilities = True

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        target = _like(output, target)
        return -target * _log(output) - (1 - target) * _log(1 - output)


class CategoricalCrossEntropy(Metric):
    """Of probabilities, against one-hot labels."""

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return -(_like(output, target) * _log(output)).sum(-1)


class SparseCategoricalCrossEntropy(Metric):
    """Of probabilities, against class numbers."""

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return -_log(np.take_along_axis(output, _like(output[..., :1], target).astype(np.int64), -1))


class KLDivergence(Metric):
    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        target = _like(output, target)
        return (target * (_log(target) - _log(output))).sum(-1)


class Poisson(Metric):
    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return output - _like(output, target) * _log(output)


class AUC(Metric):
    """The area under the ROC curve, from one score a row or from two classes' scores.

    Every distinct score is a threshold, so `threshold_num` has no effect.
    """

    def __init__(self, threshold_num: int | None = None) -> None:
        pass

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        if output.shape[1:] == (2,) and target.size == len(output):
            output = output[:, 1] - output[:, 0]  # In the same order for logits, probabilities and their logs.
        return output, _like(output, target) > 0.5

    def _new_accumulator(self) -> Any:
        return RocAuc()


class AUROC(AUC):
    """`AUC`, reported under its other name."""


class _OfConfusion(Metric):
    """Of class 1 where there are two classes, and otherwise the mean over the classes."""

    reads_probabilities = True
    _recall_weight: float

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return _classes(output, target)

    def _new_accumulator(self) -> Any:
        return _Confusion(self._recall_weight)


class Precision(_OfConfusion):
    _recall_weight = 0.0


class Recall(_OfConfusion):
    _recall_weight = 1.0


class F1Score(_OfConfusion):
    _recall_weight = 0.5


class _Confusion:
    """Gives the weighted harmonic mean of precision and recall."""

    def __init__(self, recall_weight: float) -> None:
        self._recall_weight = recall_weight
        self._hits: Counter[float] = Counter()
        self._chances: Counter[float] = Counter()

    def add(self, predicted: np.ndarray, actual: np.ndarray) -> None:
        self._hits.update(_counted(actual[predicted == actual], 1))
        self._chances.update(_counted(actual, self._recall_weight))
        self._chances.update(_counted(predicted, 1 - self._recall_weight))

    def merge(self, other: _Confusion) -> None:
        self._hits.update(other._hits)
        self._chances.update(other._chances)

    def result(self) -> float | None:
        if not self._chances:
            return None
        classes = [1.0] if max(self._chances) <= 1 else list(self._chances)
        return float(np.mean([self._hits[each] / (self._chances[each] or 1) for each in classes]))


def _counted(classes: np.ndarray, weight: float) -> dict[float, Any]:
    found, counts = np.unique(classes.astype(np.float64), return_counts=True)
    return dict(zip(found.tolist(), (counts * weight).tolist(), strict=True))


def _classes(output: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The predicted classes and the actual ones."""
    if output.size == target.size:
        return (output >= 0.5 if output.dtype.kind == "f" else output), _like(output, target)
    # Beyond two axes, torch's losses take the classes to be the second, and Keras's the last.
    second = output.ndim > 2 and target.shape[1:] == output.shape[2:]
    predicted = output.argmax(1 if second else -1)
    return predicted, _like(predicted, target)


def _like(output: np.ndarray, target: np.ndarray) -> np.ndarray:
    if output.size != target.size:
        raise ConfigError(
            f"A metric cannot compare predictions of shape {output.shape} with labels of shape {target.shape}. "
            "Check that it suits the model."
        )
    return target.reshape(output.shape)


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, _TINY))


def _as_array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    array = np.asarray(values)
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64, copy=False)
