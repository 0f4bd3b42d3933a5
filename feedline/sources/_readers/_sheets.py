"""Workbooks and web pages, which may hold several tables."""

import contextlib
import io
import zipfile
import zlib
from typing import Any

from feedline._support.extras import require
from feedline._support.messages import listed, unknown, warn
from feedline.errors import DataError
from feedline.sources import _limits
from feedline.sources._file import File
from feedline.sources._readers._grid import Grid, GridReader
from feedline.sources._readers._lines import Text
from feedline.sources._readers._workbook_xml import WorkbookXml


class _SheetReader(GridReader):
    def pick(self, file: File, grids: dict[str, Grid]) -> str:
        """The name of the first grid that is not small beside the others, as a cover or a page of notes is."""
        sizes = {name: sum(cell != "" for row in grid for cell in row) for name, grid in grids.items()}
        if not any(sizes.values()):
            raise DataError(f"{file} is empty: it holds no table.")
        name = next(name for name, size in sizes.items() if 4 * size >= max(sizes.values()))
        if others := [other for other, size in sizes.items() if size and other != name]:
            self.notes.append(f"{file}: {name!r} is read, not {listed(others)} (the source option `sheet`).")
        return name

    def chosen(self, file: File, names: list[str]) -> list[str]:
        """The name that the option `sheet` means, or all of them."""
        sheet = self.options.sheet
        if sheet is None or sheet in names:
            return names if sheet is None else [sheet]
        if sheet.isdecimal() and int(sheet) < len(names):
            return [names[int(sheet)]]
        raise DataError(f"{file}: {unknown('sheet', sheet, names)}")


class ExcelReader(_SheetReader):
    mixes_types = True

    def grid(self, file: File) -> Grid:
        calamine = require("python_calamine", "excel")
        data = file.contents()
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _limits.WHOLE_FILE_BYTES:
                raise file.too_large()
        try:
            book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
            names = self.chosen(file, book.sheet_names)
            shown = {sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible}
            names = [name for name in names if name in shown] or names
            xml = WorkbookXml(data)
            unsaved = {name: xml.check_sheet(f"{file}, sheet {name!r}", name) for name in names}
            grids = {name: _cells(book.get_sheet_by_name(name), unsaved[name]) for name in names}
        except (calamine.CalamineError, zipfile.BadZipFile, zlib.error) as error:
            raise file.damaged("workbook", error) from None
        name = self.pick(file, grids)
        if cells := [cell for cell, _, _ in unsaved[name]]:
            note = (
                f"{file}, sheet {name!r}: {len(cells):,} formula(s) have no saved value, and are read as missing: "
                f"{listed(cells, 3)}. Open the workbook in a spreadsheet and save it, so that they are worked out."
            )
            self.notes.append(note)
            warn(note)
        return grids[name]


class HtmlReader(_SheetReader):
    untyped = True

    def grid(self, file: File) -> Grid:
        html = require("lxml.html", "html")
        text = Text(file, self.options.encoding).whole()
        page = html.document_fromstring(f"{text}<p>".encode(), parser=html.HTMLParser(encoding="utf-8", huge_tree=True))
        for line_break in page.iter("br"):
            line_break.tail = " " + (line_break.tail or "")
        tables = {f"table {place}": table for place, table in enumerate(page.xpath("//table[not(.//table)]"))}
        grids = {name: _table_cells(file, tables[name]) for name in self.chosen(file, list(tables))}
        return grids[self.pick(file, grids)]


def _table_cells(file: File, table: Any) -> Grid:
    """The cells' text as it is written: pandas' reader would make 7 of 007. A cell that spans rows repeats."""
    rows = table.xpath("./thead/tr") + table.xpath("./tr | ./tbody/tr") + table.xpath("./tfoot/tr")
    grid: list[dict[int, str]] = [{} for _ in rows]
    for number, row in enumerate(rows):
        place = 0
        for cell in row.xpath("./td | ./th"):
            while place in grid[number]:
                place += 1
            text = " ".join(cell.text_content().split())
            across, down = (_span(cell, side) for side in ("colspan", "rowspan"))
            _limits.check_columns(file, place + across)
            for covered in grid[number : number + down]:
                covered |= {column: text if column == place else "" for column in range(place, place + across)}
    width = max((max(row) + 1 for row in grid if row), default=0)
    return [[row.get(place, "") for place in range(width)] for row in grid]


def _span(cell: Any, side: str) -> int:
    span = cell.get(side, "").strip()
    return max(int(span), 1) if span.isdecimal() else 1


def _cells(sheet: Any, unsaved: list[tuple[str, int, int]]) -> Grid:
    """A cell that is merged over several rows repeats, as it does in a web page."""
    grid = sheet.to_python(skip_empty_area=False) if sheet.height else []
    for _, row, column in unsaved:
        if row < len(grid) and column < len(grid[row]):
            grid[row][column] = ""
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or () if grid else ():
        for row in grid[top + 1 : bottom + 1] if column < len(grid[0]) else ():
            # Below a title or a note that is merged to give it room, there is no row.
            if any(cell != "" for cell in row):
                row[column] = grid[top][column]
    return grid
