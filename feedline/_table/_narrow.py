"""Columns in fewer bytes while they wait on disk, and back again with every value as it was."""

import pyarrow as pa
import pyarrow.compute as pc

_NARROWED = {b"narrowed": b""}


def narrowed(name: str, values: pa.Array) -> tuple[pa.Field, pa.Array]:
    """The column in a smaller type if one holds it exactly, with a field that says so."""
    kind = values.type
    narrow = None
    if pa.types.is_dictionary(kind) and kind.index_type == pa.int32() and len(values.dictionary) <= 1 << 15:
        narrow = _with_indices(values, pa.int8() if len(values.dictionary) <= 1 << 7 else pa.int16())
    elif kind == pa.float64() and _as_float32(values[:64]) is not None:
        narrow = _as_float32(values)
    if narrow is None:
        return pa.field(name, kind), values
    return pa.field(name, narrow.type, metadata=_NARROWED), narrow


def widened(field: pa.Field, values: pa.Array) -> pa.Array:
    """The inverse of `narrowed`, for any of the column's values."""
    if field.metadata != _NARROWED:
        return values
    return _with_indices(values, pa.int32()) if pa.types.is_dictionary(values.type) else values.cast(pa.float64())


def _with_indices(values: pa.DictionaryArray, kind: pa.DataType) -> pa.DictionaryArray:
    indices = values.indices.cast(kind, safe=False)
    return pa.DictionaryArray.from_arrays(indices, values.dictionary, ordered=values.type.ordered, safe=False)


def _as_float32(values: pa.Array) -> pa.Array | None:
    narrow = values.cast(pa.float32())
    return None if pc.not_equal(narrow, values).true_count else narrow
