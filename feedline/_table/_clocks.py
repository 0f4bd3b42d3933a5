"""Times of day and durations, as seconds."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TIME_UNITS = {
    "year yr y": 31_557_600,
    "month mon mo": 2_629_800,
    "week wk w": 604_800,
    "day d": 86_400,
    "hour hr h": 3600,
    "minute min m": 60,
    "second sec s": 1,
    "millisecond msec ms": 0.001,
}
"""Each unit's names, and its seconds."""
_FIELD_SECONDS = {names.split()[0]: seconds for names, seconds in TIME_UNITS.items()}

_SECOND = r"(?P<second>[0-5]\d(?:[.,]\d+)?)"
_MINUTE = r"(?P<minute>[0-5]\d)"
_HALF = r"(?P<half>[ap])\.? ?m\.?"
_ZONE = r"(?: ?(?:z|utc|gmt|[a-z]{1,3}t|h|hrs?|uhr))?(?: ?[-+]\d\d(?::?\d\d)?)?"
_TIMES_OF_DAY = (
    rf"t?(?P<hour>[01]?\d|2[0-4]):{_MINUTE}(?::{_SECOND})?{_ZONE}",
    rf"(?P<hour>0?\d|1[0-2])(?:[:.]{_MINUTE}(?:[:.]{_SECOND})?)? ?{_HALF}{_ZONE}",
    rf"(?P<hour>[01]?\d|2[0-4])(?: ?h ?|\.){_MINUTE}(?:\.{_SECOND}| uhr)?",
    rf"(?P<hour>[01]?\d|2[0-3]){_MINUTE}{_SECOND}?",
)

_AMOUNT = r"\d+(?:\.\d+)?"
_SIGN = "(?P<sign>[-+]?)"


def _in_words(names: str) -> str:
    spellings = "|".join(f"{name}s?" if len(name) > 1 else name for name in names.split())
    return rf"(?:(?P<{names.split()[0]}>{_AMOUNT}) ?(?:{spellings})[.,:]? ?(?:and )?)?"


def _in_iso(*fields: str) -> str:
    return "".join(rf"(?:(?P<{field}>{_AMOUNT}){field[0]})?" for field in fields)


_DURATIONS = (
    rf"{_SIGN}(?:(?P<day>\d+)[.:])?(?P<hour>\d+):{_MINUTE}:{_SECOND}",
    rf"{_SIGN}(?P<minute>\d+):{_SECOND}",
    # pandas and Python print an hour less than nothing as a day less and 23 hours more.
    rf"(?P<own_day>-?\d+) ?(?:d|days?),? {_SIGN}(?P<hour>\d+):{_MINUTE}(?::{_SECOND})?",
    r"(?P<year>\d+) ?y(?:rs?|ears?)?,? ?(?P<month>\d+) ?m",
    _SIGN + "".join(map(_in_words, TIME_UNITS)),
    rf"{_SIGN}(?P<hour>\d+) ?h ?{_MINUTE}",
    rf"{_SIGN}p{_in_iso('year', 'month', 'week', 'day')}(?:t{_in_iso('hour', 'minute', 'second')})?",
)
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
"""In a second, by Arrow's name for the unit."""


def typed_seconds(array: pa.Array) -> pa.Array:
    """Of a column whose type is a time of day or a duration."""
    ticks = array.view(pa.int32() if pa.types.is_time32(array.type) else pa.int64())
    return pc.divide(ticks.cast(pa.float64(), safe=False), TICKS[array.type.unit])


def time_of_day_seconds(text: pa.Array) -> np.ndarray:
    """Since midnight on the clock that the tidy text shows, whatever its zone. NaN for anything else."""
    text = pc.replace_substring_regex(pc.ascii_lower(text), "^(?:12 )?(?:noon|midday)$", "12:00")
    return _seconds(pc.replace_substring_regex(text, "^(?:12 )?midnight$", "0:00"), _TIMES_OF_DAY)


def duration_seconds(text: pa.Array) -> np.ndarray:
    """Of tidy text such as `1h 30m`, `PT90M` or `1:30:00`; `1:30` is minutes and seconds. NaN for anything else."""
    return _seconds(pc.if_else(pc.match_substring_regex(text, r"\d"), pc.ascii_lower(text), None), _DURATIONS)


def _seconds(text: pa.Array, shapes: Sequence[str]) -> np.ndarray:
    seconds = np.full(len(text), np.nan)
    for shape in shapes:
        rows = np.flatnonzero(np.isnan(seconds))
        parts = pc.extract_regex(text.take(rows), f"^{shape}$")
        if parts.null_count < len(parts):
            fields = dict(zip(parts.type.names, parts.drop_null().flatten(), strict=True))
            seconds[rows[np.asarray(parts.is_valid())]] = _add_up(fields)
    return seconds.round(6)


def _add_up(fields: dict[str, pa.Array]) -> np.ndarray:
    def amount(name: str) -> np.ndarray:
        return np.asarray(pc.utf8_lpad(pc.replace_substring(fields[name], ",", "."), 1, "0").cast(pa.float64()))

    seconds = np.sum([amount(name) * size for name, size in _FIELD_SECONDS.items() if name in fields], axis=0)
    if "half" in fields:
        seconds = seconds % 43_200 + 43_200 * np.asarray(pc.equal(fields["half"], "p"))
    if "sign" in fields:
        seconds = np.where(pc.equal(fields["sign"], "-"), -seconds, seconds)
    return seconds + amount("own_day") * 86_400 if "own_day" in fields else seconds
