"""Where the model errs most: for each input, the values whose test rows have the largest errors."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.cli._report._figures import Column, Slice, Slices
from feedline.cli._report._words import short
from feedline.loader import Dataset
from feedline.metrics import Task
from feedline.models import Model
from feedline.preprocessing import Feature

_BATCH_ROWS = 1024
_MOST_BATCHES = 20
_MOST_INPUTS = 100
_SHOWN = 8
_FEWEST_ROWS = 20
_QUANTILES = (0.2, 0.4, 0.6, 0.8)
_DEVIATIONS = 3.5
"""High, since the worst of many slices is picked."""


def worst_slices(model: Model, dataset: Dataset, columns: Mapping[str, Column]) -> dict[str, Slices]:
    """By output, from a random sample of the rows."""
    decoder, inputs = model.decoder(), model.preprocessor.inputs
    tasks = {name: task for name, task in decoder.tasks.items() if task.classes() or task.feature.type == "number"}
    sliced = [each for each in inputs if each.type in ("binary", "category", "number", "date")]
    sliced.sort(key=lambda each: -max(columns.get(each.name, Column()).explains.values(), default=0))
    del sliced[_MOST_INPUTS:]
    if not (tasks and sliced and len(dataset) >= 2 * _FEWEST_ROWS):
        return {}
    tensors, errors = [], []
    with contextlib.closing(dataset.batches(_BATCH_ROWS)) as batches:
        for batch in itertools.islice(batches, 1 if any(each.lazy for each in inputs) else _MOST_BATCHES):
            outputs = decoder.outputs(model.score(model.inputs_of(batch)))
            tensors.append({each.name: batch[each.name].copy() for each in sliced})
            errors.append(
                {name: _errors(task, decoder.raw(name, outputs[name]), batch) for name, task in tasks.items()}
            )
    groups = {each.name: _groups(each, np.concatenate([batch[each.name] for batch in tensors])) for each in sliced}
    found = {name: _worst(groups, *np.concatenate([batch[name] for batch in errors], axis=1)) for name in tasks}
    return {name: slices for name, slices in found.items() if slices}


def _errors(task: Task, output: np.ndarray, batch: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each row's error, and its weight."""
    predicted, actual = task.view("classes" if task.classes() else "values", output, batch[task.feature.name])
    errors, weights = predicted != actual if task.classes() else np.abs(predicted - actual), task.row_weights(batch)
    return np.stack([errors, np.ones(len(errors)) if weights is None else weights])


def _groups(feature: Feature, tensor: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's group, and the groups' names."""
    kind: Any = feature
    if feature.type == "binary":
        return (2 * tensor).astype(np.intp), _truths(feature)
    if feature.type == "category":
        names = feature.metadata.get("idx2str")
        return (tensor, ["unknown or missing", *names[1:]]) if names else (np.zeros(len(tensor), np.intp), ["any"])
    values = kind.days(tensor) if feature.type == "date" else feature.decode(kind.with_nan(tensor)).to_numpy()
    present = values[~np.isnan(values)]
    # Each edge is a value that occurs, and ends its group, so that a column of few values has a group for each.
    edges = np.unique(np.quantile(present, _QUANTILES, method="inverted_cdf")) if len(present) else present
    groups = np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values))
    return groups, [*_ranges(feature, values, groups, len(edges) + 1), "missing"]


def _truths(feature: Feature) -> list[str]:
    false, true = feature.metadata["bool2str"]
    return [false, "missing", true]


def _ranges(feature: Feature, values: np.ndarray, groups: np.ndarray, count: int) -> Iterator[str]:
    def text(value: float) -> str:
        if feature.type == "date":
            return str(np.datetime64(math.floor(value), "D"))
        # Normalising in float32 has blurred the last digits, and turned a zero into nearly nothing.
        rounded = short(value if abs(value) > 1e-6 * abs(feature.metadata["mean"]) else 0)
        return rounded.replace(",", "") if abs(value) < 10_000 else rounded  # It may be a year.

    for group in range(count):
        own = values[groups == group]
        yield " to ".join(dict.fromkeys(map(text, (own.min(), own.max())))) if len(own) else ""


def _worst(
    groups: Mapping[str, tuple[np.ndarray, list[str]]], errors: np.ndarray, weights: np.ndarray
) -> Slices | None:
    scale = errors.max()  # The squares of the errors themselves may be no floats.
    if not 0 < scale < math.inf or not weights.any():
        return None
    errors = errors / scale
    overall = np.average(errors, weights=weights)
    deviation = math.sqrt(np.average(np.square(errors - overall), weights=weights))
    ranked = []
    for name, (codes, labels) in groups.items() if deviation else ():
        rows, total, squares, sums = (
            np.bincount(codes, each) for each in (weights > 0, weights, weights**2, weights * errors)
        )
        if len(usable := np.flatnonzero((rows >= _FEWEST_ROWS) & (rows < rows.sum()))):
            excess = (sums - overall * total)[usable] / (deviation * np.sqrt(squares[usable]))
            worst = usable[excess.argmax()]
            found = Slice(
                column=name,
                values=labels[worst],
                rows=int(rows[worst]),
                error=sums[worst] / total[worst] * scale,
                beyond_noise=bool(excess.max() > _DEVIATIONS),
            )
            ranked.append((excess.max(), found))
    shown = [each for excess, each in sorted(ranked, key=lambda pair: -pair[0])[:_SHOWN] if excess > 0]
    return Slices(rows=len(errors), error=overall * scale, worst=shown) if shown else None
