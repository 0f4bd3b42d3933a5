"""Counts of rows by feature and target, and from them how much of a target each input explains alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from feedline._stats import Summary, merged
from feedline._survey._axes import Axis, Grid, fitted_axis, sampled_axis
from feedline.loader import PreparedData
from feedline.preprocessing import Feature

_MOST_TARGETS = 4
_MOST_CLASSES = 16
_FEWEST_HELD_OUT = 20


@dataclass(frozen=True)
class Plan:
    features: Sequence[Feature]
    axes: Mapping[str, Axis]
    inputs: Sequence[str]
    targets: Sequence[str]

    @classmethod
    def of(cls, prepared: PreparedData) -> Self:
        preprocessor = prepared.preprocessor
        # A lazy feature's tensors are in files of their own, which are too slow to read for this.
        features = [feature for feature in preprocessor.features if not feature.lazy]
        found = {feature.name: fitted_axis(feature) for feature in features}
        if (others := [feature for feature in features if found[feature.name] is None]) and len(prepared.train):
            group = prepared.train.stored.reader().read(0)
            found |= {feature.name: sampled_axis(feature, feature.load(group[feature.name])) for feature in others}
        axes = {name: axis for name, axis in found.items() if axis is not None}
        inputs = [each.name for each in preprocessor.inputs if each.name in axes]
        targets = [each.name for each in preprocessor.outputs if each.name in axes and not each.spec.shape]
        return cls([each for each in features if each.name in axes], axes, inputs, targets[:_MOST_TARGETS])


@dataclass(frozen=True)
class Tally(Summary):
    """A target is a vector here: a number's cell, or a class's one-hot row."""

    counts: dict[str, np.ndarray]
    """By feature: (cells,)."""
    sums: dict[tuple[str, str], np.ndarray]
    """By feature and target, the target's sum in each of the feature's cells: (cells, length of the vector)."""

    @classmethod
    def of(cls, plan: Plan, stored: Mapping[str, np.ndarray]) -> Self:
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


def explained_shares(plan: Plan, tallies: Mapping[str, Tally]) -> dict[str, dict[str, float]]:
    """By input and target, from each part's tally. It is empty if too few rows are held out to tell."""
    held_out = [tally for part, tally in tallies.items() if part != "train"]
    if not (plan.targets and held_out and "train" in tallies):
        return {}
    train, judged = tallies["train"], merged(held_out)
    if judged.counts[plan.targets[0]].sum() < _FEWEST_HELD_OUT:
        return {}
    return {
        name: {
            target: round(share, 4)
            for target in plan.targets
            if (share := _explained(plan, name, target, train, judged)) is not None
        }
        for name in plan.inputs
    }


def narrowed_to_suspects(plan: Plan, held_out: Tally, share: float) -> Plan:
    """With only the inputs that could explain this share: no prediction beats the held-out rows' own cell means."""

    def could_explain(name: str, target: str) -> bool:
        squares, variance = _squares_and_variance(target, held_out)
        counts, sums = held_out.counts[name], held_out.sums[name, target]
        least_error = squares - (np.square(sums, dtype=np.float64) / counts.clip(min=1)[:, None]).sum()
        return least_error <= (1 - share) * variance

    inputs = [name for name in plan.inputs if any(could_explain(name, target) for target in plan.targets)]
    wanted = {*inputs, *plan.targets}
    return replace(plan, features=[each for each in plan.features if each.name in wanted], inputs=inputs)


def _squares_and_variance(target: str, tally: Tally) -> tuple[float, float]:
    """The target's sum of squares, about zero and about its mean."""
    counts, sums = tally.counts[target], tally.sums[target, target]
    rows = counts.sum()
    squares = counts @ np.arange(len(counts), dtype=np.float64) ** 2 if sums.shape[1] == 1 else rows
    return squares, squares - np.square(sums.sum(axis=0, dtype=np.float64)).sum() / rows


def _explained(plan: Plan, name: str, target: str, train: Tally, held_out: Tally) -> float | None:
    """R squared on the held-out rows, of predicting the target's training mean in each of the feature's cells."""
    counts, sums = held_out.counts[name], held_out.sums[name, target]
    squares, variance = _squares_and_variance(target, held_out)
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
