"""Finds the inputs that give a target away."""

import contextlib
import warnings
from collections.abc import Mapping

import numpy as np

from feedline._stats import merged
from feedline._support.messages import percent
from feedline._survey._tally import Plan, Tally, explained_shares
from feedline.cache import StoredRows
from feedline.errors import CacheError, FeedlineWarning
from feedline.loader import PreparedData

_LEAK_SHARE = 0.95
_SAMPLE_BYTES = {"train": 4 << 20, "validation": 1 << 20, "test": 1 << 20}


def leaks(explains: Mapping[str, float]) -> list[str]:
    """What to say of an input that explains these shares of the targets."""
    return [
        f"alone explains {percent(share)} of {target!r}. Leave it out unless it is known beforehand"
        for target, share in explains.items()
        if share >= _LEAK_SHARE
    ]


def warn_of_leaks(data: PreparedData, *, stacklevel: int) -> None:
    """From a few groups of each part, so that it costs the same for any number of rows."""
    if not data.preprocessor.outputs:
        return
    explains = {}
    with contextlib.suppress(CacheError):  # a damaged file is for whoever needs its rows to report
        plan, parts = Plan.of(data), (data.train, data.validation, data.test)
        tallies = {part.name: _sample(plan, part.stored, _SAMPLE_BYTES[part.name]) for part in parts if len(part)}
        explains = explained_shares(plan, tallies)
    for feature in data.preprocessor.inputs:
        for text in leaks(explains.get(feature.name, {})):
            message = f"Column {feature.column!r} {text}. That takes --exclude, or `columns.exclude` in the config."
            warnings.warn(message, FeedlineWarning, stacklevel=stacklevel + 1)


def _sample(plan: Plan, stored: StoredRows, size: int) -> Tally:
    """Of groups from all over the part, since a table may be sorted."""
    groups, reader = len(stored.group_rows), stored.reader()
    count = int(np.clip(size / (stored.group_rows.mean() * stored.layout.row_bytes), 1, groups))
    return merged([Tally.of(plan, reader.read((2 * step + 1) * groups // (2 * count))) for step in range(count)])
