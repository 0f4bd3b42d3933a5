"""A source as an engine's frame. The workers convert its text, and the driver sees only each chunk's types."""

import contextlib
import itertools
import logging
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd
import pyarrow as pa

from feedline._storage import Location
from feedline._table import plain_text, to_pandas, unify
from feedline.cache import Cache
from feedline.engine import DataFrameEngine, Frame
from feedline.preprocessing import TextConverter
from feedline.sources import Chunk, Source

logger = logging.getLogger("feedline")


@dataclass(frozen=True)
class _Converted:
    """A chunk that waits for the whole table's types to be known."""

    rows: int
    schema: pa.Schema
    with_gaps: frozenset[str]
    stored: pa.Table | Location

    def table(self) -> pa.Table:
        in_file = isinstance(self.stored, Location)
        return pa.ipc.open_stream(self.stored.read_bytes()).read_all() if in_file else self.stored


def typed_frame(source: Source, engine: DataFrameEngine, cache: Cache) -> Frame:
    converter = TextConverter.of(source, engine)
    with contextlib.nullcontext() if engine.in_process else cache.scratch() as scratch:
        if scratch:
            engine.check_shared(scratch)
        parts = source.map(partial(_convert, converter, scratch), engine, source.columns, stage="Reading")
        parts = [part for part in parts if part]
        for note in source.notes:
            logger.info("%s", note)
        if not parts:
            return engine.from_pandas(pd.DataFrame(columns=source.columns))
        chunks = list(itertools.chain(*parts))
        schema = unify([chunk.schema.empty_table() for chunk in chunks]).schema
        as_pandas = partial(_as_pandas, schema, frozenset().union(*(chunk.with_gaps for chunk in chunks)))
        starts = itertools.accumulate((sum(chunk.rows for chunk in part) for part in parts), initial=0)
        tasks = [engine.submit(partial(as_pandas, part, start)) for part, start in zip(parts, starts, strict=False)]
        return engine.reset_index(engine.from_partitions(tasks))


def _convert(converter: TextConverter, scratch: Location | None, chunks: Iterator[Chunk]) -> list[_Converted]:
    return [_stored(converter.convert(chunk), scratch) for chunk in chunks if len(chunk.table)]


def _stored(table: pa.Table, scratch: Location | None) -> _Converted:
    with_gaps = frozenset(name for name in table.column_names if table[name].null_count)
    if scratch is None:
        return _Converted(len(table), table.schema, with_gaps, table)
    file = scratch / f"{uuid.uuid4().hex}.arrow"
    with file.writing() as sink, pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return _Converted(len(table), table.schema, with_gaps, file)


def _as_pandas(schema: pa.Schema, with_gaps: frozenset[str], chunks: Sequence[_Converted], start: int) -> pd.DataFrame:
    tables = (chunk.table() for chunk in chunks)
    alike = [pa.table([_as_type(table[each.name], each.type) for each in schema], schema.names) for table in tables]
    return to_pandas(pa.concat_tables(alike), start, nullable=with_gaps)


def _as_type(column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    return plain_text(column) if kind == pa.string() else column.cast(kind, safe=not pa.types.is_floating(kind))
