"""CSV and other delimited text, read as strings and cut at any byte."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from feedline.sources import _limits
from feedline.sources._file import File
from feedline.sources._options import SourceOptions
from feedline.sources._readers._blocks import BlockParser, StrayQuoteError, stray_quote
from feedline.sources._readers._cells import Row, count_filled
from feedline.sources._readers._dialect import Sample, detect_dialect, may_be_unquoted
from feedline.sources._readers._layout import (
    SAMPLE_ROWS,
    TOTAL,
    TOTALS_NOTE,
    Layout,
    find_layout,
    is_total,
    is_totals_row,
)
from feedline.sources._readers._lines import Text
from feedline.sources._readers._reader import Piece, Reader, Request, find_columns
from feedline.sources._readers._records import Records
from feedline.sources._readers._remarks import REMARKS_NOTE
from feedline.sources._source import Chunk

_TAIL_BYTES = 1 << 13


@dataclass(frozen=True)
class _Line:
    offset: int
    text: str
    cells: Row


@dataclass(frozen=True)
class _Table:
    """Where a file's rows lie."""

    layout: Layout
    start: int
    end: int | None = None
    """Where the totals or the notes below the table begin."""
    footer: tuple[str, ...] = ()
    totals: bool = False
    double_spaced: bool = False
    """Whether an empty line follows every line, the header too."""


class DelimitedReader(Reader):
    revision = 2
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
        self.numbered = layout.commented
        if self._table.totals:
            self.notes.append(TOTALS_NOTE)
        found = {"header": layout.header, "skip_rows": layout.top, "totals_row": self._table.totals}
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
        if not piece.start:
            request.tally.add(REMARKS_NOTE, table.footer)
        blanks_are_rows = self.options.keep_empty_rows and len(layout.fields) == 1 and not table.double_spaced
        parser = BlockParser(text, self._dialect, layout, self.options, self._may_be_unquoted, blanks_are_rows)
        previous = text.read(start - 1, 1) if blanks_are_rows and start else b""
        for offset, block, scan in text.blocks(piece, self._dialect, start, table.end, small=bool(request.rows)):
            # A block may end between the halves of a CRLF, which must not make an empty line.
            half = blanks_are_rows and previous + block[:1] == b"\r\n"
            data, previous = block[half:], block[-1:]
            chunk, error = parser.parse(offset + half, data, len(scan.strays(len(block))) > 0, wanted, request)
            if len(chunk.table) or chunk.malformed:
                yield chunk
            if error:
                raise error

    def _text(self, file: File) -> Text:
        return Text(file, self.options.encoding)

    def _table_of(self, text: Text) -> _Table | None:
        """None for a file of blank lines."""
        if text.file.key == self._first:
            return self._table
        if self._is_like_first(text):
            return replace(self._table, end=None, footer=(), totals=False)
        sample = Sample.of(text)
        if not sample.data.strip():
            return None
        options = self._given.model_copy(update={"header": self._table.layout.header})
        if not options.header and not options.names:
            options = options.model_copy(update={"names": self._table.layout.names})
        return self._find_table(text, sample, options)

    def _is_like_first(self, text: Text) -> bool:
        """Whether a file begins as the first does, and shows no sign of totals or notes at its end."""
        if not (self._top.endswith((b"\n", b"\r")) and text.splittable):
            return False
        offset, tail = self._tail(text)
        if not (text.read(0, len(self._top)) if offset else tail).startswith(self._top):
            return False
        last_line, width = tail.rstrip(b",;\t\r\n ").rpartition(b"\n")[2], self._table.layout.width
        short = b" " in last_line and last_line.count(self._dialect.delimiter.encode()) + 1 < width
        return not (short or width == 1 or self._given.totals_row or TOTAL.search(last_line.decode(errors="replace")))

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
            raise stray_quote(text, sample.offset + int(strays[-1]))
        start, rows = sample.offset + int(starts[layout.first_row]), grid[layout.first_row :]
        table = self._end_of(text, sample, layout, start, rows, len(grid) == len(records.widths))
        return replace(table, double_spaced=layout.header and all(row == [""] for row in rows[::2]))

    def _tail(self, text: Text) -> tuple[int, bytes]:
        offset = max(text.file.size - _TAIL_BYTES, 0)
        return offset, text.read(offset, _TAIL_BYTES)

    def _end_of(
        self, text: Text, sample: Sample, layout: Layout, start: int, rows: Sequence[Row], all_rows: bool
    ) -> _Table:
        """Find the notes and the totals below the table. `rows` are its first."""
        lines = self._last_lines(text, sample, layout, start)
        last = [line.cells for line in lines]
        count = len(last) - (layout.remarks.footer(last) if layout.remarks else 0)
        # Empty rows just below the table may be rows, and totals have their own note and option.
        while count < len(last) and last[count] and (not count_filled(last[count]) or is_total(last[count])):
            count += 1
        footer = tuple(line.text for line in lines[count:] if count_filled(line.cells))
        table = _Table(layout, start, lines[count].offset if count < len(lines) else None, footer)
        final = next((line for line in reversed(lines[:count]) if count_filled(line.cells)), None)
        if final is None or not (self._given.totals_row or (self._given.totals_row is None and is_total(final.cells))):
            return table
        complete = sample.complete and all_rows
        above = [row for row in rows if count_filled(row)][: -1 - len(footer) if complete else None]
        totals = self._given.totals_row or is_totals_row(final.cells, above, complete=complete)
        return replace(table, end=final.offset, totals=True) if totals else table

    def _last_lines(self, text: Text, sample: Sample, layout: Layout, start: int) -> list[_Line]:
        """The file's lines from its last full row on, where its end can be seen without reading it all."""
        if not (sample.complete or text.splittable):
            return []
        offset, tail = (sample.offset, sample.data) if sample.complete else self._tail(text)
        starts, stops = Records(tail, self._dialect if sample.complete else replace(self._dialect, quote="")).bounds
        lines: list[_Line] = []
        for row in reversed(range(0 if sample.complete else 1, len(starts))[-SAMPLE_ROWS:]):
            line = Records(tail[starts[row] : stops[row]], self._dialect)
            # Without the text before it, a line with a lone quote may be the end of a long field.
            unpaired = line.data.count(b'"') % 2 and not sample.complete
            if offset + starts[row] < start or unpaired or len(line.strays(len(line.data))):
                break
            cells = line.fields(0) if line.data else []
            lines.append(_Line(offset + int(starts[row]), line.data.decode(errors="replace"), cells))
            if count_filled(cells) >= layout.width and not (layout.remarks and layout.remarks.holds(cells)):
                break
        return lines[::-1]
