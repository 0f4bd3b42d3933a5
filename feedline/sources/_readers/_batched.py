"""Feather and ORC, cut at the batches in which they were written."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import pyarrow as pa

from feedline.sources._file import File
from feedline.sources._readers._reader import (
    Piece,
    Reader,
    Request,
    data_columns,
    even_ranges,
    explaining_damage,
    find_columns,
    renamed,
    row_locator,
    slices,
)
from feedline.sources._source import Chunk


@dataclass(frozen=True)
class Batches:
    schema: pa.Schema
    count: int | None
    """None for a stream, which can be read only from its start."""
    read: Callable[[int, int | None, Sequence[str]], Iterable[pa.RecordBatch]]
    """The batches from one position up to another, with at least the named columns."""


class BatchedReader(Reader):
    kind: ClassVar[str]

    @abstractmethod
    def batches(self, source: pa.NativeFile) -> Batches: ...

    def columns(self, file: File) -> list[str]:
        with self._opened(file) as batches:
            return data_columns(file, batches.schema)

    def cut(self, file: File, wanted: int, at_least: int) -> list[Piece]:
        if file.seekable:
            with self._opened(file) as batches:
                if batches.count is not None:
                    return [Piece(file, start, stop) for start, stop in even_ranges(0, batches.count, wanted)]
        return [Piece(file)]

    def read(self, piece: Piece, request: Request) -> Iterator[Chunk]:
        row = 0
        with self._opened(piece.file) as batches:
            names = find_columns(piece.file, batches.schema.names, request.columns)
            for batch in batches.read(piece.start, piece.stop, names):
                for _, table in slices(pa.Table.from_batches([batch.select(names)])):
                    yield Chunk(renamed(table, request.columns), partial(self._locate, piece.file, piece.start, row))
                    row += len(table)

    @contextlib.contextmanager
    def _opened(self, file: File) -> Iterator[Batches]:
        with file.random_access() as source, explaining_damage(file, self.kind):
            yield self.batches(source)

    def _locate(self, file: File, first_batch: int, first_row: int, row: int) -> str:
        with self._opened(file) as batches:
            earlier = batches.read(0, first_batch, batches.schema.names[:1]) if first_batch else []
            return row_locator(file, first_row + sum(map(len, earlier)))(row)


class FeatherReader(BatchedReader):
    kind = "Feather"

    def batches(self, source: pa.NativeFile) -> Batches:
        if source.read_at(6, 0) != b"ARROW1":
            source.seek(0)
            stream = pa.ipc.open_stream(source)
            return Batches(stream.schema, None, lambda start, stop, names: stream)
        footer = pa.ipc.open_file(source)

        def read(start: int, stop: int | None, names: Sequence[str]) -> Iterable[pa.RecordBatch]:
            fields = [footer.schema.get_field_index(name) for name in names]
            reader = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields))
            return map(reader.get_batch, range(footer.num_record_batches)[start:stop])

        return Batches(footer.schema, footer.num_record_batches, read)


class OrcReader(BatchedReader):
    kind = "ORC"

    def batches(self, source: pa.NativeFile) -> Batches:
        # Some builds of Arrow have no ORC, and should still read Feather.
        from pyarrow import orc

        stripes = orc.ORCFile(source)

        def read(start: int, stop: int | None, names: Sequence[str]) -> Iterable[pa.RecordBatch]:
            fields = [stripes.schema.get_field_index(name) for name in names] or [0]
            return (stripes.read_stripe(stripe, fields) for stripe in range(stripes.nstripes)[start:stop])

        return Batches(stripes.schema, stripes.nstripes, read)
