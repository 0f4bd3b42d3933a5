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


class Scores:
    """Each output's loss and metrics so far.

    A pickled copy leaves the loss behind: it can be merged and read, but takes no more batches.

    Args:
        objective: What reads the model's output: an `Objective`, or for plain arrays a `Decoder`.
        metrics: More metrics than the built-in ones, as a list or a dict by name. By default, none. Each is

            - one of `feedline.train.metrics`, which scores what prediction gives, or your own subclass of `Metric`;
            - a function of (output, target) as the loss gets them, which is called on all the rows at once. They may
              take 256 MiB, or any amount if the function is a mean over rows;
            - or an object whose `new_tally()` has `add(output, target)`, `merge(other)` and `result()`.
    """

    def __init__(self, objective: Decoder, metrics: Any = None) -> None:
        self._decoder, tasks = objective, objective.tasks
        named = named_metrics(metrics, {"loss", *(name for task in tasks.values() for name in task.built_in())})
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
        self._sets = {name: MetricSet(task, named) for name, task in tasks.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {"_sets": self._sets}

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

    @staticmethod
    def merge(shards: Iterable[Scores]) -> Scores:
        """The scores of all the shards' rows together. The shards stay as they are."""
        shards = list(shards)
        merged = copy.copy(shards[0])
        merged._sets = {name: MetricSet.merge(shard._sets[name] for shard in shards) for name in merged._sets}
        return merged

    def result(self) -> dict[str, dict[str, float | None]]:
        """`{output: {metric: value}}`, with None where a metric is undefined."""
        return {name: each.result() for name, each in self._sets.items()}

    def details(self) -> dict[str, dict[str, Any]]:
        """Figures for a report, as plain data by output.

        Classes have `confusion` (`labels`, and `counts[actual][predicted]`). Binary outputs also have `roc`
        (`false_positive_rate`, `true_positive_rate`; None with one class). Numbers have `residuals`, actual less
        predicted (`counts`, and one more of `edges`; the end bars include the tails).
        """
        return {name: each.details() for name, each in self._sets.items()}


def baseline_scores(dataset: Any) -> dict[str, dict[str, float | None]]:
    """The metrics of always predicting the training rows' mean, or their commonest class.

    Args:
        dataset: The prepared rows to score, such as `data.test`.
    """
    decoder = Decoder(dataset.preprocessor.outputs)
    naive = {name: np.asarray(task.naive_output(), np.float32) for name, task in decoder.tasks.items()}
    scores = Scores(decoder)
    rows = max(1, min(65_536, (1 << 22) // max(output.size for output in naive.values())))
    for batch in dataset.scan(rows):
        outputs = {name: np.broadcast_to(each, (len(batch[name]), *each.shape)) for name, each in naive.items()}
        scores.add(outputs, batch)
    return scores.result()
