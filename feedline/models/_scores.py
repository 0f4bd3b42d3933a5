"""Metrics over a data set that is seen in batches, by any number of workers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from feedline._support.messages import unknown
from feedline._support.torch import Tensor, torch
from feedline.errors import ConfigError
from feedline.metrics import Mean
from feedline.models._objective import Objective
from feedline.models._tasks import Tally

Metric = Callable[[Tensor, Tensor], Any]


class Scores:
    """Each output's loss and metrics so far.

    `metrics` adds the user's own, as a list or a dict by name. Each is a callable of (output, target) that gives a
    batch's mean. One that is no mean has a `new_tally()` method instead, for an object with `add(output, target)`,
    `merge(other)` and `result()`.

    A pickled copy leaves the user's callables behind: it can be merged and read, but takes no more batches.
    """

    def __init__(
        self, objective: Objective, metrics: Iterable[Metric | str] | Mapping[str, Metric] | None = None
    ) -> None:
        self._objective = objective
        self._tasks = objective.tasks
        self._tallies = {name: task.new_tally() for name, task in self._tasks.items()}
        built_in = {metric for name, task in self._tasks.items() for metric in task.metrics(self._tallies[name])}
        self._metrics = _by_name(metrics, sorted({"loss", *built_in}))
        self._extras: dict[str, Tally] = {
            name: {"loss": Mean()} | {key: getattr(each, "new_tally", Mean)() for key, each in self._metrics.items()}
            for name in self._tasks
        }

    def __getstate__(self) -> dict[str, Any]:
        return {"_tasks": self._tasks, "_tallies": self._tallies, "_extras": self._extras}

    @torch.no_grad()
    def add(self, model_output: Any, batch: Mapping[str, Any]) -> None:
        for name, output in self._objective.outputs(model_output).items():
            target = self._objective.target(name, output, batch)
            if not len(target):
                continue
            self._tasks[name].count(self._tallies[name], self._objective.readable(name, output), target.cpu())
            extras = self._extras[name]
            loss = float(self._objective.loss_of(name, output, target))
            extras["loss"].add_mean(loss, self._objective._weight_of(name, batch))
            for key, metric in self._metrics.items():
                if hasattr(metric, "new_tally"):
                    extras[key].add(output, target)
                else:
                    extras[key].add_mean(float(metric(output, target)), len(target))

    @staticmethod
    def merge(shards: Iterable[Scores]) -> Scores:
        """The scores of all the shards' rows together."""
        first, *others = shards
        merged = copy.copy(first)
        merged._tallies, merged._extras = copy.deepcopy((first._tallies, first._extras))
        for other in others:
            for ours, theirs in ((merged._tallies, other._tallies), (merged._extras, other._extras)):
                for name, tally in ours.items():
                    for key, accumulator in tally.items():
                        accumulator.merge(theirs[name][key])
        return merged

    def result(self) -> dict[str, dict[str, float | None]]:
        """`{output: {metric: value}}`, with None where a metric is undefined."""
        results = {}
        for name, task in self._tasks.items():
            extras = {key: accumulator.result() for key, accumulator in self._extras[name].items()}
            results[name] = {"loss": extras["loss"]} | task.metrics(self._tallies[name]) | extras
        return results

    def details(self) -> dict[str, dict[str, Any]]:
        """Figures for a report, as plain data by output.

        Classes have `confusion` (`labels`, and `counts[actual][predicted]`). Binary outputs also have `roc`
        (`false_positive_rate`, `true_positive_rate`; None with one class). Numbers have `residuals`, actual less
        predicted (`counts`, and one more of `edges`; the end bars include the tails).
        """
        return {name: task.details(self._tallies[name]) for name, task in self._tasks.items()}


def _by_name(metrics: Iterable[Metric | str] | Mapping[str, Metric] | None, built_in: list[str]) -> dict[str, Metric]:
    if isinstance(metrics, Mapping):
        return dict(metrics)
    named = {}
    for metric in [metrics] if callable(metrics) or isinstance(metrics, str) else metrics or ():
        if not isinstance(metric, str):
            name = getattr(metric, "__name__", type(metric).__name__)
            if name in named:
                raise ConfigError(f"Two metrics are called {name!r}. Pass them as a dict by name.")
            named[name] = metric() if isinstance(metric, type) else metric
        elif metric not in built_in:
            raise ConfigError(unknown("metric", metric, built_in))
    return named


def baseline_scores(dataset: Any) -> dict[str, dict[str, float | None]]:
    """A prepared data set's metrics for always predicting the training rows' mean, or their commonest class."""
    objective = Objective(dataset.preprocessor.outputs)
    naive = {name: task.naive_output() for name, task in objective.tasks.items()}
    scores = Scores(objective)
    rows = max(1, min(65_536, (1 << 22) // max(output.numel() for output in naive.values())))
    for batch in dataset.scan(rows):
        targets = {name: torch.tensor(batch[name]) for name in naive}
        scores.add({name: output.expand(len(targets[name]), *output.shape) for name, output in naive.items()}, targets)
    return scores.result()
