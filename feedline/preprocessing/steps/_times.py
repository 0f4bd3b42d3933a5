"""The operations on dates and times, and so also + and -. None of them knows the present time."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._support.arrays import filled, validity
from feedline._support.messages import unknown
from feedline._table import Spelling, as_times, null_where
from feedline.errors import ConfigError
from feedline.preprocessing.steps._operations import OPERATIONS, Operation, exactly, operation, times_of
from feedline.preprocessing.steps._values import MICROS_IN_DAY, Value, finite, micros

MONTHS_IN = {"year": 12, "quarter": 3, "month": 1}
SECONDS_IN = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
UNITS = [*MONTHS_IN, *SECONDS_IN]

_TIME, _DURATION = pa.timestamp("us"), pa.duration("us")
_EARLIEST, _LATEST = np.array(["0001-01-01", "10000-01-01"], "datetime64[us]").astype(np.int64).tolist()
_LONGEST = float(_LATEST - _EARLIEST)

_PARTS: dict[str, Callable[[pa.Array], pa.Array]] = {
    **{unit: getattr(pc, unit) for unit in ("year", "quarter", "month", "day", "hour", "minute", "second")},
    "week": pc.iso_week,
    "dayofmonth": pc.day,
    **dict.fromkeys(("dayofyear", "doy"), pc.day_of_year),
    **dict.fromkeys(("dayofweek", "dow"), partial(pc.day_of_week, week_start=7)),
    "isodow": partial(pc.day_of_week, count_from_zero=False),
}


def unit_named(name: str, choices: list[str]) -> str:
    unit = name.strip().lower().removesuffix("s")
    if unit not in choices:
        raise ConfigError(unknown("unit", name, choices).removesuffix("."))
    return unit


@operation("+", "DATE_ADD")
def _add(left: Value, right: Value) -> pa.Array:
    if _is_time(right):
        left, right = right, left
    if _is_time(left):
        return _within_calendar(pc.add(micros(left.clocks()), _length_of(right)))
    if left.kind == right.kind == "duration":
        return pc.add(_length_of(left), _length_of(right)).cast(_DURATION)
    return finite(pc.add(left.numbers(), right.numbers()))


@operation("-", "DATE_SUB")
def _subtract(left: Value, right: Value) -> pa.Array:
    if _is_time(right):
        return pc.subtract(*times_of(left, right))
    if _is_time(left) and right.kind in ("text", "unknown") and right.column:
        return pc.subtract(*times_of(left, right))
    if _is_time(left):
        return _within_calendar(pc.subtract(micros(left.clocks()), _length_of(right)))
    if left.kind == right.kind == "duration":
        return pc.subtract(_length_of(left), _length_of(right)).cast(_DURATION)
    return exactly(finite(pc.subtract(left.numbers(), right.numbers())), operator.sub, left, right)


@operation("interval")
def _interval(seconds: Value) -> pa.Array:
    return _whole(pc.multiply(seconds.numbers(), 1e6)).cast(_DURATION)


@operation("ADD_MONTHS")
def _add_months(value: Value, count: Value) -> pa.Array:
    """A day that the month lacks becomes its last."""
    times, months = micros(value.clocks()), _whole(count.numbers(), limit=12 * 10_000)
    old = filled(times, 0).view("datetime64[us]")
    day, month = old.astype("datetime64[D]"), old.astype("datetime64[M]")
    target = month + filled(months, 0).view("timedelta64[M]")
    last_day = (target + np.timedelta64(1, "M")).astype(day.dtype) - np.timedelta64(1, "D")
    new = np.minimum(target.astype(day.dtype) + (day - month), last_day) + (old - day)
    return _within_calendar(pa.array(new.view(np.int64), mask=~(validity(times) & validity(months))))


@operation("MAKE_DATE")
def _make_date(year: Value, month: Value, day: Value) -> pa.Array:
    """Missing where there is no such day."""
    wanted = [_whole(each.numbers(), limit=10_000) for each in (year, month, day)]
    years, months, days = (filled(each, 1) for each in wanted)
    firsts = ((years - 1970) * 12 + months - 1).view("datetime64[M]").astype("datetime64[D]")
    dates = _within_calendar(pa.array((firsts.view(np.int64) + days - 1) * MICROS_IN_DAY))
    moved = [pc.not_equal(part(dates), each) for part, each in zip((pc.year, pc.month, pc.day), wanted, strict=True)]
    return null_where(dates, pc.or_(pc.or_(*moved[:2]), moved[2]))


def _part(unit: str, value: Value) -> pa.Array:
    if value.kind == "duration":
        if unit not in ("day", "hour", "minute", "second"):
            raise ConfigError(f"a duration has days, hours, minutes and seconds, but no {unit}")
        count = partial(pc.divide, _length_of(value))
        if unit == "day":
            return count(MICROS_IN_DAY)
        size, in_next = SECONDS_IN[unit] * 10**6, 24 if unit == "hour" else 60
        return pc.subtract(count(size), pc.multiply(count(size * in_next), in_next))
    if unit in ("hour", "minute", "second") and value.kind == "text":  # a time of day, with no date
        dated = pc.replace_substring_regex(value.text(), r"^\s*(\d\d?:\d\d)", r"1970-01-01 \1")
        value = Value(dated, "time", value.scope, column=value.column)
    return _PARTS[unit](value.clocks())


OPERATIONS |= {unit.upper(): Operation(partial(_part, unit)) for unit in _PARTS}


@operation("DATE_PART")
def _named_part(name: Value, value: Value) -> pa.Array:
    unit = unit_named(name.setting("the unit"), [*_PARTS, "epoch"])
    return _epoch(value) if unit == "epoch" else _part(unit, value)


@operation("EPOCH")
def _epoch(value: Value) -> pa.Array:
    """Seconds since 1970, or a duration's seconds."""
    count = _length_of(value) if value.kind == "duration" else micros(value.instants())
    return pc.divide(count.cast(pa.float64(), safe=False), 1e6)


