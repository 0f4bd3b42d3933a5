"""The outputs as columns of scores, each with trees of its own, and the gradients of their losses."""

import math
from collections.abc import Mapping

import numpy as np

from feedline.errors import ConfigError
from feedline.metrics import Decoder, Task
from feedline.models._trend import Trend, of_type

Batch = Mapping[str, np.ndarray]

_MOST_COLUMNS = 1000
_NEVER = 16.0
"""How far the logit of a class that no training row has lies below the largest."""
_GRID = np.float32(2**22)


def on_grid(values: np.ndarray) -> np.ndarray:
    """Rounded so that their float64 sum is exact, and so the same however the rows are divided among workers."""
    return np.rint(values * _GRID) / _GRID


class _Head:
    """One output's columns. Numbers are learned in standard units, whatever their normalisation."""

    def __init__(self, task: Task, start: int) -> None:
        feature, self.task, self.name = task.feature, task, task.feature.name
        self.skipped = getattr(task, "first_answer", 0)
        self.width = math.prod(task.shape) - self.skipped
        self.columns = slice(start, start + self.width)
        self.center = np.float32(feature.metadata.get("encoded_mean", 0))
        self.scale = np.float32(feature.metadata.get("encoded_std") or 1)
        if len(task.shape) > 1 or self.width > _MOST_COLUMNS:
            raise ConfigError(
                f"The model type gbm grows trees for each value of an output, and the {feature.type} {self.name!r} "
                f"has {'a sequence of them' if len(task.shape) > 1 else f'more than {_MOST_COLUMNS:,}'}. "
                "Use the model type network."
            )

    def wanted(self, batch: Batch) -> np.ndarray:
        given = batch[self.name]
        if self.task.criterion == "softmax":
            return given[:, None] == np.arange(self.skipped, self.skipped + self.width)
        return (given.reshape(len(given), self.width) - self.center) / self.scale

    def weights(self, batch: Batch) -> np.ndarray | None:
        weights = self.task.loss_weights(batch)
        return None if weights is None else weights[:, None].astype(np.float32)

    def expected(self, scores: np.ndarray) -> np.ndarray:
        if self.task.criterion == "squared":
            return scores
        if self.task.criterion == "softmax":
            powers = np.exp(scores - scores.max(axis=1, keepdims=True))
            return powers / powers.sum(axis=1, keepdims=True)
        return 1 / (1 + np.exp(-scores.clip(-50, 50)))

    def scores_for(self, means: np.ndarray) -> np.ndarray:
        """The inverse of `expected`."""
        if self.task.criterion == "squared":
            return means
        shares = means.clip(1e-6, 1 - 1e-6)
        return np.log(shares if self.task.criterion == "softmax" else shares / (1 - shares))

    def output(self, scores: np.ndarray) -> np.ndarray:
        if self.skipped:
            return np.concatenate([scores.max(axis=1, keepdims=True) - _NEVER, scores], axis=1)
        return (scores * self.scale + self.center).reshape(len(scores), *self.task.shape)


class Targets:
    """All the outputs, side by side. Every array here has a row for each row, and `width` columns."""

    def __init__(self, decoder: Decoder) -> None:
        self._heads: list[_Head] = []
        self.width = 0
        for task in decoder.tasks.values():
            self._heads.append(_Head(task, self.width))
            self.width += self._heads[-1].width
        self._numbers = [head.columns.start for head in self._heads if of_type([head.task.feature], "number")]

    def leading_columns(self, most: int) -> list[int]:
        """About `most` columns, and at least one of each output. Classes come commonest first."""
        each = max(1, most // len(self._heads))
        return [column for head in self._heads for column in range(self.width)[head.columns][:each]]

    def wanted(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The true values, and their weights."""
        values = np.concatenate([head.wanted(batch) for head in self._heads], axis=1, dtype=np.float32)
        weights = np.ones_like(values)
        for head in self._heads:
            if (given := head.weights(batch)) is not None:
                weights[:, head.columns] = given
        return values, weights

    def scores_for(self, means: np.ndarray) -> np.ndarray:
        """The one row of scores that predicts these means."""
        return np.concatenate([head.scores_for(means[head.columns]) for head in self._heads], dtype=np.float32)

    def drift(self, trend: Trend | None, batch: Batch) -> np.ndarray:
        """The scores that the trend gives, and that the trees add to."""
        scores = np.zeros((len(next(iter(batch.values()))), self.width), np.float32)
        if trend:
            scores[:, self._numbers] = trend.at(batch[trend.date])
        return scores

    def gradients(
        self, scores: np.ndarray, batch: Batch, counted: np.ndarray, noise: np.ndarray, into: np.ndarray
    ) -> None:
        """Write the loss's first derivative times `noise`, and its second, for the rows that are `counted`."""
        for head in self._heads:
            expected, weights = head.expected(scores[:, head.columns]), head.weights(batch)
            weights = counted if weights is None else counted * weights
            curvature = np.float32(1) if head.task.criterion == "squared" else expected * (1 - expected)
            into[0][:, head.columns] = on_grid((expected - head.wanted(batch)) * noise * weights)
            into[1][:, head.columns] = on_grid(curvature * weights)

    def loss_sums(self, scores: np.ndarray, batch: Batch) -> np.ndarray:
        """For each output, the weighted sum of the rows' losses; and then for each, the sum of the weights."""
        sums = []
        for head in self._heads:
            losses = head.task.losses(head.output(scores[:, head.columns]), batch[head.name])
            weights = np.ones(len(losses)) if (given := head.task.loss_weights(batch)) is None else given
            sums.append(((losses * weights).sum(), weights.sum()))
        return np.transpose(sums)

    def outputs(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """As `Model.score` gives them."""
        return {head.name: head.output(scores[:, head.columns]) for head in self._heads}
