"""What every library's frame has in common as a source: chunks, error positions and a fingerprint of its contents."""

import io
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
import xxhash

from feedline._support.messages import listed
from feedline._table import apply_na_values, cut
from feedline.errors import DataError, FeedlineError
from feedline.sources._fields import NestedSource
from feedline.sources._options import SourceOptions
from feedline.sources._readers._reader import CHUNK_ROWS
from feedline.sources._source import Chunk, Workers, normalize_name

T = TypeVar("T")

_CHUNK_CELLS = 8_000_000

RowsTask = Callable[[str, int, pa.Table], Any]
"""Takes what messages call some rows, the number of the first of them, and the rows."""


class FrameSource(NestedSource):
    name = "the frame"
    untyped = False

    def __init__(self, names: Sequence[Any], options: SourceOptions, time_index: str | None = None) -> None:
        self.columns = [str(name) for name in names]
        self.options = options
        self.notes = []
        self.time_index = time_index
        if repeated := [name for name, count in Counter(self.columns).items() if count > 1]:
            places = [index + 1 for index, name in enumerate(self.columns) if name == repeated[0]]
            whose = f"{self.name.capitalize()}'s"
            raise DataError(f"{whose} columns {listed(places)} have one name, {repeated[0]!r}. Rename one.")

    def look_for(self, workers: Workers, names: Iterable[str] | None = None) -> None:
        names = None if names is None else list(names)
        absent = set(map(normalize_name, names or ())).difference(map(normalize_name, self.columns))
        if self.time_index and normalize_name(self.time_index) in absent:
            self.columns = [*self.columns, self.time_index]
        super().look_for(workers, names)

    @property
    def _every_column(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, self.time_index])) if self.time_index else self.columns

    def _map_columns(
        self,
        fn: Callable[[Iterator[Chunk]], T],
        workers: Workers,
        columns: Sequence[str],
        repetitive: Collection[str],
        stage: str | None,
    ) -> list[T]:
        results = self._map(partial(_attempt, fn, self.options._missing), workers, list(columns), stage)
        # Raised here, so that the first bad row is the one reported however the tasks were timed.
        for result in results:
            if isinstance(result, FeedlineError):
                raise result
        return results

    @abstractmethod
    def _map(self, task: RowsTask, workers: Workers, columns: list[str], stage: str | None) -> list[Any]: ...


def _attempt(fn: Callable[..., T], na_values: Any, name: str, first_row: int, table: pa.Table) -> T | FeedlineError:
    rows = max(1, min(CHUNK_ROWS, _CHUNK_CELLS // max(table.num_columns, 1)))
    try:
        return fn(
            Chunk(apply_na_values(table[start:stop], na_values), partial(_locate, name, first_row + start))
            for start, stop in cut(0, table.num_rows, rows)
        )
    except FeedlineError as error:
        return error


def _locate(name: str, first_row: int, row: int) -> str:
    return f"{name}, position {first_row + row}"


def hash_partition(name: str, first_row: int, table: pa.Table) -> str:
    return content_hash(table)


class _HashingSink(io.RawIOBase):
    def __init__(self) -> None:
        self.hash = xxhash.xxh3_128()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return len(data)


def content_hash(table: pa.Table) -> str:
    sink = _HashingSink()
    write_stream(table.replace_schema_metadata(), sink)
    return sink.hash.hexdigest()


def write_stream(table: pa.Table, sink: Any) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
