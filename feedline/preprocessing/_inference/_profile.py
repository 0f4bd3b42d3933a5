"""What inference learns from every row of a column."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from feedline._table import (
    MARKERS,
    BadValues,
    are_plain_numbers,
    as_text,
    contiguous,
    is_text,
    matches,
    order_evidence,
    plain_text,
)
from feedline.errors import DataError
from feedline.preprocessing._inference._strays import Strays
from feedline.preprocessing.steps import SteppedSource
from feedline.sources import Chunk, Source, Workers, looks_like

_FEW_VALUES = 32
_NUMBER_OR_DATE = "number or date"
_MAGIC = {"image": (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"BM"), "audio": (b"RIFF", b"fLaC", b"OggS")}


@dataclass(frozen=True)
class Profile:
    """What must be known of a whole column: its top may be all one class, or all numbers."""

    missing: int
    values: frozenset[str] | None
    """The distinct values, if there are few."""
    seen: frozenset[str]
    """The kind of each chunk."""
    strays: Strays | None = None

    @property
    def kinds(self) -> frozenset[str]:
        either = "date" if "date" in self.seen else "number"
        return frozenset(either if kind == _NUMBER_OR_DATE else kind for kind in self.seen)

    @property
    def gist(self) -> Hashable:
        """All that the rules go by. The counts matter only beside stray words."""
        strays = self.strays
        counts = (self.missing, strays.rows, frozenset(strays.words.items())) if strays and strays.words else None
        return self.values, self.kinds, bool(self.missing), counts

    @classmethod
    def of(cls, column: pa.Array) -> Self:
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if column.null_count == len(column):
            return cls(len(column), frozenset(), frozenset(), Strays(Counter(), len(column)))
        if pa.types.is_nested(kind) or (is_bytes(kind) and media_in_bytes(column)):
            return cls(column.null_count, None, frozenset(["nested"]))
        distinct = column.unique().drop_null()
        distinct = distinct.dictionary_decode() if pa.types.is_dictionary(distinct.type) else distinct
        few = frozenset(as_text(distinct).drop_null().to_pylist()) if len(distinct) <= 2 * _FEW_VALUES else None
        declared_categorical = pa.types.is_dictionary(column.type) and pa.types.is_integer(kind)
        found = "text" if declared_categorical else _kind_of(distinct)
        numeric = found in ("number", _NUMBER_OR_DATE)
        strays = None if declared_categorical else Strays.of(column, distinct, numeric=numeric)
        return cls(column.null_count, few, frozenset(filter(None, [found])), strays)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        values = [part.values for part in parts if part.values is not None]
        few = frozenset().union(*values)
        return cls(
            sum(part.missing for part in parts),
            few if len(values) == len(parts) and len(few) <= _FEW_VALUES else None,
            frozenset().union(*(part.seen for part in parts)),
            Strays.merge([part.strays for part in parts]),
        )


def _kind_of(distinct: pa.Array) -> str | None:
    kind = distinct.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return _NUMBER_OR_DATE if _are_compact_dates(distinct) else "number"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    text = as_text(distinct).drop_null()
    if len(text) <= len(MARKERS) * 4 and {value.strip().lower() for value in text.to_pylist()} <= MARKERS:
        return None
    found = looks_like(text) or "text"
    if found != "number":
        return found
    # Postcodes and account numbers are labels, and their leading zeros show it.
    return "text" if has_leading_zeros(text) else _NUMBER_OR_DATE if _are_compact_dates(text) else found


def _are_compact_dates(values: pa.Array) -> bool:
    """Whether numbers are all like 20210304, and so are dates if other rows of their column are."""
    if re.match(r"[-+]?\d{1,7}(?!\d)", str(values[0].as_py())):
        return False
    return not any(order_evidence(some)["other"] for some in (values[:4], values))


@dataclass(frozen=True)
class Profiler:
    """Profiles a source's chunks. It passes over whatever cannot change what the first rows have shown."""

    columns: Sequence[str]
    first: Mapping[str, Profile] = field(default_factory=dict)
    first_types: Mapping[str, pa.DataType] = field(default_factory=dict)

    @classmethod
    def after(cls, head: pa.Table) -> Self:
        names = head.column_names
        types = {each.name: _value_type(each.type) for each in head.schema}
        return cls(names, merged_profiles([cls(names)(head, {})]), types)

    def __call__(self, table: pa.Table, numbers: Mapping[str, pa.Array]) -> dict[str, Profile]:
        return {name: self._profile(name, contiguous(table[name]), numbers.get(name)) for name in self.columns}

    def _profile(self, name: str, column: pa.Array, parsed: pa.Array | None) -> Profile:
        same_type = self.first_types.get(name) == _value_type(column.type)
        if same_type and _is_more_of(first := self.first[name], column, parsed):
            return replace(first, missing=column.null_count, strays=first.strays and Strays(Counter(), len(column)))
        try:
            return Profile.of(column)
        except BadValues as error:
            raise DataError(f"Column {name!r}: {error}.") from None


