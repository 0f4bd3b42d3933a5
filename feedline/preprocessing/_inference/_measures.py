"""Finds the columns that are numbers in a unit, times of day or durations. The first rows suggest, and all decide."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from feedline._support.messages import listed
from feedline._table import (
    TIME_OF_DAY,
    UnitEvidence,
    contiguous,
    is_text,
    is_typed_clock,
    matches,
    may_be_measures,
    plain_text,
    unreadable_in,
)
from feedline.preprocessing._inference._profile import Profile
from feedline.sources import Chunk, Source, Workers

_FIRST_VALUES = 200
_FEW_LABELS = 10
"""No more values than this, as in `4G` and `5G`, do as well as categories, and may be joined by `LTE`."""
_READABLE_SHARE = 0.9
_MOST_UNREADABLE = 32
_MOST_UNITS = 8


@dataclass(frozen=True)
class Measure:
    unit: str | None
    """None if the column mixes units that do not convert."""
    description: str
    """Completes a sentence that starts with the column."""
    unreadable: tuple[str, ...] = ()
    """The words, and the units, that count as missing."""


def measures_of(source: Source, workers: Workers, columns: Sequence[str]) -> dict[str, Measure]:
    """Of columns that `begins_with_units` has chosen. This reads them."""
    if not columns:
        return {}
    parts = [each for part in source.map(_evidence, workers, columns, stage="Inspecting units") for each in part]
    measures = {
        name: _measure(source, workers, name, reduce(operator.add, (part[name] for part in parts))) for name in columns
    }
    return {name: measure for name, measure in measures.items() if measure}


def begins_with_units(profile: Profile, column: pa.ChunkedArray) -> bool:
    """Whether a column's first rows suggest a measure."""
    if is_typed_clock(column.type):
        return True
    if not is_text(column.type) or "nested" in profile.kinds or profile.kinds == {"date"}:
        return False
    first = plain_text(contiguous(column).drop_null()[:_FIRST_VALUES])
    if profile.kinds == {"number"}:
        return pc.match_substring_regex(first, r"\p{Sc}").true_count > 0
    if profile.values is not None and len(profile.values) <= _FEW_LABELS:
        return False
    if 2 * matches(first, r"\d+").sum() > len(first) and matches(first, r"0\d+").any():
        # Postcodes have leading zeros too, but not the afternoon's hours with the last minutes of each.
        return bool(matches(plain_text(column), r"(?:1[3-9]|2[0-3])[45]\d(?:\d\d)?").any())
    return 2 * may_be_measures(first).sum() > len(first) and 2 * _readable(first) > len(first)


def _readable(values: pa.Array) -> int:
    seen = UnitEvidence.of(values)
    return max(seen.times_of_day, seen.durations, seen.units.total())


def _measure(source: Source, workers: Workers, column: str, seen: UnitEvidence) -> Measure | None:
    unit, readable = seen.best_unit()
    named = seen.named_units
    if unit and readable and readable >= _READABLE_SHARE * seen.values:
        found = source.map(partial(_unreadable, unit), workers, [column]) if readable < seen.values else []
        if len(unreadable := sorted(set().union(*found))) <= _MOST_UNREADABLE:
            lost = (
                f", and {seen.values - readable:,} cell(s) with {listed(unreadable)} count as missing"
                if unreadable
                else ""
            )
            bare = f", as are its {seen.units['']:,} bare number(s)" if seen.units[""] and named and unit != "1" else ""
            return Measure(unit, f"is read as {_reading(unit, named)}{bare}{lost}", tuple(unreadable))
    if 1 < len(named) <= _MOST_UNITS and seen.units.total() >= _READABLE_SHARE * seen.values:
        return Measure(None, f"mixes {listed(named)}{' and bare numbers' * bool(seen.units[''])}, which do not convert")
    return None


def _reading(unit: str, named: list[str]) -> str:
    if unit in (TIME_OF_DAY, "s"):
        return "a duration, in seconds" if unit == "s" else "a time of day, in seconds since midnight"
    if unit == "1":
        return f"a number, with {listed(named)} multiplied out"
    return f"a number in {unit!r}"


def _evidence(chunks: Iterator[Chunk]) -> list[dict[str, UnitEvidence]]:
    return [{name: UnitEvidence.of(chunk.table[name]) for name in chunk.table.column_names} for chunk in chunks]


def _unreadable(unit: str, chunks: Iterator[Chunk]) -> set[str]:
    """One more than may count as missing is enough to tell that there are too many."""
    return {
        word for chunk in chunks for word in unreadable_in(chunk.table[0], unit)[: _MOST_UNREADABLE + 1].to_pylist()
    }
