"""Fits the `Binning`, so that it is the same on any number of workers.

Cut points and the linear model come from a sample that is chosen by row id, and is all the rows of most tables. Target
statistics come from every training row, in exact sums.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._support.hashing import derive_key
from feedline.models._model import Training
from feedline.models._sample import sample_rows
from feedline.models._trend import Trend
from feedline.models.gbm._bins import FOLDS, MOST_BINS, Binning, bins_of, cut_points, lookup_codes
from feedline.models.gbm._inputs import Inputs
from feedline.models.gbm._targets import Targets, on_grid
from feedline.preprocessing import ROW

_SAMPLE_CELLS, _SAMPLE_ROWS = 1 << 22, (4096, 1 << 16)
_SMALL_CATEGORY, _TINY_CATEGORY = 32, 8
"""Up to the first size a category is split as a set. Above the second it has target statistics."""
_MOST_TARGETS = 8
_PRIOR_ROWS = 10
"""A code's mean is drawn toward the overall one, as if it had this many more rows of that."""
_MOST_TERMS = 1024
_RIDGE = 20.0
MANY_ROWS = 100_000
"""With more, a second member or a second view of an input would double the time and gain nothing that shows."""


@dataclass(frozen=True)
class _Rows:
    numbers: list[np.ndarray]
    categories: list[np.ndarray]
    folds: np.ndarray
    wanted: np.ndarray
    weights: np.ndarray


def survey(
    training: Training, inputs: Inputs, targets: Targets, trend: Trend | None, batch_rows: int
) -> tuple[Binning, np.ndarray]:
    """The binning, and each target column's mean. Both are of what the trend leaves over."""
    binning = Binning(derive_key("target statistics", training.settings.seed))
    leading = targets.leading_columns(_MOST_TARGETS)

    def read(batch: Any) -> _Rows:
        wanted, weights = targets.wanted(batch)
        wanted -= targets.drift(trend, batch)
        return _Rows(inputs.numbers(batch), inputs.categories(batch), binning.folds(batch[ROW]), wanted, weights)

    sample = read(_sample(training, inputs, targets, batch_rows))
    binning.cuts = [cut_points(values) for values in sample.numbers]
    lean = len(training.training_set) > MANY_ROWS
    largest_set = _TINY_CATEGORY if lean and targets.width <= _MOST_TARGETS else _SMALL_CATEGORY
    binning.with_gaps = [at for at, values in enumerate(sample.numbers) if not lean and np.isnan(values).any()]
    binning.small_categories = [at for at, size in enumerate(inputs.category_sizes) if size <= largest_set]
    binning.sizes = [len(cuts) + 2 for cuts in binning.cuts]
    binning.sizes += [binning.sizes[at] + 1 for at in binning.with_gaps]
    binning.sizes += [inputs.category_sizes[at] for at in binning.small_categories]

    lookups = list(_choose_lookups(sample, inputs, leading))
    means, sums = _sum_targets(training, map(read, training.scan(training.training_set, batch_rows)), lookups, leading)
    terms = dict(enumerate(sample.numbers))
    for (lookup, size), total in zip(lookups, sums, strict=True):
        codes = lookup_codes(lookup, sample.numbers, sample.categories)
        statistics = _statistics(total, means[leading], counted=size > _SMALL_CATEGORY and not lean)
        columns = []
        for at, statistic in enumerate(statistics):
            cuts = cut_points(seen := statistic[sample.folds, codes])
            if size > largest_set and at < len(leading):
                terms[len(binning.sizes)] = seen
            columns.append(bins_of(statistic, cuts))
            binning.sizes.append(len(cuts) + 2)
        binning.lookups.append(lookup | {"bins": np.stack(columns, axis=-1)})
    _add_linear_model(binning, sample, terms, (sample.wanted - means)[:, leading])
    return binning, means


