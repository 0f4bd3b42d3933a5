"""What each type of output asks of a model: its shape, its default loss, how to read it and how to score it."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._support.messages import unknown
from feedline._table import BadValues, Spelling
from feedline.errors import ConfigError, DataError
from feedline.metrics._accumulators import Weights
from feedline.metrics._calibration import best_f1_threshold, interval_widths
from feedline.metrics._catalog import (
    AUC,
    MAE,
    MSE,
    R2,
    RMSE,
    Accuracy,
    AveragePrecision,
    BalancedAccuracy,
    F1Score,
    Precision,
    Recall,
    TopKAccuracy,
)
from feedline.metrics._figures import Calibration, Confusion, OutOfRange, PerClass, Residuals
from feedline.metrics._readers import Pair, Reader, View, as_array, below_largest, log_softmax, logit, sigmoid, softmax
from feedline.preprocessing import Feature

_NEVER = 1e-6
"""The share that the baseline gives to what no training row had."""
_RARE = 0.2
"""With fewer positives than this, ROC AUC flatters a model that finds few of them."""
_DOMINANT = 0.6
"""With a class as common as this, accuracy says little about the others."""


class Task(Reader, ABC):
    """Reads a model's raw output for one feature: logits for classes, and normalised values for numbers."""

    criterion: str
    """The default loss, for a model type to find its own form of: `binary`, `multilabel`, `softmax` or `squared`."""

    class_weights: Weights = None
    """By the class's number."""
    threshold: float | None = None
    """The probability from which true is predicted. By default, any above a half."""
    needs_calibration = False

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        self.feature = feature

    @property
    def weighs_rows(self) -> bool:
        """Whether `loss_weights` has any to give."""
        return self.class_weights is not None or self.feature.output_options.weight_column is not None

    def row_weights(self, batch: Mapping[str, Any]) -> Weights:
        """What each row counts for in the metrics, or None if they count alike."""
        if self.feature.output_options.weight_column is None or self.feature.weight_name not in batch:
            return None
        return as_array(batch[self.feature.weight_name]).astype(np.float64)

    def loss_weights(self, batch: Mapping[str, Any]) -> Weights:
        """What each row counts for in the loss: its own weight times its class's. Each has a training mean of one."""
        weights = self.row_weights(batch)
        if self.class_weights is None:
            return weights
        by_class = self.class_weights[as_array(batch[self.feature.name]).astype(np.intp)]
        return by_class if weights is None else by_class * weights

    @property
    def shape(self) -> tuple[int, ...]:
        """The model's output for one row."""
        return self.feature.spec.shape

    @abstractmethod
    def losses(self, output: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The default loss of each row."""

    @abstractmethod
    def predictions(self, output: np.ndarray) -> dict[str, pa.Array]:
        """The columns to show a user, by the end of their names."""

    @abstractmethod
    def naive_output(self) -> np.ndarray:
        """The best output for a row of which nothing is known."""

    def headline(self) -> str:
        """The name of the metric that says most about this output."""
        return next(iter(self.built_in()))

    def calibrate(self, output: np.ndarray, target: np.ndarray, weights: Weights) -> dict[str, Any]:
        """What held-out rows settle, as JSON data."""
        return {}

    def without_threshold(self) -> Task:
        """For the baseline, which predicts the commonest class whatever the model's threshold is."""
        task = copy.copy(self)
        task.threshold = None
        return task

    def classes(self) -> list[str]:
        """The labels of which a row has exactly one. Most kinds of output have none."""
        return []

    def class_probabilities(self, output: np.ndarray) -> np.ndarray:
        """A column for each of `classes`. Each row adds up to one."""
        return np.empty((len(output), 0))


class LogitsTask(Task):
    """Each value of the output is the logit of something that is true or false."""

    def __init__(self, feature: Feature) -> None:
        super().__init__(feature)
        threshold = feature.output_options.threshold
        self.needs_calibration = isinstance(threshold, str)
        self.threshold = None if isinstance(threshold, str) else threshold

    def view(self, view: View, output: np.ndarray, target: np.ndarray) -> Pair:
        if view == "classes":
            return self.choose(output), target > 0.5
        return (output if view == "scores" else sigmoid(output)), target

    def choose(self, output: np.ndarray) -> np.ndarray:
        return output > 0 if self.threshold is None else sigmoid(output) >= self.threshold

    def losses(self, output: np.ndarray, target: np.ndarray) -> np.ndarray:
        # The sign is chosen, not multiplied in, so that an infinite logit that is right costs nothing.
        losses = np.logaddexp(0, np.where(target > 0.5, -output, output), dtype=np.float64)
        return losses.reshape(len(losses), -1).sum(axis=1)

    @staticmethod
    def logits_of(shares: Any) -> np.ndarray:
        return logit(np.clip(shares, _NEVER, 1 - _NEVER))


class BinaryTask(LogitsTask):
    criterion = "binary"

    def __init__(self, feature: Feature) -> None:
        super().__init__(feature)
        if feature.output_options.class_weights:
            share = feature.metadata["true_share"]
            self.class_weights = _class_weights(feature, np.array([1 - share, share]), feature.metadata["bool2str"])

    def predictions(self, output: np.ndarray) -> dict[str, pa.Array]:
        return {"predictions": self.feature.decode(self.choose(output)), "probability": pa.array(sigmoid(output))}

    def naive_output(self) -> np.ndarray:
        return self.logits_of(self.feature.metadata["true_share"])

    def classes(self) -> list[str]:
        return [str(label) for label in self.feature.decode(np.array([False, True])).to_pylist()]

    def class_probabilities(self, output: np.ndarray) -> np.ndarray:
        return np.stack([sigmoid(-output), sigmoid(output)], axis=1)

    def built_in(self) -> dict[str, Any]:
        return {"accuracy": Accuracy(), "roc_auc": AUC()}

    def figures(self, *, detail: bool) -> dict[str, Any]:
        return {"confusion": Confusion(self.classes(), first=0)} | ({"calibration": Calibration()} if detail else {})

    def detailed(self) -> dict[str, Any]:
        at_threshold = {"precision": Precision(), "recall": Recall(), "f1": F1Score()}
        return at_threshold | {"average_precision": AveragePrecision(), "brier": MSE()}

    def headline(self) -> str:
        return "average_precision" if self.feature.metadata["true_share"] < _RARE else "roc_auc"

    def calibrate(self, output: np.ndarray, target: np.ndarray, weights: Weights) -> dict[str, Any]:
        threshold = best_f1_threshold(sigmoid(output), target > 0.5, weights)
        if threshold is None:
            raise DataError(
                f"`threshold: best_f1` needs validation rows in which {self.feature.column!r} is "
                f"{self.classes()[1]!r}, and there are none. Stratify the split by it, or give a number."
            )
        return {"threshold": threshold}


class SoftmaxTask(Task):
    """The output's last axis has a logit for each class."""

    criterion, multiclass = "softmax", True
    first_answer = 0
    """The classes before this one are never predicted."""

    def offers(self, view: View) -> bool:
        return view != "values"

    def view(self, view: View, output: np.ndarray, target: np.ndarray) -> Pair:
        if view == "classes":
            return self.choose(output), target
        if view == "probabilities":
            return softmax(output.astype(np.float64)), target
        scores = log_softmax(output)
        scores[..., : self.first_answer] = -np.inf
        return scores, target

    def choose(self, output: np.ndarray) -> np.ndarray:
        return output[..., self.first_answer :].argmax(-1) + self.first_answer

    def losses(self, output: np.ndarray, target: np.ndarray) -> np.ndarray:
        shifted = below_largest(output)
        own = np.take_along_axis(shifted, target[..., None].astype(np.int64, copy=False), -1)[..., 0]
        losses = np.log(np.exp(shifted).sum(-1), dtype=np.float64) - own
        return losses.reshape(len(losses), -1).mean(axis=1)


class CategoryTask(SoftmaxTask):
    def __init__(self, feature: Feature) -> None:
        super().__init__(feature)
        # "Unknown" is an answer only if some training rows had it.
        counts = feature.metadata.get("counts", [1])
        self.first_answer = 0 if counts[0] > 0 or self.shape == (1,) else 1
        if feature.output_options.class_weights:
            self.class_weights = _class_weights(
                feature, np.divide(counts, sum(counts)), feature.metadata["idx2str"][1:]
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.feature.metadata["vocab_size"],)

    def predictions(self, output: np.ndarray) -> dict[str, pa.Array]:
        chosen = self.choose(output)
        powers = below_largest(output)
        np.exp(powers, out=powers)
        probability = powers[np.arange(len(chosen)), chosen] / powers.sum(axis=1)
        return {"predictions": self.feature.decode(chosen), "probability": pa.array(probability.astype(np.float64))}

    def classes(self) -> list[str]:
        return self.feature.metadata["idx2str"][self.first_answer :]

    def class_probabilities(self, output: np.ndarray) -> np.ndarray:
        return softmax(output[:, self.first_answer :].astype(np.float64))

    def naive_output(self) -> np.ndarray:
        counts = np.array(self.feature.metadata["counts"], np.float64)
        # Where a class was seen just once, others were never seen, and a baseline sure of the opposite loses to noise.
        return np.log(counts.clip(min=0.5 if (counts == 1).any() else _NEVER))

    def built_in(self) -> dict[str, Any]:
        return {"accuracy": Accuracy()}

    def figures(self, *, detail: bool) -> dict[str, Any]:
        labels = self.feature.metadata["idx2str"]
        more = {"per_class": PerClass(labels), "calibration": Calibration()} if detail else {}
        return {"confusion": Confusion(labels, first=1), **more}

    def detailed(self) -> dict[str, Any]:
        return {"macro_f1": F1Score(), "balanced_accuracy": BalancedAccuracy(), "top_3_accuracy": TopKAccuracy(3)}

    def headline(self) -> str:
        counts = self.feature.metadata["counts"]
        return "balanced_accuracy" if max(counts) > _DOMINANT * sum(counts) else "accuracy"


class TensorTask(Task):
    """Regression on a whole tensor: a vector, a time series, or a user's own type."""

    criterion = "squared"

    def view(self, view: View, output: np.ndarray, target: np.ndarray) -> Pair:
        return output, target

    def losses(self, output: np.ndarray, target: np.ndarray) -> np.ndarray:
        return np.square(np.subtract(output, target, dtype=np.float64)).reshape(len(output), -1).mean(axis=1)

    def predictions(self, output: np.ndarray) -> dict[str, pa.Array]:
        return {"predictions": self.feature.decode(output)}

    def naive_output(self) -> np.ndarray:
        return np.full(self.shape, float(self.feature.metadata.get("encoded_mean", 0)))

    def built_in(self) -> dict[str, Any]:
        return {"rmse": RMSE(), "mae": MAE()}


class NumberTask(TensorTask):
    needs_calibration = True

    def offers(self, view: View) -> bool:
        # A number that runs from zero to one may stand for a class.
        return view in ("outputs", "values") or (self.feature.metadata["min"], self.feature.metadata["max"]) == (0, 1)

    def view(self, view: View, output: np.ndarray, target: np.ndarray) -> Pair:
        predicted, actual = (np.asarray(self.feature.decode(each), np.float64) for each in (output, target))
        return predicted, actual if view == "values" else actual.round(6)  # Normalising has blurred the 0 and the 1.

    def naive_output(self) -> np.ndarray:
        return self.feature.encode(pa.array([self.feature.metadata["mean"]], pa.float64()))[0]

    def built_in(self) -> dict[str, Any]:
        return super().built_in() | {"r2": R2()}

    def figures(self, *, detail: bool) -> dict[str, Any]:
        return {"residuals": Residuals(self.feature.metadata["std"] or 1.0), "out_of_range": OutOfRange()}

    def calibrate(self, output: np.ndarray, target: np.ndarray, weights: Weights) -> dict[str, Any]:
        # An interval holds a share of the rows, however much each of them weighs.
        counted = np.ones(len(output), bool) if weights is None else weights > 0
        return {"intervals": interval_widths(output[counted], target[counted])} if counted.any() else {}


def _class_weights(feature: Feature, shares: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """By class, given each one's share of the training rows."""
    given, weights = feature.output_options.class_weights, np.ones(len(shares))
    if isinstance(given, Mapping):
        for label, weight in given.items():
            try:
                code = int(feature.encode_value(label, Spelling(untyped=True)))
            except BadValues:
                code = -1
            if code < len(shares) - len(labels):  # A category's first code is for labels that it does not know.
                raise ConfigError(f"In the class_weights of {feature.name!r}: {unknown('class', label, labels)}")
            weights[code] = weight
    else:
        np.divide(1 / np.count_nonzero(shares), shares, out=weights, where=shares > 0)
    if not (mean := weights @ shares):
        raise ConfigError(f"The class_weights of {feature.name!r} are zero for every training row.")
    return weights / mean
