"""Sorts a feature's rows into a bounded number of cells, whose counts add up exactly over any partitioning."""

import datetime
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pydantic

from feedline.preprocessing import Feature

OTHER = "(other)"

_MOST_CELLS = 1200
_BARS = (16, 40)
_CATEGORY_CELLS = 512
_CATEGORY_BARS = 7
_DEVIATIONS = 4
_ROUNDING = 0.003
"""Of a cell. A round number lies on a cell's edge, and comes back from a float32 tensor a little to either side."""


class Distribution(pydantic.BaseModel, frozen=True):
    """Of the values that are present."""

    counts: dict[str, list[int]]
    """By part, the rows in each bar."""
    labels: list[str]
    """Of each bar; or, if the bars are `ordered`, of each edge. The end bars then hold the tails."""
    ordered: bool = False
    measure: str = ""
    """What is counted, if it is not the value itself."""


@dataclass(frozen=True)
class Labels:
    """A cell for each of the commonest labels. Cell 0 is the unknown value, and the last holds the rare ones."""

    names: tuple[str, ...]
    first_code: int = 0
    """The tensor's value for cell 0."""

    @property
    def size(self) -> int:
        return len(self.names) + 2

    def cells(self, tensor: np.ndarray) -> np.ndarray:
        return np.minimum(tensor.astype(np.intp) - self.first_code, self.size - 1)

    def distribution(self, counts: Mapping[str, np.ndarray]) -> Distribution:
        shown = len(self.names) if len(self.names) <= _CATEGORY_BARS else _CATEGORY_BARS - 1
        bars = {part: [*each[1 : shown + 1], each[0] + each[shown + 1 :].sum()] for part, each in counts.items()}
        labels = [*self.names[:shown], *([OTHER] if any(each[-1] for each in bars.values()) else [])]
        return Distribution(labels=labels, counts={part: each[: len(labels)] for part, each in bars.items()})


@dataclass(frozen=True)
class Grid:
    """Cells of equal width, the first of which starts at `first * step`. The end cells take the tails."""

    value: Callable[[np.ndarray], np.ndarray]
    first: int
    step: float
    size: int
    measure: str = ""
    of_days: bool = False

    @classmethod
    def over(cls, low: float, high: float, value: Callable[..., Any], *, whole: bool = False, **rest: Any) -> Self:
        """The finest grid that covers this range with a power of ten as its step."""
        span = max(high - low, abs(high) * 1e-9) if high > low else abs(high) or 1.0
        step = 10.0 ** max(math.ceil(math.log10(span) - math.log10(_MOST_CELLS)), 0 if whole else -300)
        first = math.floor(low / step + _ROUNDING)
        return cls(value, first, step, math.floor(high / step + _ROUNDING) - first + 1, **rest)

    def cells(self, tensor: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            places = self.value(tensor) / self.step + (_ROUNDING - self.first)
        return np.fmin(np.fmax(places, 0), self.size - 1).astype(np.intp)  # unlike clip, these leave no NaN

    def bar_starts(self, start: int, stop: int, most: float) -> tuple[np.ndarray, int]:
        """The first cell of each bar, for bars with round edges that cover these cells; and a bar's cells."""
        widths = (factor * 10**power for power in itertools.count() for factor in (1, 2, 5))
        width = next(each for each in widths if stop - start <= each * most)
        return np.arange(start - (self.first + start) % width, stop, width), width

    def distribution(self, counts: Mapping[str, np.ndarray]) -> Distribution | None:
        used = np.flatnonzero(sum(counts.values()))
        if not len(used):
            return None
        # The fewer rows the smallest part has, the more of a fine histogram is noise.
        most = np.clip(2 * math.sqrt(min(each.sum() for each in counts.values())), *_BARS)
        unit = round(1 / self.step) if self.step * _MOST_CELLS >= 1 else 0
        inner = used[1:-1] if len(used) > 3 else used  # the end cells may hold tails
        if unit > 1 and not ((self.first % unit + inner) % unit).any():
            # Whole numbers would leave gaps between narrower bars.
            most = min(most, math.ceil((used[-1] + 1 - used[0]) / unit))
        starts, width = self.bar_starts(int(used[0]), int(used[-1]) + 1, most)
        return Distribution(
            counts={part: np.add.reduceat(each, starts.clip(min=0)).tolist() for part, each in counts.items()},
            labels=[self._label((self.first + int(cell)) * self.step) for cell in (*starts, starts[-1] + width)],
            ordered=True,
            measure=self.measure,
        )

    def _label(self, edge: float) -> str:
        if self.of_days:
            return str(np.datetime64(int(edge), "D"))
        return f"{edge:.12g}" if abs(edge) < 10_000 else f"{edge:,.12g}"


Axis = Labels | Grid


def fitted_axis(feature: Feature) -> Axis | None:
    """The axis that the feature's statistics give, if they give one."""
    metadata = feature.metadata
    if feature.type == "binary":
        return Labels(tuple(metadata["bool2str"]), first_code=-1)
    if feature.type == "category" and "idx2str" in metadata:
        return Labels(tuple(metadata["idx2str"][1 : _CATEGORY_CELLS + 1]))
    if feature.type == "number":
        mean, reach = metadata["mean"], _DEVIATIONS * metadata["std"]
        low, high = max(metadata["min"], mean - reach, -1e300), min(metadata["max"], mean + reach, 1e300)
        return Grid.over(min(low, high), high, partial(_decoded, feature))
    if feature.type == "date" and metadata["first_year"] is not None:
        # With room on either side: rows that are split by date lie outside the training years.
        low, high = _new_year(metadata["first_year"] - 1), _new_year(metadata["last_year"] + 2)
        return Grid.over(low, high, _days, whole=True, of_days=True)
    if feature.type in ("text", "sequence") and "pad_idx" in metadata:
        tokens = partial(_entries_other_than, metadata["pad_idx"])
        return Grid.over(0, feature.spec.shape[0], tokens, whole=True, measure="tokens in a row")
    if feature.type in ("set", "bag"):
        tokens = partial(_entries_other_than, 0)
        return Grid.over(0, min(feature.spec.shape[0], 1000), tokens, whole=True, measure="distinct tokens in a row")
    return None


def sampled_axis(feature: Feature, tensor: np.ndarray) -> Grid | None:
    """For any other type, an axis for the mean of a row's tensor, over the range that these rows have."""
    means = _means(tensor)
    means = means[np.isfinite(means)]
    if not len(means):
        return None
    measure = "mean of a row's tensor" if feature.spec.shape else "encoded value"
    return Grid.over(float(means.min()), float(means.max()), _means, measure=measure)


def _decoded(feature: Feature, tensor: np.ndarray) -> np.ndarray:
    return feature.decode(tensor).to_numpy()


def _new_year(year: float) -> int:
    return (datetime.date(min(max(int(year), 1), 9999), 1, 1) - datetime.date(1970, 1, 1)).days


def _days(fields: np.ndarray) -> np.ndarray:
    new_years = (fields[:, 0] - 1970).astype("datetime64[Y]").astype("datetime64[D]")
    return new_years.view(np.int64) + fields[:, 4] - 1


def _entries_other_than(blank: int, tensor: np.ndarray) -> np.ndarray:
    return np.count_nonzero(tensor != blank, axis=1)


def _means(tensor: np.ndarray) -> np.ndarray:
    return tensor.reshape(len(tensor), -1).mean(axis=1, dtype=np.float64)
