"""A table that is stored in files."""

import bisect
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from feedline._storage import Location
from feedline._support.hashing import json_digest
from feedline._support.messages import listed
from feedline._table import contiguous, unify
from feedline.errors import DataError, SourceNotFoundError
from feedline.sources import _tasks
from feedline.sources._fields import NestedSource
from feedline.sources._file import File
from feedline.sources._listing import first_changed, list_files, with_typed_partitions
from feedline.sources._options import SourceOptions
from feedline.sources._readers._formats import BY_SUFFIX, FORMATS, format_of
from feedline.sources._readers._reader import Piece, Request, check_names
from feedline.sources._source import HEAD_BYTES, Chunk, InProcess, Source, Workers, normalize_name

T = TypeVar("T")
Url = str | os.PathLike[str] | Location

_SURVEYED_FILES = 16
"""How many files' tops are read on opening. Each of the others is checked by the task that reads it."""


def open_files(
    urls: Url | Sequence[Url],
    options: SourceOptions | None = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    optional: Collection[str] = (),
) -> Source:
    """Open files as one table.

    Args:
        urls: A file, folder, glob or URL, or a list of them.
        options: How to read them. By default, everything is detected.
        storage_options: What fsspec needs for a URL, such as credentials.
        optional: Those of `options.names` that a file without a header may lack, such as the target at prediction.
    """
    urls = [urls] if isinstance(urls, str | os.PathLike | Location) else urls
    if not urls or "" in urls:
        raise SourceNotFoundError("The source is an empty path, or an empty list of files.")
    locations = [Location.of(url, storage_options) for url in urls]
    notes: list[str] = []
    files = [file for location in locations for file in list_files(location, BY_SUFFIX, notes)]
    name = str(locations[0]) + (f" and {len(locations) - 1:,} more" if len(locations) > 1 else "")
    return FileSource(name, with_typed_partitions(files), options or SourceOptions(), notes, optional)


