"""Any column as float64, and what its text shows of its decimal mark."""

import contextlib
import re
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table._text import as_text, plain_text
from feedline._table._values import (
    Spelling,
    contiguous,
    matches,
    null_where,
    per_distinct,
    refuse,
    tidy,
    without_exact_markers,
)

OTHER_MARK = {".": ",", ",": "."}

_DECORATIONS = (
    (r"^[$€£¥₹] *-$|^- *[$€£¥₹]$", "0"),
    (r"^([-+(]?) ?[$€£¥₹] *| *[$€£¥₹](\)?)$", r"\1\2"),
    (r"(\d[.,])--?$", r"\10"),  # a price with no cents
    (r"^\(([\d.,][^()]*)\)$", r"-\1"),
    (r"^([\d.,][\d.,' ]*)-$", r"-\1"),
    (r"(\d) ?%$", r"\1e-2"),
)
_DECORATED = r"[$€£¥₹(%]|-$"
"""What each of those needs. Looking for it spares most columns six patterns to compile."""


def as_numbers(array: pa.Array | pa.ChunkedArray, spelling: Spelling) -> pa.Array:
    """float64 values, with nulls for NaN, blanks and markers such as `n/a`. Anything else is `BadValues`.

    Args:
        array: A column's values, of any Arrow type.
        spelling: How the column writes its values as text.
    """
    array = contiguous(array)
    kind = array.type
    if pa.types.is_dictionary(kind):
        return per_distinct(array, partial(as_numbers, spelling=spelling))
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return array.cast(pa.float64(), safe=False)
    if pa.types.is_floating(kind):
        return _without_nan(array.cast(pa.float64()))
    if pa.types.is_decimal(kind):
        # By way of text, because Arrow's direct cast does not always give the nearest float.
        return array.cast(pa.string()).cast(pa.float64())
    text = array if pa.types.is_string(kind) else as_text(array)
    if spelling.decimal == "." and (numbers := _plain(text)) is not None:
        return numbers
    return per_distinct(text, partial(_parse, spelling=spelling))


def decimal_evidence(array: pa.Array | pa.ChunkedArray) -> Counter[str]:
    """Count the values by the decimal mark that they prove, "." or ",".

    "1.234" and "1,234" count the values of those shapes, which prove nothing; "whole" counts those with neither
    mark, and "other" those that are no numbers.
    """
    text = plain_text(array)
    if (numbers := _plain(text)) is not None:
        text = text.filter(numbers.is_valid())
        pointed = pc.match_substring(text, ".").true_count
        unclear = int(matches(text, r"[-+]?[1-9]\d{0,2}\.\d{3}").sum()) if pointed else 0
        return Counter({".": pointed - unclear, "1.234": unclear, "whole": len(text) - pointed})
    text = _undecorated(text).drop_null()
    point, comma = (matches(text, _pattern(mark, OTHER_MARK[mark])) for mark in ".,")
    has_point, has_comma = (np.asarray(pc.match_substring(text, mark)) for mark in ".,")
    kinds = {
        ".": point & ~comma,
        ",": comma & ~point,
        "1.234": point & comma & has_point,
        "1,234": point & comma & has_comma,
        "whole": point & comma & ~has_point & ~has_comma,
        "other": ~point & ~comma,
    }
    return Counter({kind: int(mask.sum()) for kind, mask in kinds.items()})


def not_numbers(text: pa.Array) -> np.ndarray:
    """Which values are neither missing nor numbers, under any spelling."""
    text = _undecorated(text)
    return np.asarray(text.is_valid()) & ~matches(text, "|".join(_pattern(*marks) for marks in OTHER_MARK.items()))


def are_plain_numbers(text: pa.Array) -> bool:
    """Whether all that is not missing is written as a program writes numbers. This costs only a cast."""
    return _plain(text.dictionary if pa.types.is_dictionary(text.type) else text) is not None


def _plain(text: pa.Array) -> pa.Array | None:
    """The numbers, if Arrow's own cast can read them."""
    with contextlib.suppress(pa.ArrowInvalid):
        return _without_nan(text.cast(pa.float64()))
    with contextlib.suppress(pa.ArrowInvalid):
        return _without_nan(without_exact_markers(text).cast(pa.float64()))
    return None


def _without_nan(numbers: pa.Array) -> pa.Array:
    nan = pc.is_nan(numbers)
    return null_where(numbers, nan) if nan.true_count else numbers


def _undecorated(text: pa.Array) -> pa.Array:
    """Rewrite currency signs, accountants' negatives and percentages."""
    text = tidy(text)
    for pattern, replacement in _DECORATIONS if pc.match_substring_regex(text, _DECORATED).true_count else ():
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _pattern(decimal: str, thousands: str) -> str:
    mark, gap = re.escape(decimal), f"[{re.escape(thousands)}' ]"
    # The last choice is Indian grouping: 12,34,567.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:{gap}\d\d)+{gap}\d{{3}}"
    return rf"(?i)[-+]?(?:(?:(?:{whole})(?:{mark}\d*)?|{mark}\d+)(?:e[-+]?\d+)?|inf|infinity)"


def _parse(original: pa.Array, spelling: Spelling) -> pa.Array:
    text = _undecorated(original)
    # A column of booleans is one of numbers in Parquet, so it must be in CSV too.
    text = pc.replace_substring_regex(pc.replace_substring_regex(text, "(?i)^true$", "1"), "(?i)^false$", "0")
    thousands = spelling.thousands or OTHER_MARK[spelling.decimal]
    readable = matches(text, _pattern(spelling.decimal, thousands))
    if spelling.decimal == "." and not spelling.thousands:
        readable &= ~matches(text, r"[-+]?\d+,\d{3}(?:e-2)?")
    refuse(original, np.asarray(text.is_valid()) & ~readable, partial(_cause, spelling=spelling))
    text = pc.replace_substring_regex(text, f"[{re.escape(thousands)}' ]", "")
    return pc.replace_substring(text, spelling.decimal, ".").cast(pa.float64())


def _cause(value: str, spelling: Spelling) -> str:
    if decimal_evidence(pa.array([value]))["other"]:
        return "is not a number"
    return (
        f"is not a number written like the others, with {spelling.decimal!r} as the decimal mark "
        "(the source options `decimal` and `thousands` set the marks)"
    )
