"""Parquet, cut at row groups."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedline._table import is_text
from feedline.errors import DataError
from feedline.sources._file import File
from feedline.sources._readers._reader import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    Piece,
    Reader,
    Request,
    data_columns,
    even_ranges,
    explaining_damage,
    find_columns,
    renamed,
    row_locator,
)
from feedline.sources._source import Chunk

_DICTIONARY_ROWS = 16_384
"""In a smaller row group, merging dictionaries later costs more than reading one saves."""
_NANOSECONDS = pa.timestamp("ns")
_PAGE_BYTES = 1 << 20
_BYTES_AT_ONCE = 4 << 20


class _FarTimes(DataError):
    """INT96 times, such as 9999-12-31, that 64 bits of nanoseconds cannot hold. Arrow would let them wrap around."""


class ParquetReader(Reader):
    _int96_unit = "ns"
    _surveyed: tuple[pa.Schema, Sequence[str], tuple[list[str], bool]] | None = None

    def after(self, error: Exception) -> Reader | None:
        if not isinstance(error, _FarTimes):
            return None
        twin = self.with_options()
        twin._int96_unit = "us"
        return twin

    def columns(self, file: File) -> list[str]:
        with _opened(file) as (_, parquet):
            if _int96_paths(parquet):
                self.revision = 2
            return data_columns(file, parquet.schema_arrow)

    def cut(self, file: File, wanted: int, at_least: int) -> list[Piece]:
        if not file.seekable:
            return [Piece(file)]
        with _opened(file) as (_, parquet):
            starts = _group_starts(parquet.metadata)
        groups = len(starts) - 1
        if groups < at_least:
            # Each piece has to decode its row group from the top, but all later work is shared.
            ranges = even_ranges(0, starts[-1], at_least)
        else:
            ranges = [(starts[first], starts[stop]) for first, stop in even_ranges(0, groups, wanted)]
        return [Piece(file, start, stop) for start, stop in ranges]

    def read(self, piece: Piece, request: Request) -> Iterator[Chunk]:
        file = piece.file
        with _opened(file) as (source, parquet):
            metadata = parquet.metadata
            starts = _group_starts(metadata)
            if not starts[-1]:
                return
            schema = parquet.schema_arrow
            names, may_hold_int96 = self._survey(file, schema, request)
            encoded = []
            if starts[-1] >= _DICTIONARY_ROWS * metadata.num_row_groups:
                asked = {name for name, ours in zip(names, request.columns, strict=True) if ours in request.repetitive}
                encoded = [field.name for field in schema if field.name in asked and is_text(field.type)]
            reopen = partial(_parquet_file, file, source, metadata=metadata)
            if encoded or self._int96_unit != "ns":
                parquet = reopen(read_dictionary=encoded or None, coerce_int96_timestamp_unit=self._int96_unit)
            paths = _int96_paths(parquet) if may_hold_int96 and self._int96_unit == "ns" else []
            times = paths and [name for name in names if any(f"{path}.".startswith(f"{name}.") for path in paths)]
            stop = starts[-1] if piece.stop is None else piece.stop
            for group, (row, end) in enumerate(itertools.pairwise(starts)):
                if end <= piece.start or row >= stop:
                    continue
                if times:
                    _check_times(file, reopen(coerce_int96_timestamp_unit="ms"), group, times, schema)
                for table in _decode(parquet, group, names, encoded, min(request.rows or CHUNK_ROWS, CHUNK_ROWS)):
                    first, last = max(row, piece.start), min(row + len(table), stop)
                    if first < last:
                        own = table if last - first == len(table) else table.slice(first - row, last - first)
                        yield Chunk(renamed(own, request.columns), row_locator(file, first))
                        del own
                    row += len(table)
                    del table  # before the next is decoded
                    if row >= stop:
                        break

    def _survey(self, file: File, schema: pa.Schema, request: Request) -> tuple[list[str], bool]:
        """The file's names for the requested columns, and whether any column may hold INT96 times.

        The last answer is kept, since this takes a tenth of a small file's time and the next is mostly alike.
        """
        last = self._surveyed
        if last is None or last[1] != request.columns or not last[0].equals(schema):
            answer = find_columns(file, schema.names, request.columns), any(map(_may_hold_int96, schema.types))
            last = self._surveyed = schema, request.columns, answer
        return last[2]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_surveyed": None}


@contextlib.contextmanager
def _opened(file: File) -> Iterator[tuple[pa.NativeFile, pq.ParquetFile]]:
    with file.random_access() as source, explaining_damage(file, "Parquet"):
        yield source, _parquet_file(file, source)


def _parquet_file(file: File, source: pa.NativeFile, **options: object) -> pq.ParquetFile:
    # Remote column chunks are fetched in a few large requests; local ones stream, however large the row group.
    remote, local = isinstance(source, pa.PythonFile), isinstance(source, pa.OSFile)
    return pq.ParquetFile(
        source, pre_buffer=remote, buffer_size=(1 << 20) * local, page_checksum_verification=True, **options
    )


def _may_hold_int96(kind: pa.DataType) -> bool:
    return kind == _NANOSECONDS or kind.num_fields > 0


def _int96_paths(parquet: pq.ParquetFile) -> list[str]:
    return [column.path for column in parquet.schema if column.physical_type == "INT96"]


def _check_times(file: File, coarse: pq.ParquetFile, group: int, names: list[str], schema: pa.Schema) -> None:
    table = coarse.read_row_group(group, names, use_threads=False)
    for name in names:
        try:
            table[name].cast(schema.field(name).type)
        except pa.ArrowInvalid:
            raise _FarTimes(f"{file}: column {name!r} has times before 1678 or after 2261.") from None


def _group_starts(metadata: pq.FileMetaData) -> list[int]:
    return [0, *itertools.accumulate(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))]


def _decode(
    parquet: pq.ParquetFile, position: int, names: list[str], encoded: list[str], most_rows: int
) -> Iterator[pa.Table]:
    """A row group's columns, whole where that takes no more memory, and otherwise in equal parts."""
    group = parquet.metadata.row_group(position)
    size = _decoded_size(parquet, position, set(names).difference(encoded))
    # Decoding in parts holds a page of every column at once.
    if names and group.num_rows <= most_rows and size <= max(CHUNK_BYTES, len(names) * _PAGE_BYTES // 4):
        step = max(1, len(names) * _BYTES_AT_ONCE // max(size, 1))
        runs = [names[at : at + step] for at in range(0, len(names), step)]
        yield _side_by_side([_exactly(parquet.read_row_group(position, run, use_threads=False), run) for run in runs])
        return
    parts = max(1, -(-group.num_rows // CHUNK_ROWS), -(-size // CHUNK_BYTES))
    rows = min(most_rows, max(1, -(-group.num_rows // parts)))
    batches = parquet.iter_batches(rows, [position], names, use_threads=False)
    yield from map(lambda batch: _exactly(pa.Table.from_batches([batch]), names), batches)  # noqa: C417 (holds none)


def _decoded_size(parquet: pq.ParquetFile, position: int, plain: set[str]) -> int:
    group = parquet.metadata.row_group(position)
    size = group.total_byte_size
    fields = parquet.schema_arrow if size * group.num_rows > 4 * CHUNK_BYTES else []
    if expanding := [field.name for field in fields if field.name in plain and not pa.types.is_primitive(field.type)]:
        # The footer counts a repeated value once, however long it is. The first rows show what it grows to.
        probe = next(parquet.iter_batches(32, [position], expanding, use_threads=False))
        size = max(size, probe.nbytes * group.num_rows // len(probe))
    return size


def _exactly(table: pa.Table, names: list[str]) -> pa.Table:
    """Asked for `a.b`, Arrow also gives the field `b` of a struct `a`."""
    return table if table.schema.names == names else table.select(names)


def _side_by_side(tables: list[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    schema = pa.schema(field for table in tables for field in table.schema)
    return pa.table([column for table in tables for column in table.columns], schema=schema)
