"""Finds the inputs that give a target away."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from feedline._stats import merged
from feedline._support.messages import percent
from feedline._survey._tally import Plan, Tally, explained_shares, narrowed_to_suspects
from feedline.errors import CacheError
from feedline.loader import Dataset, PreparedData

_LEAK_SHARE = 0.95
_TRAINING_BYTES = 4 << 20
_HELD_OUT_BYTES = 2 << 20
_ENOUGH_ROWS = 200


def leaks(explains: Mapping[str, float]) -> list[str]:
    """What to say of an input that explains these shares of the targets."""
    return [
        f"alone explains {percent(share)} of {target!r}. Leave it out unless it is known beforehand"
        for target, share in explains.items()
        if share >= _LEAK_SHARE
    ]


def leak_warnings(data: PreparedData) -> list[str]:
    """From a few groups of each part, so that it costs the same for any number of rows."""
    held_out = [part for part in (data.validation, data.test) if len(part)]
    if not (data.preprocessor.outputs and held_out and len(data.train)):
        return []
    if len(larger := max(held_out, key=len)) >= _ENOUGH_ROWS:
        held_out = [larger]
    explains = {}
    with contextlib.suppress(CacheError):  # a damaged file is for whoever needs its rows to report
        plan = Plan.of(data)
        judged = _sample(plan, held_out, _HELD_OUT_BYTES)
        if (suspects := narrowed_to_suspects(plan, judged, _LEAK_SHARE)).inputs:
            train = _sample(suspects, [data.train], _TRAINING_BYTES)
            explains = explained_shares(suspects, {"train": train, "held out": judged})
    return [
        f"Column {feature.column!r} {text}. That takes --exclude, or `columns.exclude` in the config."
        for feature in data.preprocessor.inputs
        for text in leaks(explains.get(feature.name, {}))
    ]


def _sample(plan: Plan, parts: Sequence[Dataset], size: int) -> Tally:
    """Of about `size` bytes of each part, in groups from all over it, since a table may be sorted."""
    tallies = []
    for stored in (part.stored for part in parts):
        groups, reader = len(stored.group_rows), stored.reader()
        count = int(np.clip(size / (stored.group_rows.mean() * stored.layout.row_bytes), 1, groups))
        tallies += [Tally.of(plan, reader.read((2 * step + 1) * groups // (2 * count))) for step in range(count)]
    return merged(tallies)
