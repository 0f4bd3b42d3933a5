"""Every output's metrics over a data set, and those of knowing nothing."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedline._support.messages import listed
from feedline.errors import ConfigError
from feedline.metrics._decoder import Decoder
from feedline.metrics._metric_set import MetricSet, named_metrics, takes_weights, view_of
from feedline.metrics._readers import as_array
from feedline.metrics._tasks import BinaryTask
from feedline.metrics._uncertainty import Estimate, Headline
from feedline.preprocessing import ROW

Detail = bool | Mapping[str, str]


class Scores:
    """Each output's loss and metrics so far.

    A pickled copy leaves the loss behind: it can be merged and read, but takes no more batches.

    Args:
        objective: What reads the model's output: an `Objective`, or for plain arrays a `Decoder`.
        metrics: More metrics than the built-in ones, as a list or a dict by name. By default, none. Each is

            - the name of a detailed metric, such as `average_precision`;
            - one of `feedline.train.metrics`, which scores what prediction gives, or your own subclass of `Metric`;
            - a function of (output, target) as the loss gets them, which is called on all the rows at once. They may
              take 256 MiB, or any amount if the function is a mean over rows;
            - or an object whose `new_tally()` has `add(output, target)`, `merge(other)` and `result()`.
        detail: Whether to keep the detailed metrics too, and a headline metric with its uncertainty. A dict of metrics'
            names by output also chooses the headlines. The batches must then have `__row__`.
    """

    def __init__(self, objective: Decoder, metrics: Any = None, *, detail: Detail = False) -> None:
        self._decoder, tasks = objective, objective.tasks
        named = named_metrics(metrics, {"loss", *(name for task in tasks.values() for name in task.metrics())})
        for name, metric in named.items():
            if not any(task.offers(view_of(metric)) for task in tasks.values()):
                outputs = listed(f"{output} ({task.feature.type})" for output, task in tasks.items())
                raise ConfigError(f"The metric {name!r} suits none of the outputs: {outputs}.")
        if weighted := [name for name, task in tasks.items() if task.feature.output_options.weight_column]:
            for name, metric in named.items():
                if not takes_weights(metric):
                    raise ConfigError(
                        f"The rows of {weighted[0]!r} have weights, so the metric {name!r} must take `sample_weight`, "
                        "or subclass feedline.train.metrics.Metric."
                    )
        self._sets = {name: MetricSet(task, named, detail=bool(detail)) for name, task in tasks.items()}
        chosen = detail if isinstance(detail, Mapping) else {}
        self._headlines = {
            name: Headline(task, chosen.get(name) or task.headline()) for name, task in tasks.items() if detail
        }

    def __getstate__(self) -> dict[str, Any]:
        return {"_sets": self._sets, "_headlines": self._headlines}

    def add(self, model_output: Any, batch: Mapping[str, Any]) -> None:
        """Count a batch.

        Args:
            model_output: What the model returned for it.
            batch: Its tensors by name, as a data set delivers them.
        """
        decoder = self._decoder
        for name, output in decoder.outputs(model_output).items():
            target = decoder.target(name, output, batch)
            if rows := len(target):
                self._sets[name].add_loss(*decoder.mean_loss(name, output, target, batch))
                raw, weights = (decoder.raw(name, output), as_array(target)), decoder.tasks[name].row_weights(batch)
                self._sets[name].add(output, target, rows=rows, weights=weights, raw=raw)
                if self._headlines:
                    self._headlines[name].add(*raw, weights, as_array(batch[ROW]))

    @staticmethod
    def merge(shards: Iterable[Scores]) -> Scores:
        """The scores of all the shards' rows together.

        Args:
            shards: The scores of each share of the rows. They stay as they are.
        """
        first, *others = shards = list(shards)
        merged = copy.copy(first)
        merged._sets = {name: MetricSet.merge(shard._sets[name] for shard in shards) for name in first._sets}
        merged._headlines = {
            name: headline.merged([shard._headlines[name] for shard in others])
            for name, headline in first._headlines.items()
        }
        return merged

    def result(self, *, detail: bool = False) -> dict[str, dict[str, float | None]]:
        """`{output: {metric: value}}`, with None where a metric is undefined.

        Args:
            detail: Whether to add the detailed metrics, if they were kept.
        """
        return {name: each.result(detail=detail) for name, each in self._sets.items()}

    def details(self) -> dict[str, dict[str, Any]]:
        """Figures for a report, as plain data by output.

        Classes have `confusion` (`labels`, and `counts[actual][predicted]`). Binary outputs also have `roc`
        (`false_positive_rate`, `true_positive_rate`; None with one class). Numbers have `residuals`, actual less
        predicted (`counts`, and one more of `edges`; the end bars include the tails).

        With `detail`, every output has all its `metrics` and a `headline`, and classes have `calibration`. Binary
        outputs then have `precision_recall` and their `threshold`, and categories `per_class`.
        """
        details = {name: each.figures() for name, each in self._sets.items()}
        for name, headline in self._headlines.items():
            metrics = self._sets[name].result(detail=True)
            details[name] |= {"metrics": metrics, "headline": headline.result(self._value(name))}
            if isinstance(task := headline.task, BinaryTask):
                details[name]["threshold"] = 0.5 if task.threshold is None else task.threshold
        return details

    def concerns(self) -> list[str]:
        """What makes these scores less than exact."""
        return [
            f"The target {name!r} has values so far from its training rows' that float32 cannot hold the distance, so "
            "its errors are larger than is reported. If they stand for missing values, list them in `source.na_values`."
            for name, each in self._sets.items()
            if each.figure("out_of_range")
        ]

    def estimates(self) -> dict[str, Estimate]:
        """With `detail`, each output's headline metric. Subtract those of two models that saw the same rows."""
        return {name: headline.estimate(self._value(name)) for name, headline in self._headlines.items()}

    def _value(self, output: str) -> float | None:
        return self._sets[output].result(detail=True)[self._headlines[output].name]


def baseline_scores(dataset: Any, *, detail: bool = False) -> dict[str, dict[str, float | None]]:
    """The metrics of always predicting the training rows' mean, or their commonest class.

    Args:
        dataset: The prepared rows to score, such as `data.test`.
        detail: Whether to add the detailed metrics, such as `average_precision`.
    """
    decoder = Decoder(dataset.preprocessor.outputs)
    decoder.tasks = {name: task.without_threshold() for name, task in decoder.tasks.items()}
    naive = {name: np.asarray(task.naive_output(), np.float32) for name, task in decoder.tasks.items()}
    scores = Scores(decoder, [name for task in decoder.tasks.values() for name in task.detailed() if detail])
    rows = max(1, min(65_536, (1 << 22) // max(output.size for output in naive.values())))
    for batch in dataset.scan(rows):
        outputs = {name: np.broadcast_to(each, (len(batch[name]), *each.shape)) for name, each in naive.items()}
        scores.add(outputs, batch)
    return scores.result()
