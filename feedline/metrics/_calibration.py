"""What is settled on held-out rows once a model is trained: a threshold, and how wide an interval must be."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.errors import ConfigError
from feedline.metrics._accumulators import Weights

_LEVELS = (*range(100, 9800, 100), 9750, 9800, 9900, 9950, 9990, 9999)
"""In parts of `_WHOLE`. A level between two of them gets the next one's width."""
_WHOLE = 10_000
_MOST_BANDS = 8
_BAND_ROWS = 200


def best_f1_threshold(probabilities: np.ndarray, positive: np.ndarray, weights: Weights) -> float | None:
    """The threshold with the highest F1, halfway between two rows' probabilities. None if no row is positive."""
    distinct, places = np.unique(probabilities, return_inverse=True)
    weights = np.ones(len(places)) if weights is None else weights
    hits, predicted = (np.bincount(places, each)[::-1].cumsum()[::-1] for each in (weights * positive, weights))
    if not len(hits) or not hits[0]:
        return None
    best = int((hits / (predicted + hits[0])).argmax())
    below = distinct[best - 1] if best else 0.0
    return float(min(max((below + distinct[best]) / 2, np.nextafter(below, 1)), distinct[best]))


def interval_widths(predicted: np.ndarray, actual: np.ndarray) -> dict[str, Any]:
    """Split conformal prediction, within bands of the predicted value, so that widths follow the errors' size.

    Of n held-out errors, the ceil((n + 1) * level)-th smallest is at least a new row's with probability `level`.
    That holds in each band, and so over all of them.

    Returns:
        The `edges` between the bands, the `levels` that the rows can vouch for, and each band's `widths` at those.
    """
    for bands in range(max(1, min(_MOST_BANDS, len(predicted) // _BAND_ROWS)), 0, -1):
        edges = np.quantile(predicted, np.arange(1, bands) / bands, method="inverted_cdf")
        band_of = edges.searchsorted(predicted, side="right")
        if np.bincount(band_of, minlength=bands).min() >= _BAND_ROWS // 2:  # Ties can leave a band too small.
            break
    errors = np.abs(actual.astype(np.float64) - predicted)
    by_band = [np.sort(errors[band_of == band]) for band in range(bands)]
    levels = [level for level in _LEVELS if _rank(len(errors), level) <= len(errors)]
    pooled = np.sort(errors)

    def width(band: np.ndarray, level: int) -> float:
        rows = band if all(_rank(len(each), level) <= len(each) for each in by_band) else pooled
        return float(rows[_rank(len(rows), level) - 1])

    widths = np.maximum.accumulate([[width(band, level) for level in levels] for band in by_band], axis=1)
    return {"edges": edges.tolist(), "levels": [level / _WHOLE for level in levels], "widths": widths.tolist()}


def _rank(rows: int, level: int) -> int:
    return -(-(rows + 1) * level // _WHOLE)


@dataclass(frozen=True)
class Interval:
    """The half widths for one level, in the units of the model's output."""

    edges: np.ndarray
    widths: np.ndarray

    @classmethod
    def at(cls, level: float, stored: Mapping[str, Any] | None, output: str) -> Interval:
        if not stored:
            raise ConfigError(
                f"This model has no intervals for {output!r}: they are measured on the validation rows as training "
                "ends. Train it again, with validation rows."
            )
        place = int(np.searchsorted(stored["levels"], level - 1e-12))
        if place == len(stored["levels"]):
            rows = f"about {math.ceil(level / (1 - level)):,} validation rows"
            reason = f"takes {rows}" if level <= _LEVELS[-1] / _WHOLE else "is more than any model offers"
            raise ConfigError(
                f"An interval of {level} {reason}. The most for {output!r} is {max(stored['levels'], default=0)}."
            )
        return cls(np.array(stored["edges"]), np.array(stored["widths"])[:, place])

    def around(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width = self.widths[self.edges.searchsorted(predicted, side="right")]
        return predicted - width, predicted + width
