"""Parquet, cut at row groups."""

import contextlib
import itertools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.sources._file import File
from feedline.sources._reader import (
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
from feedline.sources._values import is_text

_DICTIONARY_ROWS = 16_384
"""In a smaller row group, merging dictionaries later costs more than reading one saves."""


class ParquetReader(Reader):
    def columns(self, file: File) -> list[str]:
        with _opened(file) as (_, parquet):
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
            names = find_columns(file, schema.names, request.columns)
            encoded = []
            if starts[-1] >= _DICTIONARY_ROWS * metadata.num_row_groups:
                asked = {name for name, ours in zip(names, request.columns, strict=True) if ours in request.repetitive}
                encoded = [field.name for field in schema if field.name in asked and is_text(field.type)]
            if encoded:
                parquet = _parquet_file(file, source, metadata=metadata, read_dictionary=encoded)
            plain = [name for name in names if name not in encoded]
            stop = starts[-1] if piece.stop is None else piece.stop
            for group, (row, end) in enumerate(itertools.pairwise(starts)):
                if end <= piece.start or row >= stop:
                    continue
                rows = min(request.rows or CHUNK_ROWS, _rows_per_chunk(parquet, group, plain))
                for batch in parquet.iter_batches(rows, [group], names, use_threads=False):
                    first, last = max(row, piece.start), min(row + len(batch), stop)
                    if first < last:
                        table = pa.Table.from_batches([batch.slice(first - row, last - first).select(names)])
                        yield Chunk(renamed(table, request.columns), row_locator(file, first))
                    row += len(batch)
                    if row >= stop:
                        break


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


def _group_starts(metadata: pq.FileMetaData) -> list[int]:
    return [0, *itertools.accumulate(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))]


def _rows_per_chunk(parquet: pq.ParquetFile, position: int, plain: list[str]) -> int:
    """Divide a row group into equal parts, none larger than a chunk."""
    group = parquet.metadata.row_group(position)
    size = group.total_byte_size
    schema = parquet.schema_arrow if size * group.num_rows > 4 * CHUNK_BYTES else None
    if schema and (expanding := [name for name in plain if not pa.types.is_primitive(schema.field(name).type)]):
        # The footer counts a repeated value once, however long it is. The first rows show what it grows to.
        probe = next(parquet.iter_batches(32, [position], expanding, use_threads=False))
        size = max(size, probe.nbytes * group.num_rows // len(probe))
    parts = max(1, -(-group.num_rows // CHUNK_ROWS), -(-size // CHUNK_BYTES))
    return max(1, -(-group.num_rows // parts))
