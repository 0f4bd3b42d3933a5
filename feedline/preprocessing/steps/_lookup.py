"""A join's table: read once, held by every worker, and stored with the preprocessor as plain JSON."""

import base64
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import Spelling, contiguous, is_text, null_where, plain_text
from feedline.errors import DataError
from feedline.preprocessing.steps._values import BadRow, Kind, Scope, Value, kind_of, micros
from feedline.sources import Chunk, InProcess, Source, Workers, normalize_name

MOST_CELLS = 20_000_000
_FEW_ROWS = 64
_BETWEEN_KEYS = "\N{INFORMATION SEPARATOR ONE}"


@dataclass(frozen=True)
class Meaning:
    """What a column's cells stand for, and how they are spelled."""

    kind: Kind
    spelling: Spelling

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["kind"], Spelling(**stored["spelling"]))

    def value(self, name: str, cells: pa.Array, scope: Scope) -> Value:
        return Value(cells, self.kind, scope, self.spelling, name)


def spelled(
    source: Source, workers: Workers, kinds: Mapping[str, Kind], known: Mapping[str, Spelling] | None = None
) -> dict[str, Meaning]:
    """Settle how the source spells these columns of its own. `known` spellings decide where no row does."""
    numbers = [name for name, kind in kinds.items() if kind in ("number", "code")]
    dates = [name for name, kind in kinds.items() if kind == "time"]
    spellings = source.spellings(workers, numbers=numbers, dates=dates, fallback=known)
    plain = Spelling(decimal=source.options.decimal or ".", date_order=source.options.date_order)
    return {name: Meaning(kind, spellings.get(name, plain)) for name, kind in kinds.items()}


def as_declared(kind: Kind, name: str, labels: Collection[str]) -> Kind:
    """A column that the config calls a category or text keeps its spelling."""
    if normalize_name(name) not in labels:
        return kind
    return "code" if kind == "number" else "text" if kind == "time" else kind


@dataclass(frozen=True, eq=False)
class LookUp:
    keys: pa.Array
    """Each row's key as text, in the form that `_key_text` gives."""
    key_kinds: Sequence[Kind]
    columns: Mapping[str, pa.Array]
    meanings: Mapping[str, Meaning]

    @classmethod
    def read(cls, source: Source, keys: Sequence[str], names: Mapping[str, str], labels: Collection[str]) -> Self:
        """`names` has the name to give each of the source's columns that is wanted."""
        here, wanted = InProcess(), list(dict.fromkeys([*keys, *names]))
        rows = sum(source.map(_count_rows, here, keys[:1]))
        if rows * len(wanted) > MOST_CELLS:
            raise DataError(
                f"{source.name} has {rows:,} rows and {len(wanted):,} columns, and a look-up table can have "
                f"{MOST_CELLS:,} cells. Choose fewer `columns`, or join it in the database."
            )
        table = source.read(here, wanted)
        cells = {name: _decoded(contiguous(table[name])) for name in wanted}
        kinds = {name: as_declared(kind_of(cells[name]), names.get(name, ""), labels) for name in wanted}
        meanings = spelled(source, here, kinds)
        values = {name: _readable(meanings[name].value(name, cells[name], Scope(len(table)))) for name in wanted}

        key_kinds = [values[name].kind for name in keys]
        text = _key_text([values[name] for name in keys], key_kinds)
        # No row can ask for one that has no key. Among codes, as in text, NA is a key like any other.
        gaps = [values[name].missing() for name in keys if values[name].kind != "code"]
        keyed = ~np.logical_or.reduce([np.asarray(each) for each in (text.is_null(), *gaps)])
        _refuse_repeats(source, text, keyed, {name: cells[name] for name in keys})
        storable = [name for name in names if _can_store(cells[name].type)]
        return cls(
            text.filter(keyed),
            key_kinds,
            {names[name]: _decoded(values[name].as_column()).filter(keyed) for name in storable},
            {names[name]: replace(meanings[name], kind=values[name].kind) for name in storable},
        )

    def only(self, names: Collection[str]) -> Self:
        return replace(self, columns={name: cells for name, cells in self.columns.items() if name in names})

    def rows_for(self, keys: Sequence[Value]) -> pa.Array:
        """The position of each key, or null."""
        text = _key_text(keys, self.key_kinds)
        if len(text) < _FEW_ROWS:  # Arrow would hash the whole table for each record
            return pa.array(map(self._positions.get, text.to_pylist()), pa.int64())
        return pc.index_in(text, self.keys, skip_nulls=True)

    def to_json(self) -> dict[str, Any]:
        # Not Arrow's own format: opening a stranger's would run the code of any extension type that it names.
        columns = [[name, asdict(self.meanings[name]), _to_json(cells)] for name, cells in self.columns.items()]
        return {"keys": self.keys.to_pylist(), "key_kinds": list(self.key_kinds), "columns": columns}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        keys = pa.array(stored["keys"], pa.string())
        columns = {name: _from_json(cells) for name, _, cells in stored["columns"]}
        if any(len(cells) != len(keys) for cells in columns.values()):
            raise ValueError("the columns of a look-up table differ in length")
        meanings = {name: Meaning.from_json(meaning) for name, meaning, _ in stored["columns"]}
        return cls(keys, stored["key_kinds"], columns, meanings)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: position for position, key in enumerate(self.keys.to_pylist())}


