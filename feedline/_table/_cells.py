"""Arrow columns from the Python values that JSON and workbook parsers give."""

import contextlib
import datetime
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from feedline._table._values import is_text

_STRINGS = b"feedline.strings"
_LIKE_NO_STRING = re.compile(r"-?[0-9]|True$|False$")


def table_of(names: Iterable[str], columns: Iterable[Sequence[Any]]) -> pa.Table:
    """A `column_of` each list of values."""
    fields, arrays = [], []
    for name, values in zip(names, columns, strict=True):
        arrays.append(column_of(values))
        fields.append(field_of(name, arrays[-1].type, values))
    return pa.table(arrays, schema=pa.schema(fields))


def field_of(name: str, kind: pa.DataType, values: Iterable[Any]) -> pa.Field:
    """Where a word has turned numbers into text, the field remembers which of its digits were text all along."""
    if not is_text(kind) or set(map(type, values)) <= {str, type(None)}:
        return pa.field(name, kind)
    strings = {value for value in values if isinstance(value, str) and _LIKE_NO_STRING.match(value)}
    return pa.field(name, kind, metadata={_STRINGS: json.dumps(sorted(strings))})


def strings_among_numbers(field: pa.Field) -> frozenset[str] | None:
    """What `field_of` remembered; None for a column whose values had one type."""
    found = (field.metadata or {}).get(_STRINGS)
    return None if found is None else frozenset(json.loads(found))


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
