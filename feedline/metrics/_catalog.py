"""Every metric, defined once.

No library does this job. scikit-learn's metrics need all the rows in one place. torchmetrics merges, but needs torch,
which trees and exported runs do without, and sums squares in float32: on 100,000 targets near 10,000 with a spread of
one, it gave an R squared of 1.002 where the truth is 0.749.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.errors import ConfigError
from feedline.metrics._accumulators import (
    Accumulator,
    ClassCounts,
    ExplainedShare,
    PrecisionRecall,
    RocAuc,
    RocAucByClass,
    RootMeanSquare,
)
from feedline.metrics._metric import Metric
from feedline.metrics._readers import Pair, Reader, class_axis

_TINY = 1e-7


class Accuracy(Metric):
    """Of the highest-scoring class; or, with one output for each label, of a probability of at least a half.

    Args:
        zero_based_label: Whether the first class is numbered 0 (the default), or 1.
    """

    higher_is_better = True
    reads, reads_probabilities = "classes", True

    def __init__(self, zero_based_label: bool = True) -> None:
        self._zero_based = zero_based_label

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        if self._zero_based:
            return np.equal(*_classes(output, target))
        return np.equal(*_classes(output, target - 1))


class BinaryAccuracy(Metric):
    """The share of labels that are right, of zeros and ones.

    Args:
        threshold: The probability above which a one is predicted. By default 0.5.
    """

    higher_is_better = True
    reads, reads_probabilities = "probabilities", True

    def __init__(self, threshold: float = 0.5) -> None:
        self._threshold = threshold

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return (output > self._threshold) == _like(output, target)


class CategoricalAccuracy(Metric):
    """Of the highest-scoring class, against one-hot labels or class numbers."""

    higher_is_better = True
    reads = "scores"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        predicted = output.argmax(-1)
        return predicted == _like(predicted, target.argmax(-1) if target.shape == output.shape else target)


class SparseCategoricalAccuracy(CategoricalAccuracy):
    """`CategoricalAccuracy`, under its name for class numbers."""


class TopKAccuracy(Metric):
    """How often the true class is among the highest-scoring ones. A tie goes to the class that comes first.

    Args:
        k: How many classes are taken.
    """

    higher_is_better = True
    reads = "scores"

    def __init__(self, k: int) -> None:
        self._k = k

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        actual, classes = _like(output[..., :1], target).astype(np.int64), np.arange(output.shape[-1])
        own = np.take_along_axis(output, actual.clip(0, classes[-1]), -1)
        ahead = ((output > own) | ((output == own) & (classes < actual))).sum(-1)
        return (ahead < self._k) & ((own > -np.inf) & np.isin(actual, classes))[..., 0]


class Top5Accuracy(TopKAccuracy):
    """How often the true class is among the five that score highest."""

    def __init__(self) -> None:
        super().__init__(5)


class MAE(Metric):
    """The mean absolute error."""

    higher_is_better = False
    reads = "values"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return np.abs(output - _like(output, target))


class MSE(Metric):
    """The mean squared error. Of a binary output's probabilities, this is the Brier score."""

    higher_is_better = False
    reads = "values"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return np.square(output - _like(output, target))


