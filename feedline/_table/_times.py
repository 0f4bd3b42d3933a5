"""Any column as times, and what its text shows of the order of day and month."""

import contextlib
import re
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table._clocks import TICKS
from feedline._table._text import as_text, plain_text
from feedline._table._values import Spelling, contiguous, matches, null_where, per_distinct, refuse, tidy
from feedline.errors import ConfigError

_MICROS = pa.timestamp("us")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {"sept": 9} | {name[:size]: n for n, name in enumerate(_MONTHS, 1) for size in (3, None)}
# Only abbreviations with one common meaning: IST and BST have several.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONE_HOURS |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_NAME = rf"(?P<month>{'|'.join(sorted(_MONTH_NUMBERS, key=len, reverse=True))})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)? ?(?P<half>[ap]\.?m\.?)?"
    rf" ?(?P<zone>{'|'.join(_ZONE_HOURS)})? ?(?:(?P<sign>[-+])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?"
    r"(?: ?\[[a-z_/]+\]| \([a-z ]+\)| [a-z]{3,4})?)?"
)
_TIME = rf"(?:(?:t|,? +|:|_| at ){_CLOCK})?"
_SHAPES = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",
    rf"{_WEEKDAY}(?P<either>\d\d?)(?:[-/]|\. ?)(?P<other>\d\d?)(?:[-/]|\. ?){_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_DAY}(?: of)?[-/ ]?{_NAME},?[-/ ]?{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_NAME}[-/ ]+{_DAY}(?:, ?|[-/ ]){_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_NAME} +{_DAY} {_CLOCK} (?P<year>\d{{4}})",
    rf"(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}{_TIME}",
    rf"(?P<year>[12]\d{{3}})(?P<month>\d\d)(?P<day>\d\d)(?:[t _]?{_CLOCK})?",
    r"(?P<year>[12]\d{3})[-/](?P<month>\d\d)",
    rf"{_NAME},?[-/ ](?P<year>\d{{4}})",
)
DATE_WORDS = "|".join([*(name[:3] for name in _MONTHS), "mon|tue|wed|thu|fri|sat|sun"])
"""How a date begins that does not begin with a digit."""
_UNIX_TIME = r"-?\d+(?:\.\d+)?(?:e\+?\d+)?"
_YEARS_1_TO_9999 = (-62_135_596_800, 253_402_300_800)
_FIELDS = {name for shape in _SHAPES for name in re.findall(r"<(\w+)>", shape)}
_WORDS = {
    "month": _MONTH_NUMBERS,
    "zone": _ZONE_HOURS,
    "sign": {"+": 1, "-": -1},
    "half": {f"{letter}{dot}m{end}": n for n, letter in enumerate("ap", 1) for dot in (".", "") for end in (".", "")},
}


def as_times(
    array: pa.Array | pa.ChunkedArray, spelling: Spelling, format: str | None = None
) -> tuple[pa.Array, pa.Array]:
    """Each value as the clock on the wall showed it, and as UTC; a time with no zone counts as UTC.

    Both are `timestamp[us]`, null where missing.

    Args:
        array: A column's values, of any Arrow type.
        spelling: How the column writes its values as text.
        format: A `strptime` pattern, which typed columns ignore. By default it is detected.
    """
    local, instant = _times(contiguous(array), spelling, format).flatten()
    return local, instant


def order_evidence(array: pa.Array | pa.ChunkedArray) -> Counter[str]:
    """Count the values by the order that they prove, "dmy" or "mdy".

    "either" counts those like 03/04/2021, "even" those like 03/03/2021, "plain" those whose shape leaves no doubt,
    and "other" those that are no dates.
    """
    text = tidy(plain_text(array)).drop_null()
    if _iso(text) is not None:
        return Counter(plain=len(text))
    fields = _fields(text)
    (day_first, _, dmy), (month_first, _, mdy) = _assemble(fields, True), _assemble(fields, False)
    same = day_first == month_first
    kinds = {
        "dmy": dmy & ~mdy,
        "mdy": mdy & ~dmy,
        "either": dmy & mdy & ~same,
        "even": dmy & mdy & same & (fields["either"] > 0),
        "plain": dmy & mdy & (fields["either"] == 0),
        "other": ~dmy & ~mdy,
    }
    return Counter({kind: int(mask.sum()) for kind, mask in kinds.items()})