def _sample(training: Training, inputs: Inputs, targets: Targets, batch_rows: int) -> dict[str, np.ndarray]:
    preprocessor, unused = training.training_set.preprocessor, {each.name for each in inputs.unusable}
    names = {ROW, *(each.name for each in (*preprocessor.inputs, *preprocessor.outputs, *preprocessor.weights))}
    rows = int(np.clip(_SAMPLE_CELLS // (inputs.width + targets.width), *_SAMPLE_ROWS))
    return sample_rows(training, names - unused, rows, batch_rows)


def _choose_lookups(sample: _Rows, inputs: Inputs, leading: list[int]) -> Iterator[tuple[dict[str, Any], int]]:
    for at, size in enumerate(inputs.category_sizes):
        if size > _TINY_CATEGORY:
            yield {"category": at}, size
    for at, values in enumerate(sample.numbers):
        present = ~np.isnan(values)
        known, codes = np.unique(values[present], return_inverse=True)
        if _TINY_CATEGORY < len(known) <= len(codes) / 3 and _act_as_codes(codes, sample.wanted[present][:, leading]):
            yield {"number": at, "known": known}, len(known) + 1


def _act_as_codes(codes: np.ndarray, wanted: np.ndarray) -> bool:
    """Whether the target's mean jumps from one value to the next by more than chance, as between stores' numbers."""
    rows = np.bincount(codes)
    for column in wanted.T:
        jumps = np.diff(np.bincount(codes, column) / rows) ** 2 / (1 / rows[1:] + 1 / rows[:-1])
        by_chance = 0.455 * column.var(dtype=np.float64)  # the median of a squared normal variable
        if np.median(jumps) > by_chance * (1 + 8 / np.sqrt(len(jumps))):
            return True
    return False


def _sum_targets(
    training: Training, share: Iterator[_Rows], lookups: list[tuple[dict[str, Any], int]], leading: list[int]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The overall means, and for each lookup `[weighted targets or weights, target, fold, code]`."""
    overall: Any = 0.0
    sums = [np.zeros((2, len(leading), FOLDS, size)) for _, size in lookups]
    for rows in share:
        summands = on_grid(np.stack([rows.wanted * rows.weights, rows.weights])).astype(np.float64)
        overall += summands.sum(axis=1)
        for (lookup, size), total in zip(lookups, sums, strict=True):
            cells = rows.folds * size + lookup_codes(lookup, rows.numbers, rows.categories)
            for kind, at in np.ndindex(2, len(leading)):
                np.add.at(total[kind, at].reshape(-1), cells, summands[kind, :, leading[at]])
    overall = sum(training.worker.gather(overall))
    return overall[0] / overall[1].clip(min=1e-9), [np.sum(training.worker.gather(total), axis=0) for total in sums]


def _statistics(sums: np.ndarray, means: np.ndarray, *, counted: bool) -> list[np.ndarray]:
    """Arrays of `[fold, code]`: each target's mean, and if `counted` how common the code is."""
    whole = sums.sum(axis=2, keepdims=True)
    totals, weights = np.concatenate([whole - sums, whole], axis=2)
    smoothed = (totals - weights * means[:, None, None]) / (weights + _PRIOR_ROWS)
    return [*smoothed, np.broadcast_to(whole[1, 0], smoothed.shape[1:])] if counted else list(smoothed)


def _add_linear_model(binning: Binning, sample: _Rows, terms: dict[int, np.ndarray], wanted: np.ndarray) -> None:
    """Ridge regression on the values of the columns in `terms`, and on a flag for each gap and small category."""
    flags = [(at, 0) for at in binning.with_gaps]
    flags += [(at, code) for at, kind in enumerate(binning.types) if kind == "c" for code in range(binning.sizes[at])]
    if not 1 < len(terms) + len(flags) <= _MOST_TERMS:
        return
    bins = binning.apply(sample.numbers, sample.categories, sample.folds)
    levels = [_levels(values, bins[:, at]) for at, values in terms.items()]
    levels += [(np.arange(MOST_BINS) == code) - np.mean(bins[:, at] == code) for at, code in flags]
    sources = np.array([*terms, *(at for at, _ in flags)])
    binning.linear = linear = {"sources": sources, "levels": np.rint(np.array(levels) * 2**8) / 2**8}

    grams, moments = [], []
    for fold in range(FOLDS):
        own = sample.folds == fold
        design = binning.linear_terms(bins[own])
        weighted = design.T * sample.weights[own].mean(axis=1)
        grams.append(weighted @ design)
        moments.append(weighted @ wanted[own])
    gram, moment = sum(grams) + _RIDGE * np.eye(len(sources)), sum(moments)
    slopes = [np.linalg.solve(gram - a, moment - b) for a, b in zip([*grams, 0], [*moments, 0], strict=True)]
    linear["slopes"] = on_grid(np.array(slopes))
    pieces = zip(np.array_split(bins, FOLDS), np.array_split(sample.folds, FOLDS), strict=True)
    linear["cuts"] = list(map(cut_points, np.hstack([binning.linear_scores(*piece) for piece in pieces])))
    binning.sizes += [len(cuts) + 2 for cuts in linear["cuts"]]


def _levels(values: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """For each bin, its values' mean in standard units, with the tails cut off."""
    present = bins > 0
    values, bins = values[present].astype(np.float64), bins[present]
    if not len(values):
        return np.zeros(MOST_BINS)
    standard = ((values - values.mean()) / (values.std() or 1)).clip(-3, 3)
    return np.bincount(bins, standard - standard.mean(), MOST_BINS) / np.bincount(bins, minlength=MOST_BINS).clip(min=1)
