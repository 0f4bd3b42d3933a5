"""Numbers that are written with a unit or a currency, and what a column's text shows of its unit."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table._clocks import TIME_UNITS, duration_seconds, time_of_day_seconds, typed_seconds
from feedline._table._numbers import as_numbers, not_numbers
from feedline._table._text import as_text, plain_text
from feedline._table._values import (
    BadValues,
    Spelling,
    contiguous,
    is_text,
    matches,
    null_where,
    per_distinct,
    refuse,
    tidy,
)

TIME_OF_DAY = "time_of_day"
"""The unit of seconds since midnight, which are written as a clock shows them."""


def _sizes(units: dict[str, float]) -> dict[str, float]:
    return {name: size for names, size in units.items() for name in names.split()}


_TIME = _sizes(TIME_UNITS)
_MULTIPLES = _sizes(
    {"1": 1, "k thousand": 1e3, "lakh lac": 1e5, "M m mn million": 1e6, "cr crore": 1e7, "b bn billion": 1e9}
)
_FAMILIES = (
    _TIME,
    _MULTIPLES,
    _sizes({"mg": 1e-3, "g gram": 1, "kg kilogram": 1e3, "tonne": 1e6, "oz": 28.349523125, "lb": 453.59237}),
    _sizes({"mm": 1e-3, "cm": 1e-2, "m metre meter": 1, "km": 1e3, "in": 0.0254, "ft": 0.3048, "mi mile": 1609.344}),
    _sizes({"ml cc": 1e-3, "cl": 1e-2, "l litre liter": 1}),
    _sizes({"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "b byte": 1, "kib": 2**10, "mib": 2**20, "gib": 2**30}),
)
"""Units that convert exactly. Any other is known only as itself."""

# Only a currency may stand before a number: `A12` and `Zone 3` are labels.
_CURRENCY = (
    r"[A-Z]{0,2}\p{Sc}|Rs\.?|kr\.?|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|MXN|ZAR|SGD|HKD|AED"
)
_LETTER = r"[A-Za-z$\x{80}-\x{FFFF}]"
"""Arrow compiles a pattern for each call, and Unicode's class of letters would take it 20 ms."""
_QUANTITY = (
    rf"^(?P<sign>[-+(]?) ?(?P<before>{_CURRENCY})? ?"
    r"(?P<number>[-+(]?[.,]?\d(?:[\d.,' ]*\d)?(?:[.,]-*)?(?:[eE][-+]?\d+)?)"
    rf" ?(?P<after>(?:{_LETTER}|/)(?:{_LETTER}|\.|/\d*)*[23]?(?: {_LETTER}{{1,6}}\.?)?)?(?P<end>[-)]?)$"
)
_ZERO = r"0(?:[.,]0+)?|[$€£¥₹] *-|- *[$€£¥₹]"
_MISSING_WITH_UNIT = r"(?i)(?:null|nan|none|n/a) \S+"
_CASE_MATTERS = re.compile(r"M|[mM](?:W|Wh|V|Pa|Hz|J|N)|[KMGT]b(?:ps)?")


def as_quantities(
    array: pa.Array | pa.ChunkedArray, spelling: Spelling, unit: str, missing: Sequence[str] = ()
) -> pa.Array:
    """`as_numbers`, in `unit`, which a bare number is in already.

    A unit that does not convert is `BadValues`, as a word is, unless it is among `missing`.
    """
    array = contiguous(array)
    if pa.types.is_time(array.type) and unit == TIME_OF_DAY:
        return typed_seconds(array)
    if is_typed_clock(array.type) and _plain(unit) in _TIME:
        return pc.divide(typed_seconds(array), _TIME[_plain(unit)])
    if pa.types.is_duration(array.type):
        refuse(array, array.is_valid(), f"is a duration, not a {_described(unit)}")
    if unit != TIME_OF_DAY and not is_text(array.type) and not pa.types.is_time(array.type):
        return as_numbers(array, spelling)
    return per_distinct(as_text(array), partial(_parse, spelling=spelling, unit=unit, missing=missing))


