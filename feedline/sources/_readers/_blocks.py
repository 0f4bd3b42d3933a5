"""Parses one block of delimited text: by Arrow alone, unless one of its lines needs a closer look."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

from feedline._table import TRUE, contiguous, not_numbers
from feedline.errors import DataError
from feedline.sources._options import SourceOptions
from feedline.sources._readers._cells import count_filled, is_word
from feedline.sources._readers._layout import Layout
from feedline.sources._readers._lines import Text
from feedline.sources._readers._reader import Request, renamed
from feedline.sources._readers._records import Dialect, Records
from feedline.sources._readers._remarks import REMARKS_NOTE, reordered_header
from feedline.sources._source import Chunk

_ARROW_BLOCK = 1 << 20
"""Arrow converts a block column by column, which is fastest while the block fits in the processor's cache."""
_FIRST_VISIBLE = pa.scalar("!")
"""Blank text sorts before this, and comparing is much cheaper than trimming."""
_NO_ROWS = np.empty(0, np.int64)
_SPARE_NOTE = "Rows that end in spare delimiters are read without them"
_DROP = "Mend the row, or set the source option `on_bad_rows` to drop."


class StrayQuoteError(DataError):
    """A quote that opens a field but does not enclose it."""


def stray_quote(text: Text, offset: int) -> StrayQuoteError:
    return StrayQuoteError(
        f"{text.place(offset)}: a quote opens a field but is not closed at its end. If the file is not "
        "truncated and its quotes are plain text, set the source option `quote` to ''."
    )


@dataclass
class _Sorted:
    """What a closer look made of a block's lines."""

    rows: np.ndarray
    """The mask of those to parse."""
    remarks: list[int] = field(default_factory=list)
    malformed: int = 0
    error: DataError | None = None
    """What ends the reading, after `rows`."""


