"""One output's loss and metrics, over rows that come in batches to any number of workers."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from feedline._support.messages import unknown
from feedline.errors import ConfigError
from feedline.metrics._accumulators import Mean, RocAuc, Weights
from feedline.metrics._all_rows import AllRows, Kept, sample_weight
from feedline.metrics._catalog import AUC, AUROC, AveragePrecision, OneVsRestAUC
from feedline.metrics._metric import Metric, Tally, widened
from feedline.metrics._readers import Pair, Reader, View, as_array, is_tensor

_CURVES = {"roc_auc": "roc", "average_precision": "precision_recall"}
"""The metrics that are areas, and their curves."""


class MetricSet:
    """The loss, the reader's built-in metrics and the user's own, so far.

    Args:
        reader: What the model's output means.
        metrics: The user's own, by name, as `named_metrics` gives them.
        detail: Whether to keep the reader's detailed metrics and figures too.
    """

    def __init__(self, reader: Reader, metrics: Mapping[str, Any] | None = None, *, detail: bool = False) -> None:
        self._reader, self._loss = reader, Mean()
        offered, reported = reader.metrics(), reader.built_in()
        for name, metric in (metrics or {}).items():
            if not isinstance(metric, str) or metric in offered:
                reported[name] = offered[metric] if isinstance(metric, str) else metric
        detailed = {name: each for name, each in reader.detailed().items() if detail and name not in reported}
        self._reported, self._detailed, self._figures = (
            {name: _new_tally(name, metric, reader) for name, metric in each.items()}
            for each in (reported, detailed, reader.figures(detail=detail))
        )

    def add(self, output: Any, target: Any, *, rows: int, weights: Weights = None, raw: Pair | None = None) -> None:
        """Count a batch.

        Args:
            output: What the model returned, as the loss got it: arrays or tensors.
            target: The truth, as the loss got it.
            rows: How many rows the batch has.
            weights: What each row counts for. By default, one.
            raw: What the reader is to read, where that is not just the output and the target as arrays.
        """
        if rows:
            batch = _Batch(output, target, rows, weights, raw)
            for tally in self._tallies():
                tally.add(batch)

    def add_loss(self, mean: float, weight: float) -> None:
        """Count a batch's loss: its `mean`, and what that is a mean over, which is usually the rows."""
        self._loss.add_mean(mean, weight)

    @classmethod
    def merge(cls, shards: Iterable[Self]) -> Self:
        """The metrics of all the shards' rows together. The shards stay as they are."""
        first, *others = shards
        merged = copy.deepcopy(first, {id(first._reader): first._reader})
        for other in others:
            merged._loss.merge(other._loss)
            for ours, theirs in zip(merged._tallies(), other._tallies(), strict=True):
                ours.merge(theirs)
        return merged

    def result(self, *, detail: bool = False) -> dict[str, float | None]:
        """`loss` and each metric by name, with None where one is undefined."""
        tallies = self._reported | (self._detailed if detail else {})
        return {"loss": self._loss.result()} | {name: tally.result() for name, tally in tallies.items()}

    def figure(self, name: str) -> Any:
        return self._figures[name].result() if name in self._figures else None

    def figures(self) -> dict[str, Any]:
        """The data of each chart or table, by name."""
        figures = {name: tally.result() for name, tally in self._figures.items()}
        for name, tally in (self._reported | self._detailed).items():
            if name in _CURVES and isinstance(counts := getattr(tally, "accumulator", None), RocAuc):
                figures[_CURVES[name]] = counts.curve()
        return {name: data for name, data in figures.items() if data is not None or name in _CURVES.values()}

    def _tallies(self) -> list[Any]:
        return [*self._reported.values(), *self._detailed.values(), *self._figures.values()]


def named_metrics(metrics: Any, known: Collection[str] = ()) -> dict[str, Any]:
    """A user's `metrics` by name, checked.

    Args:
        metrics: One metric, a list of them or a dict by name. A class stands for its instance.
        known: The names that may stand for a metric. They are left as they are.
    """
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        pairs = [(_name_of(each), each) for each in _as_list(metrics)]
    named: dict[str, Any] = {}
    for name, metric in pairs:
        if isinstance(metric, str) and known:
            if metric not in known:
                raise ConfigError(unknown("metric", metric, sorted(known)))
            named.setdefault(name, metric)
        elif not (callable(metric) or hasattr(metric, "new_tally")):
            raise ConfigError(
                f"A metric is one of feedline.train.metrics, such as Accuracy(), or a function of the output and the "
                f"target, not {metric!r}."
            )
        elif name in named:
            raise ConfigError(f"Two metrics are called {name!r}. Pass them as a dict by name.")
        else:
            named[name] = metric() if isinstance(metric, type) else metric
    return named


def including(metrics: Any, name: str | None) -> Any:
    """A user's `metrics`, and the one that is called `name` if it is none of theirs."""
    if isinstance(metrics, Mapping):
        return metrics if name is None else {name: name, **metrics}
    given = _as_list(metrics)
    return metrics if name is None or name in map(_name_of, given) else [*given, name]


