"""What the kernels that read values as numbers, text and times have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.errors import DataError

# These mean missing among numbers and dates only: elsewhere `NA` may be Namibia.
_MARKERS = (
    *("", "NA", "N/A", "n.a.", "NaN", "-NaN", "NaT", "<NA>", "NULL", "None", "nil", "missing", "\\N"),
    *("?", ".", "..", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
    *("#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
    *("0000-00-00", "0000-00-00 00:00:00"),
)
MARKERS = frozenset(marker.lower() for marker in _MARKERS)
TRUE, FALSE = pa.scalar(True), pa.scalar(False)
"""Making a scalar takes longer than a kernel's work on a short array."""
_MARKER_ARRAY = pa.array(sorted({*_MARKERS, *MARKERS}))


@dataclass(frozen=True)
class Spelling:
    """How one column writes its values as text.

    Args:
        untyped: Whether the format has only text, so that `7` may be a number.
        decimal: The decimal mark.
        thousands: The mark between groups of digits, if there is one.
        date_order: How to read 03/04/2021.
        zone: The time zone of a typed column of times.
        delimiter: That of the file in which the marks were found.
        unix_unit: The unit of a column of Unix times.
    """

    untyped: bool = False
    decimal: str = "."
    thousands: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    zone: str | None = None
    delimiter: str | None = None
    unix_unit: Literal["s", "ms", "us", "ns"] | None = None


class BadValues(DataError):
    """Values that cannot be read as asked.

    Args:
        positions: Where they are in the array.
        value: The first of them.
        cause: Completes a sentence about `value`.
    """

    def __init__(self, positions: np.ndarray, value: Any, cause: str) -> None:
        super().__init__(positions, value, cause)
        self.positions = np.asarray(positions, dtype=np.int64)
        self.value = value
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.value!r} {self.cause}"


def refuse(array: pa.Array, bad: Any, cause: str | Callable[[Any], str]) -> None:
    """Raise `BadValues` if the mask `bad` marks any value. A callable `cause` is given the first of them."""
    positions = np.flatnonzero(bad)
    if len(positions):
        value = array[positions[0]].as_py()
        raise BadValues(positions, value, cause if isinstance(cause, str) else cause(value))


def contiguous(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, of a type that Arrow's kernels take."""
    if isinstance(array, pa.ChunkedArray):
        if array.num_chunks > 1 and pa.types.is_dictionary(array.type):
            # pandas picks the narrowest indices for each part, and the joined dictionary may not fit them.
            array = array.cast(pa.dictionary(pa.int32(), array.type.value_type))
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        array = _uuids_as_text(array.storage) if array.type.extension_name == "arrow.uuid" else array.storage
    return array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array


def _uuids_as_text(uuids: pa.Array) -> pa.Array:
    start = uuids.offset * 16
    digits = memoryview(uuids.buffers()[1] or b"")[start : start + len(uuids) * 16].hex().encode()
    spelled = np.insert(np.frombuffer(digits, np.uint8).reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    text = pa.Array.from_buffers(pa.binary(36), len(uuids), [None, pa.py_buffer(spelled.tobytes())])
    return null_where(text.cast(pa.binary()).cast(pa.string()), uuids.is_null())


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which values match the whole of `pattern`. Nulls do not."""
    return np.asarray(pc.coalesce(pc.match_substring_regex(text, f"^(?:{pattern})$"), FALSE))


def mostly_match(text: pa.Array, pattern: str, share: float = 1.0) -> bool:
    """Whether that share of the values match. Where few do, the first of them settle it."""
    spare = int((1 - share) * len(text)) + 1
    if len(text) > 2 * len(first := text[: spare + 8]) and (~matches(first, pattern)).sum() > spare:
        return False
    return not len(text) or bool(matches(text, pattern).mean() >= share)


def null_where(array: pa.Array, mask: Any) -> pa.Array:
    return pc.if_else(mask, pa.scalar(None, array.type), array)


def without_exact_markers(text: pa.Array) -> pa.Array:
    return null_where(text, pc.is_in(text, _MARKER_ARRAY))


def tidy(text: pa.Array) -> pa.Array:
    """Trim `text`, put ordinary digits, spaces and signs in place of typographic ones, and null what means missing."""
    if pc.all(pc.string_is_ascii(text)).as_py() is False:
        # NFKC would also turn 10² into 102.
        text = pc.if_else(pc.match_substring_regex(text, r"\p{No}"), text, pc.utf8_normalize(text, "NFKC"))
        text = pc.replace_substring_regex(text, "[\N{MINUS SIGN}\N{EN DASH}]", "-")
        text = pc.replace_substring(text, "\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = pc.utf8_trim_whitespace(text)
    return null_where(text, pc.is_in(pc.ascii_lower(text), _MARKER_ARRAY))


def per_distinct(array: pa.Array, kernel: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`kernel(array)`, worked out once for each distinct value."""
    encoded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    return on_dictionary(encoded, kernel).take(encoded.indices)


def on_dictionary(array: pa.DictionaryArray, kernel: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`kernel` of the dictionary. Bad entries are reported by the rows that use them, and are null if none does."""
    try:
        return kernel(array.dictionary)
    except BadValues as error:
        bad = np.zeros(len(array.dictionary), dtype=bool)
        bad[error.positions] = True
    rows = np.flatnonzero(pa.array(bad).take(array.indices).fill_null(False))
    if len(rows):
        try:
            kernel(array.dictionary.take(array.indices.take(rows[:1])))
        except BadValues as first:
            raise BadValues(rows, first.value, first.cause) from None
    return kernel(null_where(array.dictionary, bad))


def bare_rows(count: int) -> pa.Table:
    """A table with no columns that still knows its length."""
    return pa.table({"": pa.nulls(count)}).select([])
