"""Any column as text, spelled so that one table saved in several formats gives the same strings."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table._values import contiguous, is_text, null_where, on_dictionary, per_distinct, refuse


def as_text(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Strings, with nulls for NaN and for empty text. A dictionary stays one, with distinct entries and no null.

    Args:
        array: A column's values, of any Arrow type.
    """
    array = contiguous(array)
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _dictionary_as_text(array)
    if is_text(kind):
        text = array.cast(pa.string())
        return null_where(text, pc.equal(text, "")) if pc.min(pc.binary_length(text)).as_py() == 0 else text
    if pa.types.is_boolean(kind):
        return pc.if_else(array, "True", "False")
    if pa.types.is_floating(kind):
        return per_distinct(array.cast(pa.float32()) if kind == pa.float16() else array, _floats_as_text)
    if pa.types.is_timestamp(kind):
        return per_distinct(array, _timestamps_as_text)
    if pa.types.is_time(kind):
        return pc.replace_substring_regex(array.cast(pa.string()), r"\.0+$", "")
    if pa.types.is_nested(kind):
        refuse(array, array.is_valid(), "is a list or an object, not a single value")
        return pa.nulls(len(array), pa.string())
    try:
        return as_text(array.cast(pa.string()))
    except pa.ArrowInvalid:
        refuse(array, [not _is_utf8(value or b"") for value in array.to_pylist()], "is not UTF-8 text")
        raise


def plain_text(array: pa.Array | pa.ChunkedArray) -> pa.StringArray:
    """`as_text`, never as a dictionary."""
    return as_text(array).cast(pa.string())


def apply_na_values(table: pa.Table, na_values: Sequence[str] | None) -> pa.Table:
    """Null the text and the numbers that `na_values` lists.

    Args:
        table: Any rows.
        na_values: The values that mean missing, as text.
    """
    if not na_values:
        return table
    markers = pa.array(na_values, pa.string())
    for position, column in enumerate(table.columns):
        if is_text(column.type) or pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            chunks = [
                chunk.take(pa.array(np.arange(len(chunk)), mask=np.asarray(pc.is_in(as_text(chunk), markers))))
                for chunk in map(contiguous, column.chunks)
            ]
            if chunks:
                table = table.set_column(
                    position, table.field(position).with_type(chunks[0].type), pa.chunked_array(chunks)
                )
    return table


def _dictionary_as_text(array: pa.DictionaryArray) -> pa.DictionaryArray:
    words = on_dictionary(array, as_text)
    if is_text(array.type) and not words.null_count:
        return pa.DictionaryArray.from_arrays(array.indices, words, safe=False)
    distinct = words.dictionary_encode()
    return pa.DictionaryArray.from_arrays(distinct.indices.take(array.indices), distinct.dictionary, safe=False)


def _floats_as_text(array: pa.Array) -> pa.Array:
    values = array.to_numpy(zero_copy_only=False)
    whole = (np.abs(values) < 2.0**63) & (values == np.trunc(values))
    integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
    # NumPy spells a fraction as Python and pandas do (1e-05); Arrow does not.
    fractions = pa.array(values[~whole].astype(str), pa.string(), mask=np.isnan(values[~whole]))
    return pc.replace_with_mask(integers, pa.array(~whole), fractions)


def _timestamps_as_text(array: pa.Array) -> pa.Array:
    if array.type.tz is None:
        return pc.replace_substring_regex(array.cast(pa.string()), r"( 00:00:00(\.0+)?|\.0+)$", "")
    return pc.replace_substring_regex(pc.strftime(array, "%Y-%m-%d %H:%M:%S%Ez"), r"\.0+([+-])", r"\1")


def _is_utf8(value: bytes) -> bool:
    return value.decode(errors="ignore").encode() == value