class RMSE(MSE):
    """The root of the mean squared error."""

    def summands(self, output: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
        # An error's square may overflow, so it is taken only where a subclass has `values` of its own.
        plain = type(self).values is MSE.values
        return (output - _like(output, target) if plain else np.sqrt(self.values(output, target)),)

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return RootMeanSquare()


class R2(Metric):
    """The share of the target's variance that is explained. It is undefined for a constant target."""

    higher_is_better = True
    reads = "values"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return output - _like(output, target), target

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return ExplainedShare()


class BinaryCrossEntropy(Metric):
    """The log loss of probabilities, against zeros and ones."""

    higher_is_better = False
    reads, reads_probabilities = "probabilities", True

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        target = _like(output, target)
        return -target * _log(output) - (1 - target) * _log(1 - output)


class CategoricalCrossEntropy(Metric):
    """The log loss of probabilities, against one-hot labels or class numbers."""

    higher_is_better = False
    reads = "probabilities"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return -(_distribution(output, target) * _log(output)).sum(-1)


class SparseCategoricalCrossEntropy(Metric):
    """The log loss of probabilities, against class numbers."""

    higher_is_better = False
    reads = "probabilities"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return -_log(np.take_along_axis(output, _like(output[..., :1], target).astype(np.int64), -1))


class KLDivergence(Metric):
    """How far the predicted distribution is from the true one, in nats."""

    higher_is_better = False
    reads = "probabilities"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        target = _distribution(output, target)
        return (target * (_log(target) - _log(output))).sum(-1)


class Poisson(Metric):
    """The Poisson loss of predicted counts, without the term that depends on the target alone."""

    higher_is_better = False
    reads = "values"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return output - _like(output, target) * _log(output)


class AUC(Metric):
    """The area under the ROC curve, from one score a row or from two classes' scores.

    For a category output it is the mean over the classes, each against the rest.

    Args:
        threshold_num: Has no effect, since every distinct score is a threshold.
    """

    higher_is_better = True
    reads = "scores"

    def __init__(self, threshold_num: int | None = None) -> None:
        """`threshold_num` is accepted for programs that were written for Orca."""

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        if output.shape[1:] == (2,) and target.size == len(output):
            output = output[:, 1] - output[:, 0]  # In the same order for logits, probabilities and their logs.
        return output, _like(output, target) > 0.5

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return RocAuc()


class AUROC(AUC):
    """`AUC`, reported under its other name."""


class AveragePrecision(AUC):
    """The area under the precision-recall curve, of a binary output. Guessing gives the share of positives."""

    def __init__(self) -> None:
        pass

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return PrecisionRecall()


class OneVsRestAUC(Metric):
    """What `AUC` means where there are several classes."""

    higher_is_better = True
    reads = "scores"

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return output.reshape(-1, output.shape[-1]), target.ravel()

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return RocAucByClass()


class _OfClassCounts(Metric):
    higher_is_better = True
    reads, reads_probabilities = "classes", True
    _recall_weight: float

    def values(self, output: np.ndarray, target: np.ndarray) -> Any:
        return _classes(output, target)

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return _HarmonicMean(self._recall_weight, reader.multiclass)


class Precision(_OfClassCounts):
    """The share of predicted positives that are right; with several classes, the mean over those that occur."""

    _recall_weight = 0.0


class Recall(_OfClassCounts):
    """The share of actual positives that are found; with several classes, the mean over those that occur."""

    _recall_weight = 1.0


class F1Score(_OfClassCounts):
    """The harmonic mean of precision and recall; with several classes, the mean over those that occur."""

    _recall_weight = 0.5


class BalancedAccuracy(_OfClassCounts):
    """The mean recall of the classes that the rows have. Guessing among k classes gives 1 / k."""

    def new_accumulator(self, reader: Reader) -> Accumulator:
        return _MeanRecall()


class _MeanRecall(ClassCounts):
    def result(self) -> float | None:
        hits, _, actual = self.counts[:, self.counts[2] > 0]
        return float((hits / actual).mean()) if len(actual) else None


class _HarmonicMean(ClassCounts):
    """Of precision and recall, weighted. A class with nothing to divide by scores zero, as in scikit-learn."""

    def __init__(self, recall_weight: float, multiclass: bool) -> None:
        super().__init__()
        self._recall_weight, self._multiclass = recall_weight, multiclass

    def result(self) -> float | None:
        hits, predicted, actual = self.counts
        if not actual.any():
            return None
        chances = self._recall_weight * actual + (1 - self._recall_weight) * predicted
        scores = hits / np.where(chances, chances, 1)
        return float(scores.mean() if self._multiclass or self.classes[-1] > 1 else scores[self.classes == 1].sum())


def _classes(output: np.ndarray, target: np.ndarray) -> Pair:
    """The predicted classes and the actual ones, from probabilities or from classes."""
    if output.size == target.size:
        return (output >= 0.5 if output.dtype.kind == "f" else output), _like(output, target)
    predicted = output.argmax(class_axis(output, target))
    return predicted, _like(predicted, target)


def _distribution(output: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The target as a probability for each class."""
    if output.size == target.size:
        return _like(output, target)
    return (_like(output[..., :1], target) == np.arange(output.shape[-1])).astype(np.float64)


def _like(output: np.ndarray, target: np.ndarray) -> np.ndarray:
    if output.size != target.size:
        raise ConfigError(
            f"A metric cannot compare predictions of shape {output.shape} with labels of shape {target.shape}. "
            "Check that it suits the model."
        )
    return target.reshape(output.shape)


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, _TINY))
