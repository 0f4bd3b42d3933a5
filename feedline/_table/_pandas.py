"""Between pandas and Arrow, without losing a value."""

import contextlib
import datetime
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from feedline._table._cells import field_of
from feedline._table._values import bare_rows, is_text
from feedline.errors import DataError

_NULLABLE = {pa.bool_(): pd.BooleanDtype(), pa.uint64(): pd.UInt64Dtype()} | {
    kind: pd.Int64Dtype() for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64())
}


def to_arrow(frame: pd.DataFrame | pa.Table, columns: Collection[str] | None = None) -> pa.Table:
    """A frame's columns by position, named as text. The index is left out, unless `columns` names it."""
    if isinstance(frame, pa.Table):
        return frame if columns is None else frame.select(list(columns))
    if columns is not None and (index := time_index_of(frame)) in columns:
        frame = frame.reset_index(names=index)
    names = [str(name) for name in frame.columns]
    positions = {name: position for position, name in enumerate(names)}
    chosen = list(enumerate(names)) if columns is None else [(positions[name], name) for name in columns]
    if not chosen:
        return bare_rows(len(frame))
    fields, arrays = zip(*(_with_field(name, frame.iloc[:, at]) for at, name in chosen), strict=True)
    return pa.table(list(arrays), schema=pa.schema(fields))


def time_index_of(frame: Any) -> str | None:
    """What `reset_index` would call a pandas, Dask or Modin frame's index, if that holds times and is no column."""
    kind = getattr(getattr(frame, "index", None), "dtype", None)
    if not (pd.api.types.is_datetime64_any_dtype(kind) or isinstance(kind, pd.PeriodDtype)):
        return None
    name = "index" if frame.index.name is None else str(frame.index.name)
    return None if name in map(str, frame.columns) else name


def to_pandas(table: pa.Table, first_row: int = 0, *, nullable: Collection[str] = ()) -> pd.DataFrame:
    """The table, indexed by position. Integers and booleans in `nullable` columns do not turn into floats."""
    frame = pd.DataFrame(
        {
            name: column.to_pandas(types_mapper=_NULLABLE.get if name in nullable else None)
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
    )
    frame.index = pd.RangeIndex(first_row, first_row + table.num_rows)
    return frame


def from_ray_block(table: pa.Table) -> pa.Table:
    """Ray Data pickles the values of a column that it could not convert, such as strings beside NaN.

    Only for a Dataset's blocks: Ray refuses such columns in files, where unpickling could run a stranger's code.
    """
    for position, field in enumerate(table.schema):
        if getattr(field.type, "extension_name", None) == "ray.data.arrow_pickled_object":
            values = pd.Series(table.column(position).to_pylist(), dtype=object)
            table = table.set_column(position, *_with_field(field.name, values))
    return table


def one_value(value: Any) -> pa.Array:
    """A value as it would come in a frame's column."""
    try:
        return pa.array([value], from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return _column(pd.Series([value]))


def _with_field(name: str, series: pd.Series) -> tuple[pa.Field, pa.Array | pa.ChunkedArray]:
    try:
        column = _column(series)
    except UnicodeEncodeError as error:
        raise DataError(f"Column {name!r}: {error.object[:80]!r} holds half of a surrogate pair.") from None
    mixed = series.dtype == object and is_text(column.type) and pd.api.types.infer_dtype(series) != "string"
    return field_of(name, column.type, series.dropna() if mixed else ()), column


def _column(series: pd.Series) -> pa.Array | pa.ChunkedArray:
    # Arrow would give these as the integers and structs that they are stored in.
    if isinstance(getattr(series.dtype, "categories", series).dtype, pd.IntervalDtype | pd.PeriodDtype):
        is_period = isinstance(series.dtype, pd.PeriodDtype)
        series = series.dt.to_timestamp() if is_period else series.map(str, na_action="ignore")
    if not (series.dtype == object and _would_be_coerced(series)):
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(series, from_pandas=True)
    # Arrow has no type for these objects: arrays of several dimensions, or a mixture.
    values = series.astype(object).where(series.notna(), None)
    nested = isinstance(next(iter(values.dropna()), None), np.ndarray)
    return pa.array(values.map(_nested_lists if nested else _text, na_action="ignore"), from_pandas=True)


def _would_be_coerced(objects: pd.Series) -> bool:
    """Whether Arrow would force the later values into the first one's type or time zone."""
    if pd.api.types.infer_dtype(objects) not in ("date", "datetime", "mixed", "mixed-integer"):
        return False
    values = objects.dropna()
    kinds = set(map(type, values))
    if all(issubclass(kind, datetime.datetime) for kind in kinds):
        return len({repr(value.tzinfo) for value in values}) > 1
    return len(kinds) > 1 and any(issubclass(kind, bool | np.bool_ | datetime.date) for kind in kinds)


def _nested_lists(value: Any) -> Any:
    return np.asarray(value).tolist()


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