def _as_list(metrics: Any) -> list[Any]:
    several = isinstance(metrics, Iterable) and not (isinstance(metrics, str) or callable(metrics))
    return list(metrics) if several else [] if metrics is None else [metrics]


def _name_of(metric: Any) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def view_of(metric: Any) -> View:
    probabilities = getattr(metric, "reads_probabilities", False)
    return (isinstance(metric, Metric) and metric.reads) or ("probabilities" if probabilities else "outputs")


def is_native(metric: Any) -> bool:
    """Whether it is a `Metric` that leaves its tally to us, and so takes weights."""
    return isinstance(metric, Metric) and type(metric).new_tally is Metric.new_tally


def takes_weights(metric: Any) -> bool:
    if isinstance(metric, str) or is_native(metric):
        return True
    call = metric.new_tally().add if hasattr(metric, "new_tally") else getattr(metric, "forward", metric)
    parameters = inspect.signature(call).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)


class _Batch:
    """Each view of it is made once, however many metrics read it."""

    def __init__(self, output: Any, target: Any, rows: int, weights: Weights, raw: Pair | None) -> None:
        self.output, self.target, self.rows, self.weights, self._raw = output, target, rows, weights, raw
        self._views: dict[tuple[Reader, View], Pair] = {}

    @cached_property
    def arrays(self) -> Pair:
        return as_array(self.output), as_array(self.target)

    @cached_property
    def kept(self) -> Kept:
        return Kept.of(self.output, self.target, self.weights, self.rows)

    def view(self, reader: Reader, view: View) -> Pair:
        if (reader, view) not in self._views:
            output, target = self.arrays if view == "outputs" else reader.view(view, *(self._raw or self.arrays))
            self._views[reader, view] = widened(output), widened(target)
        return self._views[reader, view]


def _new_tally(name: str, metric: Any, reader: Reader) -> Any:
    if not hasattr(metric, "new_tally"):
        return _OfFunction(name, metric)
    if reader.multiclass and type(metric) in (AUC, AUROC):
        metric = OneVsRestAUC()
    kind, view = _OfMetric if is_native(metric) else _OfUsersTally, view_of(metric)
    if not reader.offers(view) or (reader.multiclass and isinstance(metric, AveragePrecision)):
        return _Undefined()
    if not reader.certain and view in ("probabilities", "classes"):
        return _ProbabilitiesOrLogits(kind(metric, Reader()), kind(metric, reader))
    return kind(metric, reader)


class _OfMetric:
    def __init__(self, metric: Metric, reader: Reader) -> None:
        self._tally, self._reader, self._view = Tally(metric, reader), reader, view_of(metric)
        self.accumulator = self._tally.accumulator

    def add(self, batch: _Batch) -> None:
        self._tally.add_arrays(*batch.view(self._reader, self._view), batch.weights)

    def merge(self, other: _OfMetric) -> None:
        self._tally.merge(other._tally)

    def result(self) -> float | None:
        return self._tally.result()


class _OfUsersTally:
    """It gets tensors if the model gave tensors."""

    def __init__(self, metric: Any, reader: Reader) -> None:
        self._tally, self._reader = metric.new_tally(), reader
        self._reads_probabilities = getattr(metric, "reads_probabilities", False)

    def add(self, batch: _Batch) -> None:
        output = batch.output
        if self._reads_probabilities:
            probabilities, _ = batch.view(self._reader, "probabilities")
            output = output.double().new_tensor(probabilities) if is_tensor(output) else probabilities
        self._tally.add(output, batch.target, **sample_weight(batch.weights, output))

    def merge(self, other: _OfUsersTally) -> None:
        self._tally.merge(other._tally)

    def result(self) -> Any:
        return self._tally.result()


class _OfFunction:
    def __init__(self, name: str, function: Any) -> None:
        self._rows = AllRows(name, function)

    def add(self, batch: _Batch) -> None:
        self._rows.add(batch.kept)

    def merge(self, other: _OfFunction) -> None:
        self._rows.merge(other._rows)

    def result(self) -> float | None:
        return self._rows.result()


class _ProbabilitiesOrLogits:
    """Counts both ways until an output outside 0 to 1 settles it, so that no batch or shard decides on its own."""

    def __init__(self, of_probabilities: Any, of_logits: Any) -> None:
        self._of_probabilities, self._of_logits = of_probabilities, of_logits

    def add(self, batch: _Batch) -> None:
        self._of_logits.add(batch)
        if self._of_probabilities is not None:
            output = batch.arrays[0]
            if output.dtype.kind == "f" and np.any((output < 0) | (output > 1)):
                self._of_probabilities = None
            else:
                self._of_probabilities.add(batch)

    def merge(self, other: _ProbabilitiesOrLogits) -> None:
        self._of_logits.merge(other._of_logits)
        if other._of_probabilities is None:
            self._of_probabilities = None
        elif self._of_probabilities is not None:
            self._of_probabilities.merge(other._of_probabilities)

    def result(self) -> Any:
        return (self._of_logits if self._of_probabilities is None else self._of_probabilities).result()


class _Undefined:
    """A metric that is meant for another of the model's outputs."""

    def add(self, batch: _Batch) -> None:
        pass

    def merge(self, other: _Undefined) -> None:
        pass

    def result(self) -> None:
        return None
