"""Formats whose parser gives a grid of cells, in which the table has yet to be found."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._table import decimal_evidence, table_of, text_of
from feedline.errors import DataError
from feedline.sources import _limits
from feedline.sources._file import File
from feedline.sources._options import SourceOptions
from feedline.sources._readers._layout import SAMPLE_ROWS, TOTALS_NOTE, Layout, find_layout, is_total, is_totals_row
from feedline.sources._readers._reader import Tally, WholeFileReader
from feedline.sources._readers._remarks import REMARKS_NOTE, reordered_header
from feedline.sources._source import Chunk

Grid = Sequence[Sequence[Any]]


class GridReader(WholeFileReader):
    revision = 2
    row_word = "row"

    def __init__(self, first: File, options: SourceOptions, optional: Collection[str] = ()) -> None:
        super().__init__(first, options, optional)
        self._given = options
        self._optional = tuple(optional)
        self._first = first.key
        self.columns(first)

    @abstractmethod
    def grid(self, file: File) -> Grid:
        """Rows of equal length, from the file's very first. An empty cell is an empty string."""

    def load(self, file: File) -> Chunk:
        grid = self.grid(file)
        _limits.check_columns(file, len(grid[0]) if grid else 0)
        options = self._given.model_copy(update={"header": self.options.header})
        sample = [list(map(text_of, row)) for row in grid[: (options.skip_rows or 0) + SAMPLE_ROWS]]
        layout = find_layout(file, sample, options, self._optional)
        rows = [row for row in range(layout.first_row, len(grid)) if not all(map(_is_blank, grid[row]))]
        skipped = self._remarks(file, grid, layout, rows)
        rows = [row for row in rows if row not in skipped]
        above = [sample[row] for row in rows[:-1] if row < len(sample)]
        totals = bool(rows) and options.totals_row is not False
        if totals and not options.totals_row:
            totals = is_totals_row(list(map(text_of, grid[rows[-1]])), above, complete=len(above) == len(rows) - 1)
        if totals:
            del rows[-1]
        if rows and options.keep_empty_rows:
            rows = [row for row in range(layout.first_row, rows[-1] + 1) if row not in skipped]
        if file.key == self._first and self._loaded is None:
            self.notes += [*layout.notes, *[TOTALS_NOTE] * totals]
            tally = Tally()
            tally.add(REMARKS_NOTE, [" ".join(map(text_of, grid[row])).strip() for row in sorted(skipped)])
            self.notes += tally.notes()
            found = {"header": layout.header, "skip_rows": layout.top, "totals_row": totals}
            self.options = self.options.model_copy(update=found)
        for place in layout.spare:
            if (row := next((row for row in rows if not _is_blank(grid[row][place])), None)) is not None:
                raise DataError(
                    f"{file}, {self.row_word} {row + 1}: {grid[row][place]!r} is in column {place + 1}, which has no "
                    "name. Give it a heading, or clear it."
                )
        places = [place for place, name in enumerate(layout.fields) if name is not None]
        columns = ([grid[row][place] for row in rows] for place in places)
        if self.untyped:
            table = pa.table(list(map(self._text, columns)), names=layout.names)
        else:
            table = table_of(layout.names, map(self._values, columns))
        return Chunk(table, partial(_locate, f"{file}, {self.row_word}", rows))

    def _remarks(self, file: File, grid: Grid, layout: Layout, rows: list[int]) -> set[int]:
        """Those of the `rows` that are none. Totals that end the table have their own note and option."""
        remarks = layout.remarks
        if remarks is None or not rows:
            return set()
        last = range(max(rows[-1] + 1 - SAMPLE_ROWS, rows[0]), rows[-1] + 1)
        found = set(last[len(last) - remarks.footer([list(map(text_of, grid[row])) for row in last]) :])
        worded = [row for row in rows if isinstance(grid[row][remarks.lead], str)]
        leads = pa.chunked_array([[grid[row][remarks.lead] for row in worded]], pa.string())
        suspects = {worded[place] for place in remarks.narrowed(leads, np.arange(len(worded)))}
        suspects |= {row for row in worded if remarks.indented and _is_blank(grid[row][remarks.lead])}
        for row in sorted(suspects):
            cells = list(map(text_of, grid[row]))
            if remarks.holds(cells):
                found.add(row)
            elif remarks.is_reordered_header(cells):
                raise reordered_header(f"{file}, {self.row_word} {row + 1}")
        found.intersection_update(rows if found else ())
        end = next((row for row in reversed(rows) if row not in found), -1)
        below = sorted(row for row in found if row > end)[:1]
        return found - {row for row in below if is_total(list(map(text_of, grid[row])))}

    def _text(self, cells: list[str]) -> pa.Array:
        missing = {"", *self.options._missing}
        return pa.array([None if cell in missing else cell for cell in cells], pa.string())

    def _values(self, cells: list[Any]) -> list[Any]:
        # A workbook stores every number as a float.
        values = [int(cell) if _is_whole(cell) else None if cell == "" else cell for cell in cells]
        return self._beside_text(values) if {float, str} <= set(map(type, values)) else values

    def _beside_text(self, values: list[Any]) -> list[Any]:
        """A column that is to become text, with its fractions spelled so that the text's decimal mark fits them."""
        text = pa.array([value for value in values if isinstance(value, str)])
        seen = decimal_evidence(text)
        if self.options.decimal == "," or (self.options.decimal is None and seen[","] > seen["."] + seen["other"]):
            return [repr(value).replace(".", ",") if isinstance(value, float) else value for value in values]
        return values


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _is_whole(cell: Any) -> bool:
    return isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53


def _locate(prefix: str, rows: list[int], row: int) -> str:
    return f"{prefix} {rows[row] + 1}"
