"""What Delta Lake and Iceberg have in common: a snapshot is a list of files, which workers read for themselves."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from feedline._storage import redact
from feedline._support.hashing import json_digest
from feedline._table import unify
from feedline.errors import DataError, FeedlineError, StorageError
from feedline.sources import _tasks
from feedline.sources._fields import NestedSource
from feedline.sources._file import File
from feedline.sources._readers._reader import Piece, Reader, Request
from feedline.sources._source import HEAD_BYTES, Chunk, Workers

T = TypeVar("T")


class SnapshotSource(NestedSource):
    """`files` are in row order. `identity` is JSON data that differs between any two snapshots or schemas."""

    untyped = False

    def __init__(self, name: str, files: Sequence[File], reader: Reader, identity: Any) -> None:
        if not files:
            raise DataError(f"{name} has no rows.")
        self.name = name
        self.columns = reader.columns(files[0])
        self.options = reader.options
        self.notes = []
        self._files = files
        self._reader = reader
        self._identity = identity

    def fingerprint(self) -> str:
        return json_digest([self._identity, [(file.location.path, file.size) for file in self._files]])

    def _map_columns(
        self,
        fn: Callable[[Iterator[Chunk]], T],
        workers: Workers,
        columns: Sequence[str],
        repetitive: Collection[str],
        stage: str | None,
    ) -> list[T]:
        request = Request(list(dict.fromkeys(columns)), frozenset(repetitive))
        tasks = _tasks.plan(self._reader, self._files, workers.parallelism)
        if results := _tasks.run(fn, self._reader, tasks, request, workers, stage):
            return results
        raise DataError(f"{self.name} has no rows.")

    def _head_columns(self, rows: int) -> pa.Table:
        tables: list[pa.Table] = []
        missing, size = rows, 0
        for chunk in _tasks.chunks_of(self._reader, map(Piece, self._files), Request(self.columns, rows=max(rows, 1))):
            tables.append(chunk.table.slice(0, missing))
            missing, size = missing - len(tables[-1]), size + tables[-1].nbytes
            if not missing or size >= HEAD_BYTES:
                break
        if not tables:
            raise DataError(f"{self.name} has no rows.")
        return unify(tables)


@contextlib.contextmanager
def translate_library_errors(what: str) -> Iterator[None]:
    """The libraries raise plain `Exception`, `ValueError` and `KeyError` for a table that they cannot read."""
    try:
        yield
    except (FeedlineError, MemoryError):
        raise
    except Exception as error:
        kind = StorageError if isinstance(error, OSError) else DataError
        raise kind(f"{what}: {redact(str(error)) or type(error).__name__}") from None
