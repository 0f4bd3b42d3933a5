"""How much a metric would vary on other rows of the same kind: a jackknife over random groups of rows.

A row's group follows from its position in the source. So the result is the same for any sharding, any mergeable metric
will do, and two models that are scored on the same rows can be compared group by group, which cancels the noise that
they share.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash
from feedline.metrics._accumulators import Accumulator, RocAuc, Weights
from feedline.metrics._metric import Metric, widened
from feedline.metrics._metric_set import view_of
from feedline.metrics._tasks import Task

_GROUPS = 32
_GROUP_KEY = derive_key("jackknife")
_WAITING_VALUES = 1 << 17
_SCORES_IN_GROUP = 1024
"""Ranks this coarse show the spread, and keep the merging quick."""


@dataclass(frozen=True)
class Estimate:
    """A metric's `value`, and its values with each group left out in turn. NaN stands for undefined."""

    value: float
    left_out: np.ndarray

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.left_out - other.left_out)

    @property
    def margin(self) -> float | None:
        """Half the width of the 95% confidence interval, or None if the rows are too few to tell."""
        freedom = len(self.left_out) - 1
        if freedom < 4 or not np.isfinite(self.left_out).all():
            return None
        shifted = self.left_out - self.left_out[0]  # So that equal values deviate by exactly nothing.
        error = math.hypot(*(shifted - shifted.mean())) * math.sqrt(freedom / (freedom + 1))
        return error * (1.96 + 2.37 / freedom + 3.5 / freedom**2)  # Student's t, within 0.005

    def sign(self) -> int | None:
        """1 or -1 for a value that is beyond noise, 0 for one within it, and None if the rows are too few to tell."""
        if (margin := self.margin) is None:
            return None
        return int(math.copysign(1, self.value)) if abs(self.value) > margin else 0


class Jackknife:
    """One metric, tallied apart for each group."""

    def __init__(self, metric: Metric, task: Task) -> None:
        self._metric, self._task = metric, task
        self._groups: dict[int, Accumulator] = {}
        self._waiting: list[list[np.ndarray]] = []
        self._waiting_values = 0

    def add(self, output: np.ndarray, target: np.ndarray, weights: Weights, row_ids: np.ndarray) -> None:
        """One row of `output` may stand for all of them."""
        predicted, actual = map(widened, self._task.view(view_of(self._metric), output, target))
        summands = self._metric.summands(np.broadcast_to(predicted, (len(actual), *predicted.shape[1:])), actual)
        self._waiting.append([row_ids, np.ones(len(actual)) if weights is None else weights, *summands])
        self._waiting_values += summands[0].size
        if self._waiting_values > _WAITING_VALUES:  # Small batches, cut into groups, would be slow.
            self._settle()

    def merge(self, other: Jackknife) -> None:
        self._waiting += other._waiting
        self._settle()
        for group, accumulator in other._groups.items():
            self._group(group).merge(accumulator)

    def estimate(self, value: float | None = None) -> Estimate:
        """`value` is the metric on all the rows, where that is known more finely than the groups know it."""
        self._settle()
        whole, *left_out = (self._without(group) for group in (None, *sorted(self._groups)))
        return Estimate(whole if value is None else value, np.array(left_out))

    def _settle(self) -> None:
        if self._waiting:
            row_ids, weights, *summands = map(np.concatenate, zip(*self._waiting, strict=True))
            self._waiting, self._waiting_values = [], 0
            groups = (keyed_hash(row_ids, _GROUP_KEY) % np.uint64(_GROUPS)).astype(np.uint8)
            members = np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum())
            for group, rows in enumerate(members):
                if len(rows):
                    self._group(group).add(*(each[rows] for each in summands), weights=weights[rows])

    def _group(self, group: int) -> Accumulator:
        if group not in self._groups:
            self._groups[group] = self._new_accumulator()
        return self._groups[group]

    def _new_accumulator(self) -> Accumulator:
        accumulator = self._metric.new_accumulator(self._task)
        return type(accumulator)(_SCORES_IN_GROUP) if isinstance(accumulator, RocAuc) else accumulator

    def _without(self, left_out: int | None) -> float:
        rest = self._new_accumulator()
        for group in sorted(self._groups.keys() - {left_out}):
            rest.merge(self._groups[group])
        return math.nan if (result := rest.result()) is None else result


class Headline:
    """One metric of one output, for the model and for the baseline."""

    def __init__(self, task: Task, name: str) -> None:
        self.task, self.name, self.rows = task, name, 0
        self._naive = np.asarray(task.naive_output(), np.float32)[None]
        # With few positives, average precision is too noisy to show that a good model is good. ROC AUC can.
        self._deciding = "roc_auc" if name == "average_precision" else name
        self._model, self._baseline = (
            {each: Jackknife(task.metrics()[each], reader) for each in (name, self._deciding)}
            for reader in (task, task.without_threshold())
        )

    def add(self, output: np.ndarray, target: np.ndarray, weights: Weights, row_ids: np.ndarray) -> None:
        self.rows += len(target)
        for name, jackknife in self._model.items():
            jackknife.add(output, target, weights, row_ids)
            self._baseline[name].add(self._naive, target, weights, row_ids)

    def merged(self, others: list[Headline]) -> Headline:
        merged = copy.deepcopy(self, {id(each): each for each in (self.task, self.task.feature)})
        for other in others:
            merged.rows += other.rows
            for name, jackknife in merged._model.items():
                jackknife.merge(other._model[name])
                merged._baseline[name].merge(other._baseline[name])
        return merged

    def estimate(self, value: float | None) -> Estimate:
        return self._model[self.name].estimate(value)

    def result(self, value: float | None) -> dict[str, Any]:
        """`beats_baseline` is true only if the gap is beyond noise, and None if the rows are too few to tell."""
        models = {name: each.estimate(value if name == self.name else None) for name, each in self._model.items()}
        baselines = {name: each.estimate() for name, each in self._baseline.items()}
        model, baseline = models[self.name], baselines[self.name]
        sign = (models[self._deciding] - baselines[self._deciding]).sign()
        better = 1 if self.task.metrics()[self._deciding].higher_is_better else -1
        return {
            "metric": self.name,
            "value": value,
            "margin": model.margin,
            "baseline": None if math.isnan(baseline.value) else baseline.value,
            "beats_baseline": None if sign is None else sign == better,
            "rows": self.rows,
        }