def unix_unit(array: pa.Array | pa.ChunkedArray, known: Any = None) -> Any:
    """The unit, by their size, if these are Unix times. Where they could be that or 2021030412, `known` decides."""
    if pa.types.is_temporal(array.type) or pa.types.is_nested(array.type):
        return known
    text = tidy(plain_text(array)).drop_null()
    if not matches(text[:16], _UNIX_TIME).all() or not len(text := text.filter(matches(text, _UNIX_TIME))):
        return known
    size = float(np.quantile(np.abs(text.cast(pa.float64())), 0.9))
    evident = bool(order_evidence(text)["other"])
    if size < 1e8:  # a spreadsheet's serial number, 20210304, or a time before 1973
        return known if evident else None
    return next((unit for unit, ticks in TICKS.items() if size < 1e11 * ticks), None) if evident or known else None


def _times(array: pa.Array, spelling: Spelling, format: str | None) -> pa.StructArray:
    kind = array.type
    if pa.types.is_dictionary(kind):
        return per_distinct(array, partial(_times, spelling=spelling, format=format))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        local = pc.local_timestamp(array) if getattr(kind, "tz", None) else array
        return _pair(local.cast(_MICROS, safe=False), array.cast(_MICROS, safe=False))
    text = as_text(array)
    if format is not None:
        return per_distinct(text, partial(_parse_format, format=format))
    if spelling.unix_unit:
        return per_distinct(text, partial(_parse_unix, spelling=spelling))
    if (times := _iso(text)) is not None:
        return _pair(times, times)
    return per_distinct(text, partial(_parse, spelling=spelling))


def _pair(local: pa.Array, instant: pa.Array) -> pa.StructArray:
    return pa.StructArray.from_arrays([local, instant], ["local", "instant"])


def _iso(text: pa.Array) -> pa.Array | None:
    with contextlib.suppress(pa.ArrowInvalid):
        # A failing cast is slow, so try it on a few values first.
        text[:16].cast(_MICROS)
        return text.cast(_MICROS)
    return None


def _parse(original: pa.Array, spelling: Spelling) -> pa.StructArray:
    text = tidy(original)
    fields = _fields(text)
    if spelling.date_order is None:
        local, instant, valid = _assemble(fields, fields["either"] > 12)
        valid &= (fields["either"] == fields["other"]) | (np.maximum(fields["either"], fields["other"]) > 12)
    else:
        local, instant, valid = _assemble(fields, spelling.date_order == "dmy")
    refuse(original, np.asarray(text.is_valid()) & ~valid, partial(_cause, spelling=spelling))
    return _pair(pa.array(local, _MICROS, mask=~valid), pa.array(instant, _MICROS, mask=~valid))


def _parse_unix(original: pa.Array, spelling: Spelling) -> pa.StructArray:
    """Numbers as instants in UTC, and the rest as any date."""
    text = tidy(original)
    numeric = matches(text, _UNIX_TIME)
    seconds = np.asarray(null_where(text, ~numeric).cast(pa.float64()).fill_null(0)) / TICKS[str(spelling.unix_unit)]
    first, last = _YEARS_1_TO_9999
    refuse(
        original,
        (seconds < first) | (seconds >= last),
        f"is not a Unix time in {spelling.unix_unit}, as the others are",
    )
    times = pa.array(np.round(seconds * 10**6).astype(np.int64), _MICROS)
    return pc.if_else(numeric, _pair(times, times), _parse(null_where(original, numeric), spelling))


