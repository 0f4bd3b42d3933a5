"""One schema for tables whose writers chose different types for a column."""

import contextlib
from collections.abc import Sequence

import pyarrow as pa

from feedline._table._text import plain_text
from feedline._table._values import BadValues
from feedline.errors import DataError

_REFUSALS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError)


def unify(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate tables that have the same columns, in any order, with no loss of any value.

    Types are widened (null to anything, int32 to int64 to float64). Where no type holds all the values exactly,
    the column becomes text.

    Args:
        tables: At least one. The first decides the order of the columns.
    """
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    return pa.table({name: _unify_column(name, [table[name] for table in tables]) for name in tables[0].column_names})


def _unify_column(name: str, parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    filled = [part for part in parts if part.null_count < len(part)] or parts
    kinds = list(dict.fromkeys(part.type for part in filled))
    if len(kinds) > 1:
        kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    with contextlib.suppress(*_REFUSALS):
        kind = pa.unify_schemas([pa.schema({name: kind}) for kind in kinds], promote_options="permissive").types[0]
        return pa.chunked_array([_cast(chunk, kind) for part in parts for chunk in part.chunks], kind)
    try:
        chunks = [plain_text(chunk) for part in parts for chunk in part.chunks]
    except BadValues:
        raise DataError(
            f"Column {name!r} holds values that do not go together: {', '.join(map(str, kinds))}."
        ) from None
    return pa.chunked_array(chunks, pa.string())


def _cast(chunk: pa.Array, kind: pa.DataType) -> pa.Array:
    return pa.nulls(len(chunk), kind) if chunk.null_count == len(chunk) else chunk.cast(kind)
