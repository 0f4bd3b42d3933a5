"""CSV and other delimited text, read as strings and cut at any byte."""

import codecs
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

from feedline._table import TRUE
from feedline.errors import DataError
from feedline.sources import _limits
from feedline.sources._file import File
from feedline.sources._options import SourceOptions
from feedline.sources._readers._dialect import Sample, detect_dialect, may_be_unquoted
from feedline.sources._readers._layout import SAMPLE_ROWS, TOTAL, TOTALS_NOTE, Layout, find_layout, is_totals_row
from feedline.sources._readers._lines import Text
from feedline.sources._readers._reader import Piece, Reader, Request, find_columns, renamed
from feedline.sources._readers._records import Records
from feedline.sources._source import Chunk

_ARROW_BLOCK = 1 << 20
"""Arrow converts a block column by column, which is fastest while the block fits in the processor's cache."""
_FIRST_VISIBLE = pa.scalar("!")
"""Blank text sorts before this, and comparing is much cheaper than trimming."""
_TAIL_BYTES = 1 << 12
_DROP = "Mend the row, or set the source option `on_bad_rows` to drop."


class StrayQuoteError(DataError):
    """A quote that opens a field but does not enclose it."""


@dataclass(frozen=True)
class _Table:
    """Where a file's rows lie."""

    layout: Layout
    start: int
    end: int | None
    """Where a totals row begins."""


