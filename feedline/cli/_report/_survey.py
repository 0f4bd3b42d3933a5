"""One pass over prepared data on the engine's workers: each column's distribution, and what it tells of the targets.

Every sum is of whole numbers, so the figures are the same on any engine.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from feedline._execution import Shared
from feedline._stats import Summary, merged
from feedline._table import BadValues, Spelling, cut
from feedline.cache import StoredRows
from feedline.cli._report._axes import Axis, Grid, Labels, fitted_axis, sampled_axis
from feedline.cli._report._figures import Column
from feedline.engine import DataFrameEngine
from feedline.loader import PreparedData
from feedline.preprocessing import Census, Feature, Preprocessor, directions

_MOST_TARGETS = 4
_MOST_CLASSES = 16
_FEWEST_HELD_OUT = 20
_TASK_GROUPS = 256


@dataclass(frozen=True)
class _Plan:
    features: Sequence[Feature]
    axes: Mapping[str, Axis]
    targets: Sequence[str]


@dataclass(frozen=True)
class _Tally(Summary):
    """A target is a vector here: a number's cell, or a class's one-hot row."""

    counts: dict[str, np.ndarray]
    """By feature: (cells,)."""
    sums: dict[tuple[str, str], np.ndarray]
    """By feature and target, the target's sum in each of the feature's cells: (cells, length of the vector)."""

    @classmethod
    def of(cls, plan: _Plan, stored: Mapping[str, np.ndarray]) -> Self:
        cells = {each.name: plan.axes[each.name].cells(each.load(stored[each.name])) for each in plan.features}
        sums = {}
        for target in plan.targets:
            ordered = isinstance(plan.axes[target], Grid)
            classes = min(plan.axes[target].size, _MOST_CLASSES)
            # Many classes are pooled in turn: one pool of all the rare ones would be easy to predict.
            codes = cells[target].astype(np.float64) if ordered else cells[target] % classes
            for name, own in cells.items():
                size = plan.axes[name].size
                found = (
                    np.bincount(own, codes, size)
                    if ordered
                    else np.bincount(own * classes + codes, None, size * classes)
                )
                sums[name, target] = found.astype(np.int64, copy=False).reshape(size, -1)
        return cls({name: np.bincount(own, minlength=plan.axes[name].size) for name, own in cells.items()}, sums)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        return cls(
            {key: sum(part.counts[key] for part in parts) for key in parts[0].counts},  # type: ignore[misc]
            {key: sum(part.sums[key] for part in parts) for key in parts[0].sums},  # type: ignore[misc]
        )


def survey(prepared: PreparedData, engine: DataFrameEngine) -> dict[str, Column]:
    """The figures of each feature, by name."""
    preprocessor = prepared.preprocessor
    plan = _plan(prepared, engine)
    shared = engine.share(plan)
    parts = [part for part in (prepared.train, prepared.validation, prepared.test) if len(part)]
    handles = []
    for part in parts:
        stored, groups = engine.share(part.stored), len(part.stored.group_rows)
        runs = cut(0, groups, min(_TASK_GROUPS, -(-groups // engine.parallelism)))
        handles.append(engine.reduce((engine.submit(partial(_tally, shared, stored, *run)) for run in runs), merged))
    results = engine.run(handles, stage="Surveying", rows=[len(part) for part in parts])
    tallies = {part.name: tally for part, tally in zip(parts, results, strict=True)}
    held_out = [tally for name, tally in tallies.items() if name != "train"]
    judged = merged(held_out) if sum(prepared.rows.values()) - len(prepared.train) >= _FEWEST_HELD_OUT else None

    columns = {feature.name: Column() for feature in preprocessor.features}
    for feature in plan.features:
        name, axis = feature.name, plan.axes[feature.name]
        counts = _without_fills(
            feature, axis, {part: each.counts[name] for part, each in tallies.items()}, preprocessor.census
        )
        is_input = all(feature is not output for output in preprocessor.outputs)
        shares = {
            target: _explained(plan, name, target, tallies["train"], judged)
            for target in plan.targets
            if judged and is_input
        }
        columns[name] = Column(
            distribution=axis.distribution(counts),
            unknown={part: each[0] for part, each in counts.items()} if isinstance(axis, Labels) else {},
            explains={target: round(share, 4) for target, share in shares.items() if share is not None},
        )
    return columns


def _plan(prepared: PreparedData, engine: DataFrameEngine) -> _Plan:
    # A lazy feature's tensors are in files of their own, which are too slow to read for a chart.
    features = [feature for feature in prepared.preprocessor.features if not feature.lazy]
    found = {feature.name: fitted_axis(feature) for feature in features}
    if others := [feature for feature in features if found[feature.name] is None]:
        found |= engine.map(partial(_sample_axes, others), [prepared.train.stored])[0]
    axes = {name: axis for name, axis in found.items() if axis is not None}
    targets = [each.name for each in prepared.preprocessor.outputs if each.name in axes and not each.spec.shape]
    return _Plan([feature for feature in features if feature.name in axes], axes, targets[:_MOST_TARGETS])


def _sample_axes(features: Sequence[Feature], stored: StoredRows) -> dict[str, Axis | None]:
    group = stored.reader().read(0)
    return {feature.name: sampled_axis(feature, feature.load(group[feature.name])) for feature in features}


def _tally(plan: Shared[_Plan], stored: Shared[StoredRows], start: int, stop: int) -> _Tally:
    reader = stored.get().reader()
    total = _Tally.of(plan.get(), reader.read(start))
    for group in range(start + 1, stop):
        total = _Tally.merge([total, _Tally.of(plan.get(), reader.read(group))])
    return total


def _without_fills(
    feature: Feature, axis: Axis, counts: dict[str, np.ndarray], censuses: Mapping[str, Census]
) -> dict[str, np.ndarray]:
    """Take the rows that had no value back out of the cell that their fill value put them in."""
    # Exact, except that rows which oversampling repeats are taken to have their part's share of gaps.
    missing = {
        part: int(each.sum()) * censuses[part].missing.get(feature.name, 0) // censuses[part].rows
        for part, each in counts.items()
        if part in censuses
    }
    if not any(missing.values()) or directions([feature]):
        return counts
    try:
        filled = np.arange(axis.size) == axis.cells(np.asarray(feature.encode_value(None, Spelling()))[None])[0]
    except BadValues:
        return counts
    return {part: (each - filled * missing[part]).clip(min=0) for part, each in counts.items()}


def _explained(plan: _Plan, name: str, target: str, train: _Tally, held_out: _Tally) -> float | None:
    """R squared on the held-out rows, of predicting the target's training mean in each of the feature's cells."""
    counts, sums = held_out.counts[name], held_out.sums[name, target]
    rows, target_counts = counts.sum(), held_out.counts[target]
    squares = target_counts @ np.arange(len(target_counts), dtype=np.float64) ** 2 if sums.shape[1] == 1 else rows
    variance = squares - np.square(sums.sum(axis=0, dtype=np.float64)).sum() / rows
    if variance < 1e-9 * max(squares, 1):
        return None
    axis = plan.axes[name]
    # Fine cells catch a copy of the target; coarse ones do not overfit a small table.
    coarse = [axis.bar_starts(0, axis.size, most)[0].clip(min=0) for most in (12, 60)] if isinstance(axis, Grid) else []
    errors = []
    for starts in (np.arange(axis.size), *coarse):
        known, known_sums, asked, asked_sums = (
            np.add.reduceat(each, starts) for each in (train.counts[name], train.sums[name, target], counts, sums)
        )
        predicted = _cell_means(known, known_sums, ordered=isinstance(axis, Grid))
        errors.append(squares - 2 * (predicted * asked_sums).sum() + asked @ np.square(predicted).sum(axis=1))
    return float(np.clip(1 - min(errors) / variance, 0, 1))


def _cell_means(counts: np.ndarray, sums: np.ndarray, *, ordered: bool) -> np.ndarray:
    """An empty cell takes after its neighbours if it has an order, and else after all the rows."""
    seen = np.flatnonzero(counts)
    if ordered:
        return np.stack([np.interp(np.arange(len(counts)), seen, each[seen] / counts[seen]) for each in sums.T], axis=1)
    return np.where(counts[:, None] > 0, sums / counts.clip(min=1)[:, None], sums.sum(axis=0) / counts.sum())


def from_statistics(preprocessor: Preprocessor) -> dict[str, Column]:
    """The little that is known without the data: the training rows' classes."""
    columns = {}
    for feature in preprocessor.features:
        metadata, axis = feature.metadata, fitted_axis(feature)
        columns[feature.name] = Column()
        if isinstance(axis, Labels):
            if feature.type == "binary":
                positives = round(metadata["count"] * metadata["true_share"])
                counts = [0, metadata["count"] - positives, positives]
            else:
                counts = metadata["counts"]
            columns[feature.name] = Column(distribution=axis.distribution({"train": np.array(counts)}))
    return columns
