"""Arrow columns from the Python values that JSON and workbook parsers give."""

import contextlib
import datetime
import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa


def column_of(values: Sequence[Any]) -> pa.Array:
    """The values in their own type if they share one that holds them exactly, or else as text."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {datetime.date, datetime.datetime}:
        midnight = datetime.time()
        values = [datetime.datetime.combine(v, midnight) if type(v) is datetime.date else v for v in values]
    elif len(kinds) > 1 and kinds != {int, float}:
        return _text_column(values)
    with contextlib.suppress(pa.ArrowException, OverflowError):
        return pa.array(values)
    return _text_column(values)


def text_of(value: Any) -> str:
    """One value, spelled as `as_text` spells a column of its type."""
    if isinstance(value, float):
        return "" if value != value else str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(value)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def _text_column(values: Sequence[Any]) -> pa.Array:
    return pa.array([text_of(value) or None for value in values], pa.string())
