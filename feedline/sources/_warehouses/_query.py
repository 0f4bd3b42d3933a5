"""A query's rows. It runs once, into a temporary file, so that every pass sees the same rows in the same order."""

import os
import re
import tempfile
import weakref
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import xxhash

from feedline._support import progress
from feedline._table import apply_na_values, unify
from feedline.errors import ConfigError, DataError, StorageError
from feedline.sources._frames._frame import FrameSource, RowsTask, write_stream
from feedline.sources._options import SourceOptions
from feedline.sources._source import HEAD_BYTES, Workers
from feedline.sources._warehouses._databases import Database

_UNORDERED_NOTE = (
    "The query has no ORDER BY, so the database may give the rows in another order next time, "
    "which would change a random split. Order them by a unique key."
)
_TASKS_FOR_EACH_WORKER = 2
"""At a time: the batches pass through this process's memory on their way."""


@dataclass(frozen=True)
class _Batch:
    first_row: int
    rows: int
    offset: int
    size: int


class _Result:
    """Batches in a file with no name, which is gone when this is, or when the process is killed."""

    def __init__(self, database: Database, query: str) -> None:
        self.batches: list[_Batch] = []
        digest, rows = xxhash.xxh3_128(), 0
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
            weakref.finalize(self, self._file.close)
            with progress.stage("Querying") as bar:
                for table in filter(len, database.batches(query)):
                    write_stream(table, sink := pa.BufferOutputStream())
                    digest.update(stream := sink.getvalue())
                    self.batches.append(_Batch(rows, len(table), self._file.tell(), len(stream)))
                    self._file.write(stream)
                    rows += len(table)
                    bar.advance(len(table))
            self._file.flush()
        except StorageError:
            raise
        except OSError as error:
            raise StorageError(
                f"Cannot keep the query's rows in {tempfile.gettempdir()}: {error}. TMPDIR chooses another folder."
            ) from None
        if not rows:
            raise DataError(f"{database.name}: the query gives no rows.")
        self.digest = digest.hexdigest()

    def table(self, batch: _Batch) -> pa.Table:
        return pa.ipc.open_stream(os.pread(self._file.fileno(), batch.size, batch.offset)).read_all()


class QuerySource(FrameSource):
    name = "the query"

    def __init__(self, database: Database, options: SourceOptions) -> None:
        if not options.query:
            raise ConfigError(
                f"{database.name} is a database. Say what to read with the source option `query` (--query), "
                "such as 'SELECT * FROM sales ORDER BY id'."
            )
        super().__init__(database.columns(options.query), options)
        self.name = database.name
        self._run = partial(_Result, database, options.query)
        if not re.search(r"(?i)\border\s+by\b", options.query):
            self.notes.append(_UNORDERED_NOTE)

    @cached_property
    def _result(self) -> _Result:
        return self._run()

    def fingerprint(self) -> str:
        """Of the rows themselves: no database can say whether a query would give the same ones again."""
        return self._result.digest

    def _head_columns(self, rows: int) -> pa.Table:
        tables: list[pa.Table] = []
        for batch in self._result.batches:
            tables.append(self._result.table(batch).slice(0, rows - batch.first_row))
            if batch.first_row + batch.rows >= rows or batch.offset + batch.size >= HEAD_BYTES:
                break
        return apply_na_values(unify(tables), self.options._missing)

    def _map(self, task: RowsTask, workers: Workers, columns: list[str], stage: str | None) -> list[Any]:
        batches, step = self._result.batches, workers.parallelism * _TASKS_FOR_EACH_WORKER
        results: list[Any] = []
        with progress.stage(stage or "Reading", batches[-1].first_row + batches[-1].rows) as bar:
            for start in range(0, len(batches), step):
                some = batches[start : start + step]
                tables = [(batch.first_row, self._result.table(batch).select(columns)) for batch in some]
                results += workers.map(partial(_run_on_batch, task), tables)
                bar.advance(sum(batch.rows for batch in some))
        return results


def _run_on_batch(task: RowsTask, batch: tuple[int, pa.Table]) -> Any:
    return task("the query's result", *batch)