def _value_type(kind: pa.DataType) -> pa.DataType:
    return pa.string() if is_text(kind) else kind


def _is_more_of(first: Profile, column: pa.Array, parsed: pa.Array | None) -> bool:
    """Whether a later chunk, of the first rows' type, surely leaves their many values and their kind as they are."""
    if first.values is not None or is_bytes(column.type) or "nested" in first.seen:
        return False
    if not is_text(column.type):
        return first.seen == {"number"} or first.strays is None
    if first.seen == {"number"}:
        return (_were_read_as_digits(column, parsed) or are_plain_numbers(column)) and not has_leading_zeros(column)
    return first.seen == {"text"} and first.strays is None


def _were_read_as_digits(text: pa.Array, parsed: pa.Array | None) -> bool:
    """Whether every value has become a number, and none from a word such as `true`. It saves a second cast."""
    if parsed is None or parsed.null_count != text.null_count or not pa.types.is_string(text.type):
        return False
    characters = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    return bool(characters.size and ord("-") <= characters.min() and characters.max() <= ord("9"))


def profiles_of(source: Source, workers: Workers, columns: list[str]) -> dict[str, Profile]:
    """This reads every row of the columns."""
    if not columns:
        return {}
    parts = source.map(partial(_profile_chunks, Profiler(columns)), workers, columns, stage="Inspecting")
    if not (found := [each for part in parts for each in part]):
        filtered = isinstance(source, SteppedSource) and source.filtered
        raise DataError(
            f"No rows of {source.name} are left by the filter." if filtered else f"{source.name} has no rows."
        )
    return merged_profiles(found)


def merged_profiles(parts: Sequence[Mapping[str, Profile]]) -> dict[str, Profile]:
    return {name: Profile.merge([part[name] for part in parts]) for name in parts[0]}


def _profile_chunks(profiler: Profiler, chunks: Iterator[Chunk]) -> list[dict[str, Profile]]:
    return [profiler(chunk.table, {}) for chunk in chunks if chunk.table.num_rows]


def has_leading_zeros(values: pa.Array) -> bool:
    if values.null_count == len(values):
        return False
    text = values if pa.types.is_string(values.type) else plain_text(values)
    characters = np.frombuffer(text.buffers()[2] or b" ", np.uint8)
    starts = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    suspects = np.flatnonzero((characters.take(starts[:-1], mode="clip") == ord("0")) & (np.diff(starts) > 2))
    return bool(len(suspects) and matches(text.take(suspects), r"0\d{2,}").any())


def is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)


def media_in_bytes(values: pa.Array) -> str | None:
    """The type that the first value's bytes suggest, or None if they are text."""
    first = values.drop_null()[0].as_py()
    if first.decode(errors="ignore").encode() == first and b"\0" not in first:
        return None
    return next((kind for kind, magic in _MAGIC.items() if first.startswith(magic)), "other")
