"""Rows as one byte for each column, which is all that the trees see and all that a worker keeps of the inputs."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from feedline._support.hashing import keyed_hash

FOLDS = 8
"""A statistic of the targets has a version without each fold of the training rows, and a last one for other rows."""
MOST_BINS = 256


def cut_points(values: np.ndarray) -> np.ndarray:
    """Halfway between neighbouring values: at each gap if there are few, and else at the quantiles."""
    distinct, counts = np.unique(values[~np.isnan(values)].astype(np.float64), return_counts=True)
    halfway, most = distinct[:-1] / 2 + distinct[1:] / 2, MOST_BINS - 2
    if len(distinct) <= most:
        return halfway
    common = counts > counts.sum() / 64  # Each of these has a bin to itself.
    reached = np.cumsum(np.where(common, 0, counts))
    quantile = (reached - 1).clip(min=0) * (most - 2 * common.sum()) // reached[-1]
    return halfway[(np.diff(quantile) > 0) | common[1:] | common[:-1]]


def bins_of(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Bin 0 is for missing values."""
    return np.where(np.isnan(values), 0, np.searchsorted(cuts, values) + 1).astype(np.uint8)


def codes_of(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each value's place among the ascending `known` ones, from 1, or 0."""
    places = np.searchsorted(known, values).clip(max=len(known) - 1)
    return np.where(known[places] == values, places + 1, 0)


@dataclass
class Binning:
    """The columns come in the order of these fields. All are plain data, which a run stores."""

    fold_key: int
    cuts: list[np.ndarray] = field(default_factory=list)
    """For each number."""
    with_gaps: list[int] = field(default_factory=list)
    """The numbers that come again with the missing values last, so that one split can put those on either side."""
    small_categories: list[int] = field(default_factory=list)
    """Those that the trees split as sets."""
    lookups: list[dict[str, Any]] = field(default_factory=list)
    """Target statistics: `bins[fold, code]` of a `category`, or of a `number` whose `known` values are codes."""
    linear: dict[str, Any] | None = None
    """A linear model over the columns above, since trees only approach a sum of many inputs by steps."""
    sizes: list[int] = field(default_factory=list)
    """Each column's number of bins."""

    @property
    def types(self) -> list[str]:
        """As XGBoost names them."""
        first = len(self.cuts) + len(self.with_gaps)
        return ["c" if 0 <= at - first < len(self.small_categories) else "q" for at in range(len(self.sizes))]

    def state(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def folds(self, row_ids: np.ndarray) -> np.ndarray:
        """Of training rows."""
        return (keyed_hash(row_ids, self.fold_key) % np.uint64(FOLDS)).astype(np.intp)

    def apply(self, numbers: list[np.ndarray], categories: list[np.ndarray], folds: Any = FOLDS) -> np.ndarray:
        columns = [bins_of(values, cuts) for values, cuts in zip(numbers, self.cuts, strict=True)]
        columns += [np.where(columns[at], columns[at], self.sizes[at]) for at in self.with_gaps]
        columns += [categories[at] for at in self.small_categories]
        for lookup in self.lookups:
            table, codes = lookup["bins"], lookup_codes(lookup, numbers, categories)
            columns += list(table.reshape(-1, table.shape[2]).take(folds * table.shape[1] + codes, axis=0).T)
        bins = np.empty((len(columns[0]), len(self.sizes)), np.uint8, order="F")
        for at, column in enumerate(columns):
            bins[:, at] = column
        if self.linear:
            for at, (scores, cuts) in enumerate(zip(self.linear_scores(bins, folds), self.linear["cuts"], strict=True)):
                bins[:, len(columns) + at] = bins_of(scores, cuts)
        return np.ascontiguousarray(bins)

    def linear_terms(self, bins: np.ndarray) -> np.ndarray:
        """Term `i` is `levels[i, bin]`, for the row's bin in the column `sources[i]`."""
        assert self.linear
        levels = self.linear["levels"]
        return levels.take(bins[:, self.linear["sources"]] + np.arange(len(levels)) * MOST_BINS)

    def linear_scores(self, bins: np.ndarray, folds: Any) -> np.ndarray:
        """By target and row. Terms and slopes lie on grids, so the sums are exact in a batch of any size."""
        first = np.multiply(folds, MOST_BINS)
        return np.transpose(sum(effects.take(first + bins[:, at], axis=0) for at, effects in self._effects.items()))

    @cached_property
    def _effects(self) -> dict[int, np.ndarray]:
        """What all the terms of a column add to the scores: `[fold and bin, target]`."""
        assert self.linear
        sources, levels, slopes = (self.linear[name] for name in ("sources", "levels", "slopes"))
        return {at: np.vstack(levels[sources == at].T @ slopes[:, sources == at]) for at in np.unique(sources)}


def lookup_codes(lookup: dict[str, Any], numbers: list[np.ndarray], categories: list[np.ndarray]) -> np.ndarray:
    if "category" in lookup:
        return categories[lookup["category"]]
    return codes_of(numbers[lookup["number"]], lookup["known"])
