"""What an .xlsx file's XML shows and its parser does not: formulas without a result, and cells far from the rest."""

import io
import posixpath
import re
import zipfile
from xml.etree import ElementTree

from feedline.errors import DataError

_CELL = rb'<(?:\w+:)?c\b[^>]*?\br="([A-Z]+)(\d+)"'
_FILLED = re.compile(_CELL + rb"[^>]*(?<!/)>(?!</)")
_FORMULA = re.compile(
    rb"(<(?:\w+:)?c\b[^>]*(?<!/)>)\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*</[^>]*>)\s*(?:<(?:\w+:)?v\b[^>]*>([^<]*))?"
)
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_ANY_AREA = 1_000_000
_AREA_PER_CELL = 100


class WorkbookXml:
    """It finds nothing in a workbook of another format."""

    def __init__(self, data: bytes) -> None:
        self._parts: dict[str, str] = {}
        self._recalculates = False
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(data))
            book = self._archive.read("xl/workbook.xml")
            links = ElementTree.fromstring(self._archive.read("xl/_rels/workbook.xml.rels"))
            sheets = ElementTree.fromstring(book).findall(".//{*}sheet")
        except (zipfile.BadZipFile, KeyError, ElementTree.ParseError):
            return
        targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", ""))[1:] for link in links}
        for sheet in sheets:
            link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            if targets.get(link) in self._archive.namelist():
                self._parts[sheet.get("name", "")] = targets[link]
        self._recalculates = b'fullCalcOnLoad="1"' in book

    def check_sheet(self, where: str, name: str) -> list[tuple[str, int, int]]:
        """Refuse a sheet that is nearly all gap. Return each formula that has no result: its name, row and column."""
        xml = self._archive.read(self._parts[name]) if name in self._parts else b""
        _refuse_far_cells(where, xml)
        if b"f>" not in xml:
            return []
        formulas = _FORMULA.findall(xml)
        # XlsxWriter stores a zero for each, and leaves the work to whoever opens the file.
        placeholders = self._recalculates and all(value == b"0" for _, value in formulas)
        unsaved = [tag for tag, value in formulas if placeholders or not (value or b't="str"' in tag)]
        cells = [found.groups() for tag in unsaved if (found := re.match(_CELL, tag))]
        return [((letters + row).decode(), int(row) - 1, _column_number(letters) - 1) for letters, row in cells]


def _refuse_far_cells(where: str, xml: bytes) -> None:
    """The parser fills the whole rectangle up to the farthest cell."""
    allowed = max(_ANY_AREA, _AREA_PER_CELL * xml.count(b"c>"))
    stated = _DIMENSION.search(xml, 0, 1 << 12)
    # A small sheet is quickly searched, whatever size it states.
    if stated and len(xml) > _ANY_AREA and _column_number(stated[1]) * int(stated[2]) <= allowed:
        return
    cells = [(_column_number(letters), int(row), letters + row) for letters, row in _FILLED.findall(xml)]
    if cells and max(cell[0] for cell in cells) * max(cell[1] for cell in cells) > allowed:
        farthest = max(cells, key=lambda cell: cell[0] * cell[1])[2].decode()
        raise DataError(
            f"{where}: cell {farthest} lies far from the other {len(cells) - 1:,}. Clear it, or choose another sheet "
            "with the source option `sheet`."
        )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