def unreadable_in(array: pa.Array | pa.ChunkedArray, unit: str) -> pa.Array:
    """The distinct units and words that `as_quantities` would refuse."""
    text = _tidy(plain_text(array).unique()).drop_null()
    refused = np.isnan(_times_of_day(text)) if unit == TIME_OF_DAY else _conversions(text, unit)[1].is_null()
    return _unit_or_word(text.filter(refused)).unique()


def may_be_measures(text: pa.Array) -> np.ndarray:
    """Which values are worth a look by `UnitEvidence`, whose patterns are slow to compile."""
    before = f"[^A-Za-z]|{_CURRENCY}|[PpTt]"
    return matches(text, r"[^\d]{0,5}\d.{0,60}") & matches(text, f"(?:{before}).*")


def is_typed_clock(kind: pa.DataType) -> bool:
    return pa.types.is_time(kind) or pa.types.is_duration(kind)


def numbers_before_units(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The text of the numbers that have a unit other than a currency's sign, which `as_numbers` reads itself."""
    numbers, units = _split(_tidy(plain_text(array)))
    return numbers.filter(~matches(units.fill_null(""), "[$€£¥₹]?"))


@dataclass(frozen=True)
class UnitEvidence:
    """How many of a column's values can be read in each way. The ways overlap."""

    values: int
    times_of_day: int
    durations: int
    units: Counter[str]
    """Of the values that are one number. A bare number's unit is "", and a bare zero's "0", since it fits any."""

    @classmethod
    def of(cls, array: pa.Array | pa.ChunkedArray) -> Self:
        array = contiguous(array)
        if is_typed_clock(array.type):
            count = len(array) - array.null_count
            return cls(count, count * pa.types.is_time(array.type), count, Counter())
        text, counts = _tidy(plain_text(array)).drop_null().value_counts().flatten()
        rows, zero = np.asarray(counts), matches(text, _ZERO)
        units = pc.if_else(zero, "0", _in_currency(_split(text)[1])[0])
        by_unit = pa.table({"unit": units, "rows": rows}).drop_null().group_by("unit").aggregate([("rows", "sum")])
        return cls(
            int(rows.sum()),
            int(rows[~np.isnan(time_of_day_seconds(text))].sum()),
            int(rows[~np.isnan(duration_seconds(text)) | zero].sum()),
            Counter(dict(zip(by_unit["unit"].to_pylist(), by_unit["rows_sum"].to_pylist(), strict=True))),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def named_units(self) -> list[str]:
        """The commonest first."""
        return sorted(self.units.keys() - {"", "0"}, key=lambda unit: (-self.units[unit], unit))

    def best_unit(self) -> tuple[str, int]:
        """The unit in which the most values can be read, and how many those are."""
        readings = [(TIME_OF_DAY, self.times_of_day)]
        if {"m", "y"} <= {_plain(unit).lower().removesuffix("r") for unit in self.units}:
            return readings[0]  # Beside years, `6m` would be months.
        if named := self.named_units:
            unit, bare = named[0], self.units[""]
            alike = [each for each in named if _factor(each, unit) is not None]
            mixed = any(_factor(each, unit) != 1 for each in alike)
            count = sum(self.units[each] for each in alike) + self.units["0"]
            if all(_plain(each) in _MULTIPLES for each in alike) and (mixed or (bare and unit != "m")):
                readings.append(("1", count + bare))
            else:
                # Among grams and kilograms a bare number could be either, and among bare numbers `12A` is a label.
                readings.append((unit, count + (0 if mixed or (bare > count and not _is_known(unit)) else bare)))
        return max([*readings, ("s", self.durations)], key=lambda reading: reading[1])


def _is_known(unit: str) -> bool:
    return bool(re.fullmatch(r"[$€£¥₹]", unit)) or any(_plain(unit) in family for family in _FAMILIES)


def _described(unit: str) -> str:
    return "time of day" if unit == TIME_OF_DAY else "number" if unit == "1" else f"number in {unit!r}"


def _tidy(text: pa.Array) -> pa.Array:
    text = tidy(text)
    return null_where(text, matches(text, _MISSING_WITH_UNIT))


def _split(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each value's number and its unit, which is null where the value is no quantity."""
    parts = pc.extract_regex(text, _QUANTITY)
    sign, before, number, after, end = parts.flatten()
    nothing = pa.scalar("", text.type)
    numbers = pc.coalesce(pc.binary_join_element_wise(sign, number, end, nothing), text)
    units = pc.binary_join_element_wise(before, after, nothing).fill_null("")
    return numbers, null_where(units, not_numbers(numbers) | np.asarray(text.is_null()))


def _in_currency(units: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """`$M` as `$`, a million times. Other units stay, once."""
    parts = pc.extract_regex(units, rf"^(?P<currency>{_CURRENCY})(?P<multiple>(?i:{'|'.join(_MULTIPLES)}))$")
    currency, multiple = parts.flatten()
    sizes = pa.array(_MULTIPLES.values(), pa.float64()).take(
        pc.index_in(pc.ascii_lower(multiple), pa.array(_MULTIPLES))
    )
    return pc.coalesce(currency, units), np.asarray(sizes.fill_null(1))


def _plain(unit: str) -> str:
    """A unit without its plural, its full stops and, unless that tells milli from mega, its case."""
    unit = unit.replace(".", "").replace(" ", "")
    return unit if _CASE_MATTERS.fullmatch(unit) else re.sub(r"(?<=\w\w)s$", "", unit.lower())


def _factor(written: str, unit: str) -> float | None:
    """What a number in the `written` unit must be multiplied by."""
    written, unit = _plain(written), _plain(unit)
    if written == unit:
        return 1.0
    return next((sizes[written] / sizes[unit] for sizes in _FAMILIES if written in sizes and unit in sizes), None)


def _conversions(text: pa.Array, unit: str) -> tuple[pa.Array, pa.Array]:
    """Of each tidy value, the text of a number and what brings it to `unit`. The factor is null if nothing does."""
    numbers, written = _split(text)
    written, multiples = _in_currency(written)
    names = written.dictionary_encode()
    # Beside `1.2K`, a bare 950 may well not be in thousands.
    bare = None if _MULTIPLES.get(_plain(unit), 1) > 1 and unit != "m" else 1.0
    factors = pa.array([_factor(name, unit) if name else bare for name in names.dictionary.to_pylist()], pa.float64())
    factors = pc.if_else(matches(text, _ZERO), 1.0, pc.multiply(factors.take(names.indices), multiples))
    if _plain(unit) in _TIME and unit != "m" and factors.null_count:
        durations = pa.array(
            duration_seconds(null_where(text, factors.is_valid())) / _TIME[_plain(unit)], from_pandas=True
        )
        numbers, factors = pc.if_else(durations.is_valid(), "1", numbers), pc.coalesce(factors, durations)
    return numbers, factors


def _parse(original: pa.Array, spelling: Spelling, unit: str, missing: Sequence[str]) -> pa.Array:
    text = _tidy(original)
    if missing:
        text = null_where(text, pc.is_in(_unit_or_word(text), pa.array(missing)))
    if unit == TIME_OF_DAY:
        seconds = _times_of_day(text)
        refuse(original, np.asarray(text.is_valid()) & np.isnan(seconds), "is not a time of day")
        return pa.array(seconds, from_pandas=True)
    numbers, factors = _conversions(text, unit)
    cause = f"is not a {_described(unit)}, or in a unit that converts to it"
    refuse(original, pc.and_(text.is_valid(), factors.is_null()), cause)
    try:
        return pc.multiply(as_numbers(numbers, spelling), factors)
    except BadValues as error:
        raise BadValues(error.positions, original[error.positions[0]].as_py(), error.cause) from None


def _unit_or_word(text: pa.Array) -> pa.Array:
    units = _split(text)[1]
    return pc.coalesce(null_where(units, pc.equal(units, "")), text)


def _times_of_day(text: pa.Array) -> np.ndarray:
    seconds = time_of_day_seconds(text)
    # A timetable's day, or a stopwatch's, may run past 24:00.
    late = np.isnan(seconds) & matches(text, r"\d+:[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?")
    if late.any():
        seconds[late] = duration_seconds(pc.replace_substring_regex(text.filter(late), r"^\d+:\d\d$", r"\0:00"))
    return seconds
