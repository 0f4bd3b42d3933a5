"""`ffill` and `bfill`: within each part, in source order, across any number of tasks."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from feedline._table import Assignments, RowRange
from feedline.preprocessing.features import Feature

Carry = dict[tuple[str, int], pa.Array]
"""For a feature and a part, the one value that fills a gap at a range's edge."""


def directions(features: Sequence[Feature]) -> dict[str, int]:
    """For each feature that is filled from its neighbours: 1 from the rows before, -1 from the rows after."""
    strategies = {each.name: getattr(each.options, "missing_value_strategy", None) for each in features}
    return {name: 1 if how == "ffill" else -1 for name, how in strategies.items() if how in ("ffill", "bfill")}


def edge_values(filled: Mapping[str, int], rows: RowRange, assignments: Assignments) -> Carry:
    """What these rows pass on to the next range in each feature's direction."""
    row_ids, parts = assignments.of(rows)
    passed = {}
    for name, direction in filled.items():
        present = np.asarray(rows.column(name).is_valid())[row_ids - rows.start]
        for part in range(3):
            candidates = row_ids[present & (parts == part)][::direction]
            if len(candidates):
                passed[name, part] = _alone(
                    pa.concat_arrays([each for each in rows.slices(name, candidates[-1:]) if len(each)])
                )
    return passed


def carries(filled: Mapping[str, int], edges: Sequence[Carry]) -> list[Carry]:
    """What each range receives, given what each passes on."""
    received: list[Carry] = [{} for _ in edges]
    for direction in (1, -1):
        latest: Carry = {}
        for incoming, passed in list(zip(received, edges, strict=True))[::direction]:
            incoming |= latest
            latest |= {key: value for key, value in passed.items() if filled[key[0]] == direction}
    return received


def fill(name: str, direction: int, slices: list[pa.Array], parts: np.ndarray, carry: Carry) -> pa.Array:
    """The values with their gaps filled. A gap with nothing to fill it from stays."""
    carried = [part for part in range(3) if (name, part) in carry]
    values = pa.concat_arrays([*slices, *(carry[name, part] for part in carried)])
    present = np.asarray(values.is_valid())
    origins = np.arange(len(parts))
    for part in range(3):
        members = np.flatnonzero(parts == part)[::direction]
        latest = np.maximum.accumulate(np.where(present[members], np.arange(len(members)), -1))
        fallback = len(parts) + carried.index(part) if part in carried else members
        origins[members] = np.where(latest >= 0, members[latest], fallback)
    return values.take(origins)


def _alone(value: pa.Array) -> pa.Array:
    """A value without the rest of its column's dictionary."""
    if pa.types.is_dictionary(value.type):
        return value.dictionary_decode().dictionary_encode().cast(value.type)
    return value
