"""CSV and other delimited text, read as strings and cut at any byte."""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np

from feedline.sources import _limits
from feedline.sources._file import File
from feedline.sources._options import SourceOptions
from feedline.sources._readers._blocks import BlockParser, StrayQuoteError, stray_quote
from feedline.sources._readers._cells import count_filled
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
        if not (self._top.endswith((b"\n", b"\r")) and text.splittable) or text.read(0, len(self._top)) != self._top:
            return False
        last_line = self._tail(text)[1].rstrip(b",;\t\r\n ").rpartition(b"\n")[2]
        layout = self._table.layout
        short = b" " in last_line and last_line.count(self._dialect.delimiter.encode()) + 1 < layout.width
        return not (
            short or layout.width == 1 or self._given.totals_row or TOTAL.search(last_line.decode(errors="replace"))
        )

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
        self, text: Text, sample: Sample, layout: Layout, start: int, rows: list[list[str]], all_rows: bool
    ) -> _Table:
        """Find the notes and the totals below the table. `rows` are its first."""
        if not (sample.complete or text.splittable):
            return _Table(layout, start)
        offset, tail = (sample.offset, sample.data) if sample.complete else self._tail(text)
        records = Records(tail, self._dialect if sample.complete else replace(self._dialect, quote=""))
        lines: list[tuple[int, bytes]] = []
        for first, stop in list(zip(*records.bounds, strict=True))[: None if sample.complete else 0 : -1][:SAMPLE_ROWS]:
            # Without the text before it, a line with a lone quote may be the end of a long field.
            line = tail[first:stop]
            unpaired = line.count(b'"') % 2 and not sample.complete
            if offset + first < start or unpaired or len(Records(line, self._dialect).strays(len(line))):
                break
            lines.insert(0, (offset + int(first), line))
        last = [Records(line, self._dialect).fields(0) if line else [] for _, line in lines]
        count = len(last) - (layout.remarks.footer(last) if layout.remarks else 0)
        # Empty rows just below the table may be rows, and totals have their own note and option.
        while count < len(last) and last[count] and (not count_filled(last[count]) or is_total(last[count])):
            count += 1
        footer = tuple(
            line.decode(errors="replace")
            for (_, line), row in zip(lines[count:], last[count:], strict=True)
            if count_filled(row)
        )
        end = lines[count][0] if count < len(lines) else None
        filled = [row for row in range(count) if count_filled(last[row])]
        if self._given.totals_row is False or not filled:
            return _Table(layout, start, end, footer)
        complete = sample.complete and all_rows
        above = [row for row in rows if count_filled(row)][: -1 - len(footer) if complete else None]
        totals = self._given.totals_row or is_totals_row(last[filled[-1]], above, complete=complete)
        return _Table(layout, start, lines[filled[-1]][0] if totals else end, footer, totals)