class FileSource(NestedSource):
    def __init__(
        self, name: str, files: list[File], options: SourceOptions, notes: list[str], optional: Collection[str]
    ) -> None:
        self.name = name
        self.notes = notes
        self.files = [file for file in files if not _is_empty(file)]
        if not self.files:
            raise DataError(f"{name} is empty." if len(files) == 1 else f"Every file of {name} is empty.")
        top = self.files[0].location.parent
        self.folder = top.path if top.is_local else top.fs.unstrip_protocol(top.path)
        self._given = options
        self._format = format_of(self.files, options)
        self._reader = FORMATS[self._format].load()(self.files[0], options, optional)
        self.untyped = self._reader.untyped
        self._head: tuple[int, pa.Table] | None = None
        self._hashed: list[tuple[File, str]] = []
        self.columns = self._survey()
        self._allow_for_later_columns()
        limit = self._reader.surveyed_bytes
        self._may_have_more = limit is not None and (
            len(self.files) > _SURVEYED_FILES
            or any(file.compression or not 0 < file.size <= limit for file in self.files)
        )
        self._publish()

    def only(self, files: Sequence[File]) -> "FileSource":
        """Some of its files, as a source of their own."""
        name = str(files[0]) + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
        return FileSource(name, list(files), self._given, [], ())

    def match(self, name: str) -> str:
        try:
            return super().match(name)
        except DataError as error:
            numbers = [f"column_{place}" for place in range(len(self.columns))] if self._reader.numbered else []
            if name in numbers:
                return self.columns[numbers.index(name)]
            hint = " If the comment that names them is no header, set the source option `header` to false."
            raise DataError(f"{error}{hint if numbers else ''}") from None

    def fingerprint(self) -> str:
        files = [(file.key, file.fingerprint(), file.partition) for file in self.files]
        self._hashed = [(file, found[1]) for file, found in zip(self.files, files, strict=True) if not file.stamp]
        return json_digest(files if self._reader.revision == 1 else [self._reader.revision, files])

    def _map_columns(
        self,
        fn: Callable[[Iterator[Chunk]], T],
        workers: Workers,
        columns: Sequence[str],
        repetitive: Collection[str],
        stage: str | None,
    ) -> list[T]:
        def run() -> list[T]:
            request = Request(list(dict.fromkeys(columns)), frozenset(repetitive))
            tasks = _tasks.plan(self._reader, self.files, workers.parallelism)
            results = _tasks.run(fn, self._reader, tasks, request, workers, stage)
            for note in request.tally.notes():
                self._note(note)
            return results

        results = self._persisting(run)
        self._assert_unchanged()
        if not results:
            raise self._no_rows()
        return results

    def _head_columns(self, rows: int) -> pa.Table:
        if self._head is None or self._head[0] < rows:
            table = self._persisting(lambda: self._read_head(max(rows, 1)))
            self._head = rows, pa.table(list(map(contiguous, table.columns)), names=table.column_names)
        return self._head[1].slice(0, rows)

    def _find_later_columns(self, workers: Workers) -> None:
        if self._may_have_more:
            tasks = _tasks.plan(self._reader, self.files, workers.parallelism)
            found = set().union(*workers.map(partial(_tasks.columns_of, self._reader), tasks, stage="Finding columns"))
            known = set(map(normalize_name, self.columns))
            # Sorted, since the order in which they are found depends on the partitioning.
            self.columns = [*self.columns, *sorted(name for name in found if normalize_name(name) not in known)]
            self._may_have_more, self._head = False, None

    def _read_head(self, rows: int) -> pa.Table:
        # A malformed row is left for `map` to report, in its place among the other errors.
        reader = self._reader.with_options(on_bad_rows="drop")
        tables: list[pa.Table] = []
        missing, size = rows, 0
        for file in self.files:
            columns = self._columns_in(file)
            for chunk in _tasks.chunks_of(reader, [Piece(file)], Request(columns, rows=missing)):
                table = chunk.table.slice(0, missing)
                for name in set(self.columns).difference(columns):
                    table = table.append_column(name, pa.nulls(len(table)))
                tables.append(table.select(self.columns))
                missing -= len(table)
                size += table.nbytes
                if not missing or size >= HEAD_BYTES:
                    return unify(tables)
        if missing == rows:
            # If that is because every row is malformed, say so instead.
            self.read(InProcess())
            raise self._no_rows()
        return unify(tables)

    def _columns_in(self, file: File) -> list[str]:
        """The source's columns that `file` has. Lacking one is an error only for those who ask for it."""
        if len(self.files) == 1 or self._reader.fills_missing_columns:
            return self.columns
        own = {normalize_name(name) for name in [*self._reader.columns(file), *file.partition]}
        return [name for name in self.columns if normalize_name(name) in own]

    def _persisting(self, work: Callable[[], T]) -> T:
        """Do `work`, and again whenever its failure teaches the reader something about the whole source."""
        while True:
            try:
                return work()
            except DataError as error:
                better = self._reader.after(error)
                if better is None:
                    self._assert_unchanged()
                    raise
            self._reader, self._head = better, None
            self._publish()

    def _assert_unchanged(self) -> None:
        """Rows of two versions of a file must not pass for one table, nor be cached as the first version's."""
        rewritten = (file for file, digest in self._hashed if file.fingerprint() != digest)
        if file := first_changed(self.files) or next(rewritten, None):
            raise DataError(f"{file} changed while it was being read. Try again once it has been written.") from None

    def _allow_for_later_columns(self) -> None:
        """A column that was added at some point is missing before it. One that goes away again is a mistake."""
        names: dict[int, set[str]] = {}

        def has(column: str, place: int) -> bool:
            if place not in names:
                file = self.files[place]
                names[place] = set(map(normalize_name, [*self._reader.columns(file), *file.partition]))
            return normalize_name(column) in names[place]

        last = len(self.files) - 1
        added: dict[int, list[str]] = {}
        for column in self.columns if last and not self._reader.fills_missing_columns else ():
            if not has(column, 0) and has(column, last):
                added.setdefault(bisect.bisect_left(range(last), True, key=partial(has, column)), []).append(column)
        for first, columns in sorted(added.items()):
            self._note(
                f"The files before {self.files[first]} have no column {listed(columns)}, so it is missing there."
            )
            self.files[:first] = [replace(file, may_lack=(*file.may_lack, *columns)) for file in self.files[:first]]

    def _survey(self) -> list[str]:
        count = min(len(self.files), _SURVEYED_FILES)
        columns: dict[str, None] = {}
        previous = None
        for step in range(count):
            file = self.files[step * (len(self.files) - 1) // max(count - 1, 1)]
            names = self._reader.columns(file)
            if (names, file.partition.keys()) == previous:
                continue
            previous = names, file.partition.keys()
            check_names(file, names)
            known, count_before = set(map(normalize_name, columns)), len(columns)
            columns |= dict.fromkeys(name for name in [*names, *file.partition] if normalize_name(name) not in known)
            if known and self._reader.fills_missing_columns and (added := list(columns)[count_before:]):
                self._note(f"Column {listed(added)} first appears in later files, and is missing in rows without it.")
        if not columns:
            raise DataError(f"{self.name} is empty: it has no columns.")
        return list(columns)

    def _publish(self) -> None:
        """Show what the reader has detected."""
        detected: dict[str, Any] = {"format": self._format}
        if len(self.files) > 1:
            # These belong to each file, not to the source.
            detected |= {"skip_rows": self._given.skip_rows, "totals_row": self._given.totals_row}
        self.options = self._reader.options.model_copy(update=detected)
        for note in self._reader.notes:
            self._note(note)

    def _no_rows(self) -> DataError:
        return DataError(f"{self.name} has a header but no rows.")


def _is_empty(file: File) -> bool:
    if file.size > 256 or (file.size and not file.compression):
        return False
    # A server may not give the size, and nothing compresses to some bytes.
    with (file if file.size else replace(file, compression=None)).stream() as stream:
        return not stream.read(1)