class DelimitedReader(Reader):
    untyped = True

    def __init__(self, first: File, options: SourceOptions, optional: Collection[str] = ()) -> None:
        super().__init__(first, options, optional)
        self._given = options
        self._optional = tuple(optional)
        text = self._text(first)
        sample = Sample.of(text)
        self._dialect = detect_dialect(text, sample, options)
        self._may_be_unquoted = may_be_unquoted(sample, self._dialect, options)
        self._first, self._table = first.key, self._find_table(text, sample, options)
        layout = self._table.layout
        # Files that begin with the same header need no detection of their own.
        self._top = text.read(0, self._table.start) if layout.header else b""
        self.notes = list(layout.notes)
        if self._table.end is not None:
            self.notes.append(TOTALS_NOTE)
        found = {"header": layout.header, "skip_rows": layout.top, "totals_row": self._table.end is not None}
        self.options = options.model_copy(update=asdict(self._dialect) | found)

    def columns(self, file: File) -> list[str]:
        table = self._table_of(self._text(file))
        return (table or self._table).layout.names

    def cut(self, file: File, wanted: int, at_least: int) -> list[Piece]:
        text = self._text(file)
        table = self._table_of(text)
        return text.cut(table.start, wanted) if table else []

    def after(self, error: Exception) -> Reader | None:
        if not (isinstance(error, StrayQuoteError) and self._may_be_unquoted):
            return None
        twin = self.with_options(quote="")
        twin._dialect, twin._may_be_unquoted = replace(self._dialect, quote=""), False
        return twin

    def read(self, piece: Piece, request: Request) -> Iterator[Chunk]:
        text = self._text(piece.file)
        table = self._table_of(text)
        if table is None:
            return
        layout = table.layout
        places = {name: place for place, name in enumerate(layout.fields)}
        wanted = [places[name] for name in find_columns(piece.file, layout.names, request.columns)]
        if piece.guessed:
            piece.start = text.guess_start(piece, self._dialect, len(layout.fields))
        start = max(piece.start, table.start)
        for offset, data, scan in text.blocks(piece, self._dialect, start, table.end, small=bool(request.rows)):
            locate = partial(self._locate, text, layout, offset, len(data))
            parsed = None if len(scan.strays(len(data))) else self._parse_clean(data, layout, wanted)
            error, malformed = None, 0
            if parsed is None:
                records = Records(data, self._dialect)
                rows, malformed, error = self._sort_rows(text, layout, offset, records)
                parsed = self._parse_rows(text, offset, records.keeping(rows), data, layout, wanted)
            if len(parsed) or malformed:
                yield Chunk(renamed(parsed.select(list(map(str, wanted))), request.columns), locate, malformed)
            if error:
                raise error

    def _text(self, file: File) -> Text:
        return Text(file, self.options.encoding)

    def _table_of(self, text: Text) -> _Table | None:
        """None for a file of blank lines."""
        if text.file.key == self._first:
            return self._table
        if self._is_like_first(text):
            return replace(self._table, end=None)
        sample = Sample.of(text)
        if not sample.data.strip():
            return None
        options = self._given.model_copy(update={"header": self._table.layout.header})
        if not options.header and not options.names:
            options = options.model_copy(update={"names": self._table.layout.names})
        return self._find_table(text, sample, options)

    def _is_like_first(self, text: Text) -> bool:
        """Whether a file begins as the first does, and shows no sign of a totals row."""
        if not (self._top.endswith((b"\n", b"\r")) and text.splittable) or text.read(0, len(self._top)) != self._top:
            return False
        last_line = self._tail(text)[1].rstrip(b",;\t\r\n ").rpartition(b"\n")[2]
        return not (self._given.totals_row or TOTAL.search(last_line.decode(errors="replace")))

    def _find_table(self, text: Text, sample: Sample, options: SourceOptions) -> _Table:
        records = sample.records(self._dialect)
        needed = (options.skip_rows or 0) + SAMPLE_ROWS
        while not sample.complete and records.blank[options.skip_rows or 0 :].size < 3:
            if len(sample.data) > _limits.ROW_BYTES:
                raise _limits.exceeded(text.file, "the size of the first rows in bytes", _limits.ROW_BYTES)
            sample = Sample.of(text, len(sample.data) * 8)
            records = sample.records(self._dialect)
        _limits.check_columns(text.file, int(records.widths.max(initial=0)))
        grid = [records.fields(row) for row in range(min(len(records.widths), needed))]
        layout = find_layout(text.file, grid, options, self._optional)
        starts = np.append(records.bounds[0], len(records.data))
        strays = records.strays(starts[layout.first_row])
        if len(strays) and records.row_at(strays)[-1] >= layout.top:
            raise self._stray_quote(text, sample.offset + int(strays[-1]))
        end = self._totals_at(text, sample, grid[layout.first_row :], len(grid) == len(records.widths))
        return _Table(layout, sample.offset + int(starts[layout.first_row]), end)

    def _tail(self, text: Text) -> tuple[int, bytes]:
        offset = max(text.file.size - _TAIL_BYTES, 0)
        return offset, text.read(offset, _TAIL_BYTES)

    def _totals_at(self, text: Text, sample: Sample, rows: list[list[str]], all_rows: bool) -> int | None:
        if self._given.totals_row is False or not (sample.complete or text.splittable):
            return None
        offset, tail = (sample.offset, sample.data) if sample.complete else self._tail(text)
        records = Records(tail, self._dialect if sample.complete else replace(self._dialect, quote=""))
        filled = np.flatnonzero(~records.blank)
        if len(filled) < 2:
            return None
        start = int(records.bounds[0][filled[-1]])
        last = Records(tail[start:], self._dialect).fields(0)
        complete = sample.complete and all_rows
        above = [row for row in rows if any(map(str.strip, row))][: -1 if complete else None]
        return offset + start if self._given.totals_row or is_totals_row(last, above, complete=complete) else None

    def _parse(self, data: bytes, layout: Layout, wanted: list[int], block_size: int) -> pa.Table:
        dialect = self._dialect
        if dialect.skip_spaces:
            data = Records(data, dialect).unpadded()
        if data.startswith(codecs.BOM_UTF8) or not data:
            data = b"\n" + data
        # Arrow drops the second half of a quoted CRLF that lies across two of its blocks.
        while b"\r" in data[block_size - 1 :: block_size]:
            block_size += 1
        included = [str(place) for place in dict.fromkeys([*wanted, *layout.spare] or [0])]
        # One look at the block spares Arrow a look at each field.
        quoted, escaped = (bool(mark) and mark.encode() in data for mark in (dialect.quote, dialect.escape))
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                use_threads=False, block_size=block_size, column_names=list(map(str, range(len(layout.fields))))
            ),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=quoted and dialect.quote,
                escape_char=escaped and dialect.escape,
                newlines_in_values=quoted or escaped,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(included, pa.string()),
                include_columns=included,
                null_values=["", *self.options._missing],
                strings_can_be_null=True,
                check_utf8=not data.isascii(),
            ),
        )

    def _parse_clean(self, data: bytes, layout: Layout, wanted: list[int]) -> pa.Table | None:
        """The block's rows, unless one of them needs a closer look."""
        try:
            table = self._parse(data, layout, wanted, max(_ARROW_BLOCK, len(layout.fields) << 12))
        except pa.ArrowInvalid:
            return None
        if any(table[str(place)].null_count < len(table) for place in layout.spare):
            return None
        return None if len(layout.fields) > 1 and self._has_blank_rows(table, data, layout) else table

    def _has_blank_rows(self, table: pa.Table, data: bytes, layout: Layout) -> bool:
        suspects = TRUE
        for column in table.itercolumns():
            suspects = pc.and_(suspects, pc.coalesce(pc.less(column, _FIRST_VISIBLE), TRUE))
            if not pc.any(suspects).as_py():
                return False
        return bool(self._skipped(Records(data, self._dialect), layout).any())

    def _skipped(self, records: Records, layout: Layout) -> np.ndarray:
        starts, stops = records.bounds
        if self.options.keep_empty_rows or len(layout.fields) == 1:
            return (starts == stops) | (records.blank & (records.widths != len(layout.fields)))
        return records.blank

    def _sort_rows(
        self, text: Text, layout: Layout, offset: int, records: Records
    ) -> tuple[np.ndarray, int, DataError | None]:
        """Which rows to parse, how many malformed ones are dropped, and the error that ends the reading."""
        starts, stops = records.bounds
        skipped = self._skipped(records, layout)
        bad = (records.widths != len(layout.fields)) & ~skipped
        for place in layout.spare:
            rows = np.flatnonzero(~bad & ~skipped)
            cuts = np.searchsorted(records.delimiters, starts[rows]) + place
            begin = records.delimiters[cuts - 1] + 1 if place else starts[rows]
            end = records.delimiters[cuts] if place + 1 < len(layout.fields) else stops[rows]
            bad[[row for row in rows[end > begin] if records.fields(row)[place].strip()]] = True
        strays = records.strays(len(records.data))
        stray_rows = records.row_at(strays)
        bad[stray_rows] = True
        fatal = np.flatnonzero(bad)
        if self.options.on_bad_rows == "drop":
            # A stray quote that runs over several lines has swallowed an unknown number of good rows.
            swallowing = [row for row in stray_rows if len(records.data[starts[row] : stops[row]].splitlines()) > 1]
            fatal = stray_rows if self._may_be_unquoted else np.array(swallowing, dtype=np.int64)
        good = ~bad & ~skipped
        if not len(fatal):
            return good, int(bad.sum()), None
        row = int(fatal[0])
        good[row:] = False
        if row in stray_rows:
            return good, int(bad[:row].sum()), self._stray_quote(text, offset + int(strays[stray_rows == row][0]))
        where = text.place(offset + int(starts[row]))
        return good, int(bad[:row].sum()), DataError(f"{where}: {_miscount(records.fields(row), layout)} {_DROP}")

    def _parse_rows(
        self, text: Text, offset: int, rows: bytes, block: bytes, layout: Layout, wanted: list[int]
    ) -> pa.Table:
        try:
            return self._parse(rows, layout, wanted, len(rows) + 2)
        except pa.ArrowInvalid as error:
            text.check_utf8(block, offset)
            raise DataError(f"{text.file}: cannot read the rows from line {text.line_at(offset)} on: {error}") from None

    def _stray_quote(self, text: Text, offset: int) -> StrayQuoteError:
        return StrayQuoteError(
            f"{text.place(offset)}: a quote opens a field but is not closed at its end. If the file is not "
            "truncated and its quotes are plain text, set the source option `quote` to ''."
        )

    def _locate(self, text: Text, layout: Layout, offset: int, size: int, row: int) -> str:
        records = Records(text.read(offset, size), self._dialect)
        rows = np.flatnonzero(self._sort_rows(text, layout, offset, records)[0])
        return text.place(offset + int(records.bounds[0][rows[row]]))


def _miscount(fields: list[str], layout: Layout) -> str:
    width = len(layout.fields)
    if len(fields) < width:
        missing = next((name for name in layout.fields[len(fields) :] if name), None)
        lack = f"column {missing!r} is missing" if missing else "the closing delimiter is missing"
        return f"the row has {len(fields)} field(s) where {width} are expected: after {fields[-1][:80]!r}, {lack}."
    place = width if len(fields) > width else next(place for place in layout.spare if fields[place].strip())
    return (
        f"the row has too many fields, {len(fields)} for {len(layout.names)} columns: {fields[place][:80]!r} is in "
        f"column {place + 1}, and the last column is {layout.names[-1]!r}."
    )
