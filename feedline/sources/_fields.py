"""A field of a struct, or of a JSON object, as a column of its own: `user.plan`."""

import contextlib
import json
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import apply_na_values, contiguous, is_text, plain_text, table_of
from feedline.errors import DataError
from feedline.sources._source import SPELLING_CELLS, SPELLING_ROWS, Chunk, Source, Workers, normalize_name

T = TypeVar("T")
Path = tuple[str, ...]
"""A column's name, and the keys that lead from it to a field."""

_MOST_FIELDS = 1000
"""An object with more has keys that are data."""
JSON_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
"""Python writes NaN and Infinity, which JSON does not have. They are missing values."""


class NestedSource(Source):
    """A source whose own columns are read whole, and whose fields are taken out of them as they are asked for."""

    @abstractmethod
    def _map_columns(
        self,
        fn: Callable[[Iterator[Chunk]], T],
        workers: Workers,
        columns: Sequence[str],
        repetitive: Collection[str],
        stage: str | None,
    ) -> list[T]:
        """`map`, for columns that are no fields."""

    def _head_columns(self, rows: int) -> pa.Table:
        """`head`, without the fields."""
        return Source.head(self, rows)

    @cached_property
    def _paths(self) -> dict[str, Path]:
        return {}

    @property
    def fields(self) -> list[str]:
        return list(self._paths)

    def map(
        self,
        fn: Callable[[Iterator[Chunk]], T],
        workers: Workers,
        columns: Sequence[str],
        *,
        repetitive: Collection[str] = (),
        stage: str | None = None,
    ) -> list[T]:
        if self._paths.keys().isdisjoint(columns):
            return self._map_columns(fn, workers, columns, repetitive, stage)
        paths = {name: self._paths.get(name, (name,)) for name in columns}
        own = list(dict.fromkeys(path[0] for path in paths.values()))
        pick = partial(_picked, paths, self.options._missing)
        return self._map_columns(partial(_map_picked, fn, pick), workers, own, repetitive, stage)

    def head(self, rows: int) -> pa.Table:
        table = self._head_columns(rows)
        if not self._paths:
            return table
        paths = {name: (name,) for name in table.column_names} | self._paths
        return _picked(paths, self.options._missing, Chunk(table, lambda row: f"{self.name}, row {row + 1}")).table

    def look_for(self, workers: Workers, names: Iterable[str] | None = None) -> None:
        if names is None:
            super().look_for(workers)
        elif absent := [name for name in names if "." not in name or not self._has(name)]:
            super().look_for(workers, absent)
            for name in (name for name in absent if "." in name and not self._has(name)):
                self._adopt(name, lambda column: self._scan_paths(workers, [column])[column], or_missing=True)

    def match(self, name: str) -> str:
        if name in self._paths:
            return name
        if "." in name and name not in self.columns and normalize_name(name) not in map(normalize_name, self.columns):
            self._adopt(name, lambda column: _paths_in(column, contiguous(self._top()[column])))
        return super().match(name)

    def find_fields(self, workers: Workers, columns: Sequence[str]) -> dict[str, list[str]]:
        top = self._head_columns(SPELLING_ROWS)
        asked = set(columns)
        nested = [name for name, cells in zip(top.column_names, top.columns, strict=True) if _may_nest(cells)]
        found = {}
        for column, paths in self._scan_paths(workers, [name for name in nested if name in asked]).items():
            # Those of the first rows keep their order. The order of the rest would depend on the partitioning.
            ordered = dict.fromkeys([*_paths_in(column, contiguous(top[column])), *sorted(paths)])
            parents = {path[:-1] for path in ordered}
            leaves = {".".join(path): path for path in ordered if path not in parents}
            if 0 < len(leaves) <= _MOST_FIELDS:
                found[column] = [name for name in leaves if name not in self.columns]
                self._paths.update({name: leaves[name] for name in found[column]})
        return found

    def _top(self) -> pa.Table:
        return self._head_columns(min(SPELLING_ROWS, SPELLING_CELLS // len(self.columns) + 100))

    def _has(self, name: str) -> bool:
        with contextlib.suppress(DataError):
            return bool(self.match(name))
        return False

    def _adopt(self, name: str, paths_of: Callable[[str], Collection[Path]], *, or_missing: bool = False) -> None:
        """Make a field of `name`, if a column has it. `or_missing` accepts one whose object is null in every row."""
        wanted = normalize_name(name)
        for column in (column for column in self.columns if wanted.startswith(f"{normalize_name(column)}.")):
            paths = {".".join(path): path for path in paths_of(column)}
            close = {own: path for own, path in paths.items() if normalize_name(own) == wanted}
            self._paths.update({name: paths[name]} if name in paths else close)
            if or_missing and not paths and self._top()[column].null_count == len(self._top()):
                self._paths[name] = (column, name[len(column) + 1 :])

    def _scan_paths(self, workers: Workers, columns: list[str]) -> dict[str, set[Path]]:
        parts = self._map_columns(_paths_of_chunks, workers, columns, (), "Finding fields") if columns else []
        found = set().union(*parts)
        return {column: {path for path in found if path[0] == column} for column in columns}


def value_in(record: Mapping[Any, Any], column: str) -> Any:
    """A record's value for a column or a field. `KeyError` if it has neither that key, nor the field's object."""
    if column in record:
        return record[column]
    wanted = normalize_name(column)
    if close := [key for key in record if normalize_name(str(key)) == wanted]:
        if len(close) > 1:
            raise KeyError(column)
        return record[close[0]]
    for key in (key for key in record if wanted.startswith(f"{normalize_name(str(key))}.")):
        inner = _parsed(record[key]) if isinstance(record[key], str) else record[key]
        with contextlib.suppress(KeyError):
            return value_in(inner, column.strip()[len(str(key).strip()) + 1 :]) if isinstance(inner, Mapping) else None
        return None
    raise KeyError(column)


def _may_nest(cells: pa.ChunkedArray) -> bool:
    if pa.types.is_struct(cells.type) or pa.types.is_null(cells.type):
        return True
    if not is_text(cells.type) or cells.null_count == len(cells):
        return False
    first = cells[:8].drop_null() if cells.null_count < 8 else cells.drop_null()[:8]
    return any(_parsed(text) for text in first.to_pylist())


def _parsed(text: str | None) -> dict[str, Any] | None:
    """The object that text spells. Objects come as text from a CSV file or a database, and where their types mix."""
    if text and text.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return JSON_DECODER.decode(text)
    return None


def _paths_in(name: str, values: pa.Array) -> list[Path]:
    """The paths of every field, and of the objects on the way."""
    if pa.types.is_struct(values.type):
        inner = zip(values.type, values.flatten(), strict=True)
        below = [path for field, cells in inner for path in [(field.name,), *_paths_in(field.name, contiguous(cells))]]
    elif is_text(values.type):
        text = plain_text(values)
        objects = map(_parsed, text.filter(pc.starts_with(text, "{")).unique().to_pylist())
        below = list(dict.fromkeys(path for each in objects for path in _keys_in(each)))
    else:
        return []
    return [(name, *path) for path in below]


def _keys_in(value: Any) -> Iterator[Path]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield (key,)
        yield from ((key, *path) for path in _keys_in(inner))


def _paths_of_chunks(chunks: Iterator[Chunk]) -> set[Path]:
    tables = (chunk.table for chunk in chunks)
    return {path for each in tables for name in each.column_names for path in _paths_in(name, contiguous(each[name]))}


def _map_picked(fn: Callable[[Iterator[Chunk]], T], pick: Callable[[Chunk], Chunk], chunks: Iterator[Chunk]) -> T:
    return fn(map(pick, chunks))


def _picked(paths: Mapping[str, Path], na_values: Sequence[str], chunk: Chunk) -> Chunk:
    """The chunk with a column for each of the `paths`."""
    table, objects = chunk.table, dict[Path, list[Any]]()
    fields, columns = [], []
    for name, path in paths.items():
        own = table.select([path[0]])
        if len(path) > 1:
            own = apply_na_values(_field(name, path, contiguous(own[0]), objects, chunk.locate), na_values)
        fields.append(own.field(0))
        columns.append(own[0])
    return replace(chunk, table=pa.table(columns, schema=pa.schema(fields)))


def _field(
    name: str, path: Path, values: pa.Array, objects: dict[Path, list[Any]], locate: Callable[[int], str]
) -> pa.Table:
    """One field, as a table. `objects` keeps the text that has been parsed, for the other fields."""
    for depth, key in enumerate(path[1:], 1):
        if is_text(values.type):
            if path[:depth] not in objects:
                objects[path[:depth]] = _objects(plain_text(values).to_pylist(), ".".join(path[:depth]), locate)
            cells = objects[path[:depth]]
            for inner in path[depth:]:
                cells = [cell.get(inner) if isinstance(cell, dict) else None for cell in cells]
            return table_of([name], [cells])
        if not pa.types.is_struct(values.type) or (place := values.type.get_field_index(key)) < 0:
            return pa.table({name: pa.nulls(len(values))})
        values = contiguous(pc.struct_field(values, [place]))
    return pa.table({name: values})


def _objects(cells: list[str | None], column: str, locate: Callable[[int], str]) -> list[Any]:
    objects = list(map(_parsed, cells))
    for row, (text, parsed) in enumerate(zip(cells, objects, strict=True)):
        if parsed is None and text and text.startswith("{"):
            raise DataError(f"{locate(row)}, column {column!r}: {text[:80]!r} is not valid JSON.")
    return objects
