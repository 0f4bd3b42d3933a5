"""What the rest of Feedline knows of a table: ordered partitions that workers read for themselves."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from feedline._support.messages import unknown, warn
from feedline._table import Spelling, unify
from feedline.errors import DataError
from feedline.sources._options import SourceOptions
from feedline.sources._spelling import Evidence, Kind, Speller, evidence_in

__all__ = ["Chunk", "InProcess", "Source", "Spelling", "Workers"]

HEAD_BYTES = 64 << 20
SPELLING_ROWS = 10_000
SPELLING_CELLS = 500_000

T = TypeVar("T")


class Workers(Protocol):
    """Whatever runs a source's tasks. Every engine is one."""

    @property
    def parallelism(self) -> int: ...

    def map(
        self,
        fn: Callable[[Any], T],
        items: Sequence[Any],
        *,
        stage: str | None = None,
        rows_of: Callable[[T], int] | None = None,
    ) -> list[T]:
        """A function's result for each item, in order.

        Args:
            fn: Takes one item, on a worker.
            items: One for each task.
            stage: What progress reports call the work. By default there are none.
            rows_of: Says how many rows a result stands for.
        """


@dataclass(frozen=True)
class InProcess:
    """Runs tasks one after another, in the calling thread.

    Args:
        parallelism: Into how many partitions work is divided.
    """

    parallelism: int = 1

    def map(self, fn: Callable[[Any], T], items: Sequence[Any], **progress: Any) -> list[T]:
        """A function's result for each item, in order.

        Args:
            fn: Takes one item.
            items: One for each task.
            **progress: Ignored: there are no progress reports.
        """
        return [fn(item) for item in items]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a source, some tens of megabytes at most.

    Args:
        table: The rows.
        locate: Says where a row of `table` came from, such as "a.csv, line 12". It may be slow: it is for errors.
        malformed: How many rows were left out under `on_bad_rows: drop`.
    """

    table: pa.Table
    locate: Callable[[int], str]
    malformed: int = 0


class Source(ABC):
    """An opened table. Opening reads no more than footers and the top of each file."""

    name: str
    """What messages call this source."""
    columns: list[str]
    options: SourceOptions
    """The user's options, with what was detected filled in. Replaced if a later row changes how all are read."""
    notes: list[str]
    """What a user should know about how this source is read."""
    untyped: bool
    """Whether the format has only text."""
    folder: str | None = None
    """The URL of the folder that paths among the values are relative to."""
    time_index: str | None = None
    """The column that a frame's `DatetimeIndex` becomes, once `look_for` is asked for it by name."""

    _warnings: tuple[str, ...] = ()

    def warn_of(self, opening: str) -> None:
        """Give a warning for each note that begins so, whether it has been made or comes as rows are read.

        Args:
            opening: The note's first words.
        """
        self._warnings += (opening,)
        for note in self.notes:
            if note.startswith(opening):
                warn(f"{self.name}: {note}")

    @property
    def fields(self) -> list[str]:
        """The fields of nested columns, such as `user.plan`, that have been asked for. They are read like columns."""
        return []

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the rows might have."""

    @abstractmethod
    def map(
        self,
        fn: Callable[[Iterator[Chunk]], T],
        workers: Workers,
        columns: Sequence[str],
        *,
        repetitive: Collection[str] = (),
        stage: str | None = None,
    ) -> list[T]:
        """Run a function on the workers, once for each partition, and return its results in row order.

        Args:
            fn: Takes a partition's chunks, and must use them up. It may also run on rows whose result is then thrown
                away. A column's Arrow type may differ between chunks.
            workers: Whatever runs the tasks: an engine, or `InProcess()`.
            columns: The columns that the chunks have, in order.
            repetitive: Columns that may come dictionary-encoded, where that is faster.
            stage: What progress reports call the work. By default there are none.
        """

    def head(self, rows: int) -> pa.Table:
        """The first rows, whatever the partitioning; perhaps fewer, once they fill `HEAD_BYTES`.

        This reads everything, so a large source overrides it.

        Args:
            rows: How many are wanted.
        """
        return self.read(InProcess()).slice(0, rows)

    def look_for(self, workers: Workers, names: Iterable[str] | None = None) -> None:
        """Add to `columns` those that only later rows have.

        Args:
            workers: Whatever runs the tasks: an engine, or `InProcess()`.
            names: If all of these are among `columns` already, nothing is read.
        """
        if names is None or not set(map(normalize_name, names)) <= set(map(normalize_name, self.columns)):
            self._find_later_columns(workers)

    def find_fields(self, workers: Workers, columns: Sequence[str]) -> dict[str, list[str]]:
        """Every field of those columns that hold objects, by column. They are added to `fields`.

        Args:
            workers: Whatever runs the tasks: an engine, or `InProcess()`.
            columns: The columns to look into.
        """
        return {}

    def match(self, name: str) -> str:
        """The source's own name for a column.

        Args:
            name: The same name, or one that differs only in case or outer spaces.
        """
        if name in self.columns:
            return name
        known = [*self.columns, *self.fields]
        close = [column for column in known if normalize_name(column) == normalize_name(name)]
        if len(close) > 1:
            raise DataError(f"{self.name}: {name!r} could be {' or '.join(map(repr, close))}. Use the exact name.")
        if not close:
            unnamed = self.options.header is False and not self.options.names
            hint = " If its first row is a header, set the source option `header`." if unnamed else ""
            raise DataError(f"{self.name}: {unknown('column', name, known)}{hint}")
        return close[0]

    def read(self, workers: Workers, columns: Sequence[str] | None = None) -> pa.Table:
        """All the rows, with one schema.

        Args:
            workers: Whatever runs the tasks: an engine, or `InProcess()`.
            columns: The columns to read. By default all.
        """
        self.look_for(workers, columns)
        names = self.columns if columns is None else [self.match(name) for name in columns]
        tables = [table for part in self.map(_tables, workers, names, stage="Reading") for table in part]
        return unify(tables) if tables else pa.table({name: pa.nulls(0) for name in names})

    def spellings(
        self,
        workers: Workers,
        *,
        numbers: Sequence[str] = (),
        dates: Sequence[str] = (),
        fallback: Mapping[str, Spelling] | None = None,
    ) -> dict[str, Spelling]:
        """How each of these columns writes its numbers or dates.

        Args:
            workers: Whatever runs the tasks: an engine, or `InProcess()`.
            numbers: The columns to read as numbers.
            dates: The columns to read as dates.
            fallback: By column: the spelling to take where no row decides.
        """
        if not numbers and not dates:
            return {}
        rows = min(SPELLING_ROWS, SPELLING_CELLS // len(self.columns) + 100)
        head = self.head(rows)
        complete = head.num_rows < rows and head.nbytes < HEAD_BYTES // 2
        scan = None if complete else partial(self._scan, workers)
        speller = Speller(self.name, self.options, self.untyped, head, scan, self._note)
        return speller.settle(numbers, dates, fallback or {})

    def _find_later_columns(self, workers: Workers) -> None:  # noqa: B027 (most sources have none)
        pass

    def _scan(self, workers: Workers, questions: Sequence[tuple[Kind, str]]) -> Evidence:
        columns = list(dict.fromkeys(name for _, name in questions))
        return _total(self.map(partial(_gather, questions), workers, columns, stage="Checking spellings"), questions)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
            if note.startswith(self._warnings):
                warn(f"{self.name}: {note}")


def normalize_name(name: str) -> str:
    """A column's name without its case, its outer spaces, and the mark of a header that is written as a comment."""
    return (name.strip().lstrip("#").lstrip() or name.strip()).casefold()


def _tables(chunks: Iterator[Chunk]) -> list[pa.Table]:
    return [chunk.table for chunk in chunks]


def _gather(questions: Sequence[tuple[Kind, str]], chunks: Iterator[Chunk]) -> Evidence:
    return _total((evidence_in(chunk.table, questions) for chunk in chunks), questions)


def _total(parts: Iterable[Evidence], questions: Sequence[tuple[Kind, str]]) -> Evidence:
    total: Evidence = {question: Counter() for question in questions}
    for part in parts:
        for question, seen in part.items():
            total[question].update(seen)
    return total