@dataclass(frozen=True)
class BlockParser:
    text: Text
    dialect: Dialect
    layout: Layout
    options: SourceOptions
    may_be_unquoted: bool
    blanks_are_rows: bool
    """Whether an empty line is a missing value, as it is in one column."""

    def parse(
        self, offset: int, data: bytes, has_strays: bool, wanted: list[int], request: Request
    ) -> tuple[Chunk, DataError | None]:
        """The block's rows with the `wanted` fields, and the error that follows them, if any."""
        places = [*wanted, self.layout.lead]
        table = None if has_strays else self._parse_clean(data, places)
        lone = _NO_ROWS if table is None else self._lone_rows(table)
        records = lines = None
        if table is None or self._has_blank_rows(table, lone, data):
            records = Records(data, self.dialect)
            lines = self._sort(offset, records)
            table = self._parse_rows(offset, records, lines.rows, places)
            lone = self._lone_rows(table)
        dropped: list[int] = []
        if len(suspects := self._suspects(table, lone, data)):
            records = records or Records(data, self.dialect)
            lines = lines or self._sort(offset, records)
            dropped, stop = self._judge(offset, records, lines, suspects)
            table = table.take(np.delete(np.arange(min(stop, len(table))), dropped))
        if records and lines:
            request.tally.add(REMARKS_NOTE, [records.line(row) for row in sorted(lines.remarks)])
            longer = np.flatnonzero(lines.rows & (records.widths > len(self.layout.fields)))
            request.tally.add(_SPARE_NOTE, [records.line(row) for row in longer[:1]], len(longer))
        table = renamed(table.select(list(map(str, wanted))), request.columns)
        chunk = Chunk(table, partial(self._locate, offset, len(data), dropped), lines.malformed if lines else 0)
        return chunk, lines.error if lines else None

    def _parse(self, data: bytes, width: int, places: Sequence[int], block_size: int) -> pa.Table:
        dialect = self.dialect
        if dialect.skip_spaces:
            data = Records(data, dialect).unpadded()
        # Arrow would drop a mark at the start, and refuses empty text.
        added = data.startswith(codecs.BOM_UTF8) or not data
        data = b"\n" + data if added else data
        # Arrow drops the second half of a quoted CRLF that lies across two of its blocks.
        while b"\r" in data[block_size - 1 :: block_size]:
            block_size += 1
        included = [str(place) for place in dict.fromkeys(places)]
        # One look at the block spares Arrow a look at each field.
        quoted, escaped = (bool(mark) and mark.encode() in data for mark in (dialect.quote, dialect.escape))
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=block_size, column_names=list(map(str, range(width)))),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=quoted and dialect.quote,
                escape_char=escaped and dialect.escape,
                newlines_in_values=quoted or escaped,
                ignore_empty_lines=not self.blanks_are_rows,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(included, pa.string()),
                include_columns=included,
                null_values=["", *self.options._missing],
                strings_can_be_null=True,
                check_utf8=not data.isascii(),
            ),
        )
        return table.slice(1) if added and self.blanks_are_rows else table

    def _parse_clean(self, data: bytes, places: list[int]) -> pa.Table | None:
        """The block's rows, if each has the usual fields."""
        width, spare = len(self.layout.fields), self.layout.spare
        try:
            table = self._parse(data, width, [*places, *spare], max(_ARROW_BLOCK, width << 12))
        except pa.ArrowInvalid:
            return None
        return None if any(table[str(place)].null_count < len(table) for place in spare) else table

    def _parse_rows(self, offset: int, records: Records, rows: np.ndarray, places: Sequence[int]) -> pa.Table:
        data = records.keeping(rows, self.layout.width)
        try:
            return self._parse(data, self.layout.width, places, len(data) + 2)
        except pa.ArrowInvalid as error:
            text = self.text
            text.check_utf8(records.data, offset)
            raise DataError(f"{text.file}: cannot read the rows from line {text.line_at(offset)} on: {error}") from None

    def _lone_rows(self, table: pa.Table) -> np.ndarray:
        """The rows that may have nothing after their first field."""
        if len(self.layout.fields) == 1:
            return _NO_ROWS
        lone = None
        for name in reversed(table.column_names):
            if name != str(self.layout.lead):
                blank = _may_be_blank(table[name])
                lone = blank if lone is None else pc.and_(lone, blank)
                if not pc.any(lone).as_py():
                    return _NO_ROWS
        return np.arange(len(table)) if lone is None else np.flatnonzero(lone)

    def _has_blank_rows(self, table: pa.Table, lone: np.ndarray, data: bytes) -> bool:
        if not len(lone) or not pc.any(_may_be_blank(table[str(self.layout.lead)].take(lone))).as_py():
            return False
        return bool(self._blank(Records(data, self.dialect)).any())

    def _blank(self, records: Records) -> np.ndarray:
        starts, stops = records.bounds
        width = len(self.layout.fields)
        if self.options.keep_empty_rows or width == 1:
            empty = (starts == stops) & (not self.blanks_are_rows)
            return empty | (records.blank & (records.widths != width))
        return records.blank

    def _suspects(self, table: pa.Table, lone: np.ndarray, data: bytes) -> np.ndarray:
        """The rows that may be remarks, each beside a flag that it is one only if it has no other field.

        `lone` was judged by the requested columns alone, and the result must not depend on those.
        """
        remarks = self.layout.remarks
        if remarks is None:
            return _NO_ROWS
        leads = table[str(remarks.lead)]
        rows = remarks.suspects(leads)
        if leads.null_count and any(cell.encode() in data for cell in remarks.indented):
            rows = np.union1d(rows, np.flatnonzero(leads.is_null()))
        if not len(rows) and not len(lone):
            return _NO_ROWS
        suspects = np.union1d(rows, remarks.narrowed(leads, lone))
        return np.stack([suspects, ~np.isin(suspects, rows)], axis=1)

    def _judge(self, offset: int, records: Records, lines: _Sorted, suspects: np.ndarray) -> tuple[list[int], int]:
        """Which of the parsed rows are remarks, and how many come before an error. Both go into `lines` too."""
        remarks, dropped = self.layout.remarks, []
        assert remarks is not None
        parsed = np.flatnonzero(lines.rows)
        for row, if_lone in suspects.tolist():
            fields = records.fields(parsed[row])
            if if_lone and count_filled(fields) > 1:
                continue
            if remarks.holds(fields):
                dropped.append(row)
                lines.remarks.append(parsed[row])
            elif remarks.is_reordered_header(fields):
                lines.error = reordered_header(self.text.place(offset + int(records.bounds[0][parsed[row]])))
                return dropped, row
        return dropped, len(parsed)

    def _sort(self, offset: int, records: Records) -> _Sorted:
        starts, stops = records.bounds
        blank = self._blank(records)
        bad = self._misshapen(offset, records, ~blank)
        strays = records.strays(len(records.data))
        stray_rows = records.row_at(strays)
        # A stray quote that runs over several lines has swallowed an unknown number of good rows.
        swallowing = [row for row in stray_rows if len(records.data[starts[row] : stops[row]].splitlines()) > 1]
        bad[stray_rows] = True
        lines = _Sorted(~bad & ~blank)
        lenient = self.options.on_bad_rows == "drop"
        for row in np.flatnonzero(bad).tolist() if self.layout.remarks else ():
            if row not in swallowing and self.layout.remarks and self.layout.remarks.holds(records.fields(row)):
                lines.remarks.append(row)
            elif not lenient:
                break
        bad[lines.remarks] = False
        fatal = np.flatnonzero(bad)
        if lenient:
            fatal = np.intersect1d(fatal, stray_rows if self.may_be_unquoted else swallowing)
        if len(fatal):
            row = int(fatal[0])
            lines.rows[row:] = bad[row:] = False
            if row in stray_rows:
                lines.error = stray_quote(self.text, offset + int(strays[stray_rows == row][0]))
            else:
                where = self.text.place(offset + int(starts[row]))
                lines.error = DataError(f"{where}: {_miscount(records.fields(row), self.layout)} {_DROP}")
        lines.malformed = int(bad.sum())
        return lines

    def _misshapen(self, offset: int, records: Records, filled: np.ndarray) -> np.ndarray:
        """Which rows lack a field, or have something outside the table. Spare delimiters at the end are nothing."""
        layout, (starts, stops) = self.layout, records.bounds
        bad = records.widths < layout.width
        if layout.lead:
            bad |= ~records.are_blank(starts, records.ends_of(layout.lead))
        if (records.widths > layout.width).any():
            bad |= ~records.are_blank(records.ends_of(layout.width), stops)
        longer = filled & ~bad & (records.widths > len(layout.fields))
        longer[records.row_at(records.strays(len(records.data)))] = False
        if longer.any():
            bad[longer] = self._shifted(offset, records, longer)
        return bad & filled

    def _shifted(self, offset: int, records: Records, rows: np.ndarray) -> np.ndarray | bool:
        """Whether an unquoted delimiter may have pushed an empty last field out of each of these rows."""
        remarks = self.layout.remarks
        if remarks is None or not (remarks.ends_filled or remarks.width - 1 in remarks.figures):
            return True
        shifted = np.zeros(rows.sum(), bool)
        if places := sorted(remarks.figures - {remarks.lead}):
            for column in self._parse_rows(offset, records, rows, places).itercolumns():
                cells = contiguous(column)
                words = [cell for cell in cells.filter(not_numbers(cells)).unique().to_pylist() if is_word(cell)]
                shifted |= np.asarray(pc.is_in(cells, pa.array(words, pa.string())))
        return shifted

    def _locate(self, offset: int, size: int, dropped: list[int], row: int) -> str:
        records = Records(self.text.read(offset, size), self.dialect)
        rows = np.delete(np.flatnonzero(self._sort(offset, records).rows), dropped)
        return self.text.place(offset + int(records.bounds[0][rows[row]]))


def _may_be_blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    blank = pc.less(column, _FIRST_VISIBLE)
    return pc.coalesce(blank, TRUE) if column.null_count else blank


def _miscount(fields: list[str], layout: Layout) -> str:
    width = layout.width
    if len(fields) < width:
        lack = f"column {next(name for name in layout.fields[len(fields) :] if name)!r} is missing"
        return f"the row has {len(fields)} field(s) where {width} are expected: after {fields[-1][:80]!r}, {lack}."
    place = next((i for i, cell in enumerate(fields) if cell.strip() and not layout.lead <= i < width), width)
    return (
        f"the row has too many fields, {len(fields)} for {len(layout.names)} columns: {fields[place][:80]!r} is in "
        f"column {place + 1}, and the last column is {layout.names[-1]!r}."
    )