@operation("TO_TIMESTAMP")
def _from_epoch(seconds: Value) -> pa.Array:
    return _within_calendar(_whole(pc.multiply(seconds.numbers(), 1e6)))


@operation("DATE_TRUNC")
def _truncate(unit: Value, value: Value) -> pa.Array:
    return pc.floor_temporal(value.clocks(), unit=unit_named(unit.setting("the unit"), UNITS))


@operation("DATE_DIFF", "DATEDIFF")
def _difference(first: Value, second: Value, third: Value | None = None) -> pa.Array:
    """(unit, start, end) counts the unit's boundaries between them. (end, start) counts days."""
    if third is None:
        return pc.days_between(second.clocks(), first.clocks())
    unit = unit_named(first.setting("the unit"), UNITS)
    if unit in ("hour", "minute", "second"):
        return getattr(pc, f"{unit}s_between")(*times_of(second, third))
    start, end = second.clocks(), third.clocks()
    if unit == "month":
        return pc.add(pc.multiply(pc.years_between(start, end), 12), pc.subtract(pc.month(end), pc.month(start)))
    return getattr(pc, f"{unit}s_between")(start, end)


@operation("DATE")
def _as_date(value: Value) -> pa.Array:
    return pc.floor_temporal(value.clocks(), unit="day")


@operation("as time")
def _as_time(value: Value) -> pa.Array:
    return value.clocks()


@operation("STRPTIME")
def _parse(value: Value, form: Value) -> pa.Array:
    pattern = form.setting("the format")
    return value.apply(lambda cells: as_times(cells, Spelling(), pattern)[0])


@operation("STRFTIME")
def _format(value: Value, form: Value) -> pa.Array:
    if value.is_quoted and not form.constant:  # SQLite's order
        value, form = form, value
    if len(pattern := form.setting("the format")) > 100:
        raise ConfigError("the format can have 100 characters at most")
    return pc.strftime(pc.floor_temporal(value.clocks(), unit="second").cast(pa.timestamp("s")), pattern)


def _is_time(value: Value) -> bool:
    return (value.quoted_kind if value.is_quoted else value.kind) == "time"


def _length_of(value: Value) -> pa.Array:
    """In microseconds. A number is one of days."""
    if pa.types.is_duration(value.array.type):
        return micros(value.as_kind("duration"))
    return _whole(pc.multiply(value.numbers(), float(MICROS_IN_DAY)))


def _whole(numbers: pa.Array, limit: float = _LONGEST) -> pa.Array:
    return pc.round(null_where(numbers, pc.greater(pc.abs(numbers), float(limit)))).cast(pa.int64(), safe=False)


def _within_calendar(count: pa.Array) -> pa.Array:
    return null_where(count, pc.or_(pc.less(count, _EARLIEST), pc.greater_equal(count, _LATEST))).cast(_TIME)
