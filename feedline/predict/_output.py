"""Writes predictions: one file in the format that its name gives, or a folder of Parquet parts. Whole or absent."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from feedline._execution import Handle, TaskRunner
from feedline._storage import Location, draft_home, writing_parts
from feedline._support import progress
from feedline._support.extras import require
from feedline._support.messages import unknown
from feedline._table import as_text, is_text
from feedline.errors import ConfigError, DataError

_SHEET_ROWS = 1_048_575
_FORMULA = r"^[=@\t\r]|^[-+]."
_NUMBER = r"^[-+][\d.,]+([eE][-+]?\d+)?%?$"


@dataclass(frozen=True)
class Output:
    location: Location
    suffix: str | None
    """None for a folder."""
    compression: str | None = None

    @classmethod
    def at(cls, url: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> Output:
        location = Location.of(url, storage_options)
        name = location.name.lower()
        if os.fspath(url).endswith("/") or "." not in name or location.is_folder():
            return cls(location, None)
        compression = fsspec.utils.infer_compression(name)
        suffix = os.path.splitext(os.path.splitext(name)[0] if compression else name)[1]
        output = cls(location, suffix, compression)
        if suffix not in _WRITERS:
            raise ConfigError(f"Cannot write {location}. {unknown('file type', suffix, _WRITERS)}")
        if compression and not output.is_text:
            raise ConfigError(f"Cannot write {location}: only CSV and TSV files can be compressed.")
        return output

    @property
    def is_folder(self) -> bool:
        return self.suffix is None

    @property
    def is_text(self) -> bool:
        return self.suffix in (".csv", ".tsv")

    def check_reachable(self, engine: TaskRunner) -> None:
        """A folder's parts are written by the workers, and a single file by this process."""
        if self.is_folder:
            engine.check_shared(draft_home(self.location))

    def refuse_to_replace(self, sources: Iterable[Location]) -> None:
        own = _resolved(self.location)
        if any(own in (path := _resolved(each), path.rpartition("/")[0]) for each in sources):
            raise ConfigError(f"Predictions at {self.location} would replace their own source. Choose another output.")

    def write(self, engine: TaskRunner, tables: Sequence[Handle], rows: Sequence[int]) -> None:
        if self.suffix is None:
            with writing_parts(self.location, len(tables), ".parquet") as files:
                tasks = [
                    engine.submit(partial(_write_part, file), each) for file, each in zip(files, tables, strict=True)
                ]
                engine.run(tasks, stage="Predicting", rows=rows)
            return
        if self.suffix == ".xlsx" and sum(rows) > _SHEET_ROWS:
            raise DataError(
                f"A worksheet holds {_SHEET_ROWS:,} rows, but there are {sum(rows):,}. Write CSV or Parquet."
            )
        with self.location.writing() as file, contextlib.ExitStack() as stack:
            sink = (
                stack.enter_context(fsspec.compression.compr[self.compression](file, mode="wb"))
                if self.compression
                else file
            )
            _WRITERS[self.suffix](_a_few_at_a_time(engine, tables, rows), sink)


def _resolved(location: Location) -> str:
    return os.path.realpath(location.path) if location.is_local else str(location).rstrip("/")


def _a_few_at_a_time(engine: TaskRunner, tables: Sequence[Handle], rows: Sequence[int]) -> Iterator[pa.Table]:
    """One file has one writer, so the rows pass through this process, though never all at once."""
    with progress.stage("Predicting", sum(rows)) as bar:
        for start in range(0, len(tables), engine.parallelism):
            for table in engine.gather(tables[start : start + engine.parallelism]):
                yield table
                bar.advance(len(table))


def _write_part(file: Location, table: pa.Table) -> None:
    with file.writing() as sink:
        pq.write_table(table, sink)


def _write_with(open_writer: Callable[..., Any], tables: Iterator[pa.Table], sink: IO[bytes]) -> None:
    first = next(tables)
    with open_writer(sink, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _write_delimited(delimiter: str, tables: Iterator[pa.Table], sink: IO[bytes]) -> None:
    options = pyarrow.csv.WriteOptions(delimiter=delimiter)
    _write_with(partial(pyarrow.csv.CSVWriter, write_options=options), map(_for_spreadsheets, tables), sink)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """A spreadsheet would run text such as `=1+1`. It shows it as text after an apostrophe."""
    columns = [_without_formulas(each) if is_text(each.type) else each for each in map(_flat, table.columns)]
    return pa.table(columns, names=_without_formulas(pa.array(table.column_names)).to_pylist())


def _without_formulas(text: pa.Array) -> pa.Array:
    risky = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _flat(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """A column as single values, spelled as pandas would."""
    if pa.types.is_nested(column.type):
        return pa.array(
            [None if each is None else json.dumps(each, default=str) for each in column.to_pylist()], pa.string()
        )
    return as_text(column) if pa.types.is_boolean(column.type) else column


def _write_json_lines(tables: Iterator[pa.Table], sink: IO[bytes]) -> None:
    # pandas' writer is quicker, but rounds floats.
    for table in tables:
        sink.write("".join(json.dumps(row, default=str) + "\n" for row in table.to_pylist()).encode())


def _write_workbook(tables: Iterator[pa.Table], sink: IO[bytes]) -> None:
    openpyxl = require("openpyxl", "excel")
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("predictions")

    def cell(value: Any) -> Any:
        # A worksheet's numbers are floats, and its times have no zone.
        if (type(value) is int and abs(value) >= 10**15) or getattr(value, "tzinfo", None):
            value = str(value)
        if not isinstance(value, str):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"  # even if it starts with =
        return text

    for index, table in enumerate(tables):
        rows = zip(*(_flat(column).to_pylist() for column in table.columns), strict=True)
        for row in itertools.chain([] if index else [table.column_names], rows):
            sheet.append(list(map(cell, row)))
    workbook.save(sink)


_WRITERS: dict[str, Callable[[Iterator[pa.Table], IO[bytes]], None]] = {
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".parquet": partial(_write_with, pq.ParquetWriter),
    ".feather": partial(_write_with, pa.ipc.new_file),
    ".jsonl": _write_json_lines,
    ".xlsx": _write_workbook,
}
