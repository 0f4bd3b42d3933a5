"""The values that an input typically has. They come from its fitted statistics, since a run keeps none of its rows."""

import datetime
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.preprocessing import FEATURES, Feature, Preprocessor

Typical = list[tuple[Any, float]]
"""Tensors for one row, each with the share of the training rows that it stands for."""

_MOST_VALUES = 8
_SPREADS = (math.sqrt(1 / 4), math.sqrt(7 / 4))
"""In standard deviations. Their squares average one."""


def typical_values(feature: Feature, preprocessor: Preprocessor) -> Typical:
    """A type whose statistics say too little, such as an image, has only its missing value."""

    def encoded(values: Sequence[Any]) -> Typical:
        return [
            (feature.encode_value(each, preprocessor.spellings[feature.column]), 1 / len(values)) for each in values
        ]

    metadata = feature.metadata
    if isinstance(feature, FEATURES["category"]):
        return _codes(np.array(metadata.get("counts") or [0, *[1] * (metadata["vocab_size"] - 1)]))
    if isinstance(feature, FEATURES["number"]):
        present = _numbers(feature)
    elif isinstance(feature, FEATURES["binary"]):
        present = [(0.0, 1 - metadata["true_share"]), (1.0, metadata["true_share"])]
    elif isinstance(feature, FEATURES["date"]) and metadata["count"]:
        present = encoded(_moments(int(metadata["first_year"]), int(metadata["last_year"])))
    elif "idx2str" in metadata and any(metadata.get("counts", ())) and "train" in preprocessor.census:
        return encoded(_token_lists(feature, preprocessor.census["train"].rows))
    elif "encoded_mean" in metadata:
        return [(np.full(feature.spec.shape, metadata["encoded_mean"]), 1.0)]
    else:
        return encoded([None])
    missing = metadata["missing"] / max(metadata["count"] + metadata["missing"], 1)
    values = [(value, share * (1 - missing)) for value, share in present]
    values += [(value, missing) for value, _ in (encoded([None]) if missing else ())]
    return [(value, share) for value, share in values if share]


def _numbers(feature: Feature) -> Typical:
    """Two pairs within the training range. Each has the training mean, so a straight line's effects are exact."""
    metadata = feature.metadata
    mean, deviation = metadata["encoded_mean"], metadata["encoded_std"]
    low, high = feature.encode(pa.array([metadata["min"], metadata["max"]], pa.float64())).tolist()
    if not (low < mean < high and deviation):
        return [(min(max(mean, low), high), 1.0)]
    values: Typical = []
    for spread in (deviation * each for each in _SPREADS):
        # Where the range cuts one side short, as in a skewed column, the other reaches further and counts for less.
        below = min(max(spread, spread * spread / (high - mean)), mean - low)
        above = min(spread * spread / below, high - mean)
        values += [(mean - below, above / (below + above) / 2), (mean + above, below / (below + above) / 2)]
    return values


def _codes(counts: np.ndarray) -> Typical:
    if np.count_nonzero(counts) > _MOST_VALUES:
        counts = np.bincount(_quantiles(counts, _MOST_VALUES))
    return [(code, counts[code] / counts.sum()) for code in np.flatnonzero(counts)] or [(0, 1.0)]


def _moments(first_year: int, last_year: int) -> list[datetime.datetime]:
    """Spread over the years, and apart from that over the months, the weekdays and the hours."""
    moments = []
    for step in range(7):
        year = first_year + (2 * step + 1) * (last_year + 1 - first_year) // 14
        week, hour = 4 + 15 * (3 * step % 7) // 2, 2 + 10 * (2 * step % 7) // 3
        moments.append(datetime.datetime.fromisocalendar(year, week, step + 1).replace(hour=hour))
    return moments


def _token_lists(feature: Feature, rows: int) -> list[list[str]]:
    """Lists of the mean length, which between them use the tokens as often as the training rows do."""
    counts = np.array(feature.metadata["counts"])
    tokens = _quantiles(counts, round(_MOST_VALUES * min(counts.sum() / rows, feature.spec.shape[0])))
    return [[feature.metadata["idx2str"][token] for token in tokens[at::_MOST_VALUES]] for at in range(_MOST_VALUES)]


def _quantiles(counts: np.ndarray, size: int) -> np.ndarray:
    """`size` codes, among which each has about its share of `counts`."""
    return np.cumsum(counts).searchsorted((np.arange(size) + 0.5) * counts.sum() / max(size, 1))