def _count_rows(chunks: Iterator[Chunk]) -> int:
    return sum(chunk.table.num_rows for chunk in chunks)


def _readable(value: Value) -> Value:
    """As text, if only most of its cells are of its kind."""
    try:
        value.as_kind(value.kind)
    except BadRow:
        return Value(value.array, "text", value.scope, column=value.column)
    return value


def _key_text(keys: Sequence[Value], kinds: Sequence[Kind]) -> pa.Array:
    def text_of(key: Value, kind: Kind) -> pa.Array:
        if kind == "time":
            return micros(key.instants()).cast(pa.string())
        return key.truths().cast(pa.string()) if kind == "truth" else key.keys()

    texts = list(map(text_of, keys, kinds))
    return texts[0] if len(texts) == 1 else pc.binary_join_element_wise(*texts, _BETWEEN_KEYS)


def _refuse_repeats(source: Source, text: pa.Array, keyed: np.ndarray, keys: Mapping[str, pa.Array]) -> None:
    firsts = pc.index_in(text, text).to_numpy()
    if len(repeats := np.flatnonzero(keyed & (firsts != np.arange(len(text))))):
        row = repeats[0]
        key = ", ".join(f"{name} = {cells[row].as_py()!r}" for name, cells in keys.items())
        raise DataError(
            f"{source.name} has a repeated key: rows {firsts[row] + 1:,} and {row + 1:,} both have {key}. "
            "A look-up table has one row for each key: remove the repeats, or add a column to `key`."
        )


def _decoded(cells: pa.Array) -> pa.Array:
    """In the plainest type that holds them."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if is_text(cells.type) or pa.types.is_decimal(cells.type):
        return plain_text(cells)
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float32()) if cells.type == pa.float16() else cells
        return null_where(cells, pc.is_nan(cells))
    return cells


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)


def _can_store(kind: pa.DataType) -> bool:
    return _can_store(kind.value_type) if _is_list(kind) else not pa.types.is_nested(kind)


def _to_json(cells: pa.Array) -> dict[str, Any]:
    kind = cells.type
    if _is_list(kind):
        lengths = pc.list_value_length(cells).to_pylist()
        return {"type": "list", "lengths": lengths, "values": _to_json(_decoded(cells.flatten()))}
    if _is_bytes(kind):
        encoded = [None if each is None else base64.b64encode(each).decode() for each in cells.to_pylist()]
        return {"type": "binary", "values": encoded}
    if pa.types.is_timestamp(kind):
        return {"type": "timestamp", "unit": kind.unit, "zone": kind.tz, "values": cells.view(pa.int64()).to_pylist()}
    plain = cells.view(f"int{kind.bit_width}") if pa.types.is_temporal(kind) else cells
    return {"type": str(kind), "values": plain.to_pylist()}


def _from_json(stored: Mapping[str, Any]) -> pa.Array:
    name, values = stored["type"], stored["values"]
    if name == "list":
        lengths = pa.array(stored["lengths"], pa.int32())
        edges = pa.array(np.cumsum(np.r_[0, lengths.fill_null(0)]), pa.int32())
        lists = pa.ListArray.from_arrays(edges, _from_json(values), mask=lengths.is_null())
        lists.validate(full=True)
        return lists
    if name == "binary":
        return pa.array([None if each is None else base64.b64decode(each) for each in values], pa.binary())
    kind = pa.timestamp(stored["unit"], stored["zone"]) if name == "timestamp" else pa.type_for_alias(name)
    return pa.array(values, f"int{kind.bit_width}").view(kind) if pa.types.is_temporal(kind) else pa.array(values, kind)