def _fields(text: pa.Array) -> dict[str, np.ndarray]:
    """The parts of each value as integers. Where no shape fits, the month is 0."""
    fields = {name: np.zeros(len(text), dtype=np.int64) for name in _FIELDS}
    fields["day"] += 1
    text = pc.ascii_lower(text)
    rows = np.flatnonzero(text.is_valid())
    for shape in _SHAPES:
        if not len(rows):
            break
        parts = pc.extract_regex(text.take(rows), f"^{shape}$")
        fits = np.asarray(parts.is_valid())
        if fits.any():
            for field, part in zip(parts.type, parts.drop_null().flatten(), strict=True):
                fields[field.name][rows[fits]] = _integers(field.name, part)
        rows = rows[~fits]
    return fields


def _integers(field: str, part: pa.Array) -> np.ndarray:
    if field == "fraction":
        part = pc.utf8_slice_codeunits(pc.utf8_rpad(part, 6, "0"), 0, 6)
    if field in _WORDS:
        encoded = part.dictionary_encode()
        meanings = [int(word) if word.isdigit() else _WORDS[field].get(word, 0) for word in encoded.dictionary.tolist()]
        return np.array(meanings)[np.asarray(encoded.indices)]
    values = np.asarray(pc.utf8_lpad(part, 1, "0").cast(pa.int64()))
    if field == "year":
        # POSIX's rule for two digits, which does not move with today's date.
        return np.where(np.asarray(pc.binary_length(part)) == 2, values + np.where(values < 69, 2000, 1900), values)
    return values


def _assemble(fields: dict[str, np.ndarray], day_first: bool | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Local and UTC microseconds, and which of them are times that exist."""
    either, other, hour, half = fields["either"], fields["other"], fields["hour"], fields["half"]
    day = np.where(either > 0, np.where(day_first, either, other), fields["day"])
    month = np.where(either > 0, np.where(day_first, other, either), fields["month"])
    months = ((fields["year"] - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    valid = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    valid &= (hour <= np.where(half > 0, 12, 23)) & (fields["minute"] < 60) & (fields["second"] <= 60)
    valid &= (fields["zone_hour"] < 24) & (fields["zone_minute"] < 60)
    hour = np.where(half > 0, hour % 12 + 12 * (half - 1), hour)
    seconds = ((days.astype(np.int64) * 24 + hour) * 60 + fields["minute"]) * 60 + fields["second"]
    local = seconds * 10**6 + fields["fraction"]
    offset = fields["zone"] * 60 + fields["sign"] * (fields["zone_hour"] * 60 + fields["zone_minute"])
    return local, local - offset * 60 * 10**6, valid


def _cause(value: str, spelling: Spelling) -> str:
    if not order_evidence(pa.array([value]))["other"]:
        if spelling.date_order is None:
            return "could have the day or the month first (set the source option `date_order` to dmy or mdy)"
        return f"is not a date in the column's order, {spelling.date_order} (the source option `date_order` sets it)"
    if matches(pa.array([value]), r"[\d.]+")[0]:
        return "is a number, not a date (save spreadsheet serial numbers as dates)"
    return "is not a date"


def _parse_format(original: pa.Array, format: str) -> pa.StructArray:
    # Arrow's own strptime has no %f, and takes 30 February for 2 March.
    import pandas as pd

    def parse(text: pa.Array, pattern: str) -> pa.Array:
        try:
            times = pd.to_datetime(text.to_pandas(), format=pattern, utc=True, errors="coerce")
        except ValueError as error:
            raise ConfigError(f"Cannot use the date format {format!r}: {error}") from None
        return pa.array(times).cast(_MICROS, safe=False)

    text = tidy(original)
    # pandas would give the present time for these, whatever the format.
    local = instant = null_where(parse(text, format), matches(text, "now|today"))
    refuse(original, pc.and_(text.is_valid(), instant.is_null()), f"is not a date in the format {format!r}")
    if "%z" in format or "%Z" in format:
        zone = r"(Z|[-+]\d\d:?\d\d|[A-Z][A-Za-z_/]{2,})( \d{4})?$"
        bare = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, zone, r"\2"))
        local = pc.coalesce(parse(bare, format.replace("%z", "").replace("%Z", "").strip()), instant)
    return _pair(local, instant)
