"""A source's own columns, carried through staging untouched, and given one type each when they are handed back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import Block, Blocks, RowRange, as_text, is_text, unify
from feedline.preprocessing._natural import lossless_types, natural_type
from feedline.preprocessing._parser import Parser, raw_name


@dataclass(frozen=True)
class RawColumns:
    types: Mapping[str, pa.DataType]
    nullable: frozenset[str]
    """The columns that have a missing value anywhere."""

    @classmethod
    def survey(cls, blocks: Blocks, parser: Parser, *, keep_text: bool = False) -> "RawColumns":
        """Text from a file that has no types becomes numbers where that loses nothing, unless `keep_text`."""
        typed = [name for name in parser.raw if keep_text or not parser.spellings[name].untyped]
        found = blocks.map(partial(_survey, parser.raw, typed)) if parser.raw else []
        types = {}
        for name in parser.raw:
            if name in typed:
                kind = unify([sample for block in found for sample in block[name].samples]).schema.types[0]
                types[name] = kind.value_type if pa.types.is_dictionary(kind) else kind
            else:
                types[name] = pa.type_for_alias(natural_type(block[name].lossless for block in found))
        return cls(types, frozenset(name for name in parser.raw if any(block[name].has_nulls for block in found)))

    def read(self, rows: RowRange, row_ids: np.ndarray | None = None) -> dict[str, pa.ChunkedArray]:
        return {
            name: pa.chunked_array([cast_losslessly(each, kind) for each in rows.slices(raw_name(name), row_ids)], kind)
            for name, kind in self.types.items()
        }


@dataclass(frozen=True)
class _Seen:
    samples: list[pa.Table]
    """Values of each type that the column has, from which a type for them all can be found."""
    lossless: set[str]
    has_nulls: bool


def _survey(names: Sequence[str], typed: Sequence[str], block: Block) -> dict[str, _Seen]:
    seen = {}
    for name in names:
        slices = block.rows.slices(raw_name(name))
        samples = [pa.table({name: telling_values(each)}) for each in slices] if name in typed else []
        lossless = set() if name in typed else set.intersection(*map(lossless_types, slices))
        seen[name] = _Seen(samples, lossless, any(each.null_count for each in slices))
    return seen


def telling_values(values: pa.Array) -> pa.Array:
    """An integer column's extremes, which decide whether floats can hold it; otherwise any one value."""
    if pa.types.is_integer(values.type):
        return pa.array(pc.min_max(values).as_py().values(), values.type)
    first = values.drop_null().take([0]) if values.null_count < len(values) else values.take([0])
    return first.dictionary_decode() if pa.types.is_dictionary(first.type) else first


def cast_losslessly(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    return (as_text(values) if is_text(kind) and not is_text(values.type) else values).cast(kind)
