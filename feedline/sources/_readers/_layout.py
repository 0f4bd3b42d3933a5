"""Finds the table in a grid of text: below any title, with or without a header, beside any row names.

Delimited text, workbooks, web pages and fixed-width text share these rules.
"""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import dropwhile, pairwise

import pyarrow as pa

from feedline._support.messages import listed
from feedline._table import OTHER_MARK, BadValues, Spelling, as_numbers
from feedline.errors import DataError
from feedline.sources._options import SourceOptions
from feedline.sources._readers._cells import Row, count_filled, figure_columns, is_figure, is_word
from feedline.sources._readers._remarks import Remarks, is_stock_remark
from feedline.sources._source import normalize_name

SAMPLE_ROWS = 200
_BODY_ROWS = 30
_INDEX_LABEL = re.compile(r"|Unnamed: 0(\.\d+)?")
_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?\b|\d\d?/\d\d?/\d\d|\d\d?\.\d\d?\.\d{4}")
_COMMENT = re.compile(r"#( |#|$)|//|```")
_UNIT = re.compile(r"[(\[].{1,20}[)\]]")
_KNOWN_UNIT = re.compile(
    r"[$€£¥%‰]|°.?|[kcmµunMG]?(g|m|s|[lL]|V|A|W|Wh|Hz|Pa|J|N|mol)[23²³]?(/\S{1,5})?|h|min|K|lbs?|ft|ppm|ppb|rpm|dB|m?bar"
    r"|hPa|psi|deg ?[CF]?|USD|EUR|GBP|years|days|hours|percent|(?i:(float|u?int)\d*|double|integer|numeric|number)"
    r"|Avg|Smp|Tot"
)
_UNITS_ROWS = 3
TOTALS_NOTE = "The last row holds totals, and is left out (the source option `totals_row`)."
UNITS_NOTE = "The row below the header holds units, and is left out (the source option `units_row`)."
TOTAL = re.compile(r"(?i)(grand )?(totals?|sum):?")


@dataclass(frozen=True)
class Layout:
    fields: tuple[str | None, ...]
    """Each field's column name; None for row names and for the empty fields around the table."""
    spare: tuple[int, ...]
    """The fields that have no name because they are empty."""
    top: int
    """The position of the header, or else of the first row."""
    first_row: int
    header: bool
    notes: tuple[str, ...]
    remarks: Remarks | None
    """None if the user wants every line read as a row."""
    commented: bool
    """Whether the header is a comment whose mark is a field of its own, as in `# x y`."""

    @property
    def width(self) -> int:
        """The number of fields, less the empty ones after the table."""
        return _span(self.fields, self.spare)[1]

    @property
    def lead(self) -> int:
        """The first field that is not empty."""
        return _span(self.fields, self.spare)[0]

    @property
    def names(self) -> list[str]:
        return [name for name in self.fields if name is not None]


def find_layout(where: object, grid: Sequence[Row], options: SourceOptions, optional: Collection[str] = ()) -> Layout:
    """The layout of the table whose first rows are `grid`."""
    filled = [i for i, row in enumerate(grid) if i >= (options.skip_rows or 0) and any(map(str.strip, row))]
    if not filled:
        raise DataError(f"{where} is empty" + (f" below row {options.skip_rows}." if options.skip_rows else "."))
    width = usual_width([grid[i] for i in filled if not is_stock_remark(grid[i])] or [grid[i] for i in filled])
    while options.skip_rows is None and len(filled) > 1 and _is_title(grid, filled, width):
        del filled[0]
    top, first = filled[0], grid[filled[0]]
    notes = [f"The {top} row(s) above the table are skipped (the source option `skip_rows`)."] if top else []
    below = [i for i in filled[1:] if options.keep_remarks or not is_stock_remark(grid[i])]
    body = [grid[i] for i in below[:_BODY_ROWS] if len(grid[i]) == width]
    first = _aligned(first, body)
    body = [row for row in body if len(row) == len(first)]
    header = _is_header(first, body, options.names) if options.header is None else options.header

    first_row = top + 1 if header else top if options.skip_rows is None else options.skip_rows
    if header and options.units_row is not False:
        first_row += bool(options.units_row)
        for count, (i, row) in enumerate(zip(below[:_UNITS_ROWS], body, strict=False), 1):
            if options.units_row or grid[i] is not row or not _is_units(row, body[count:], options._missing):
                break
            first_row = i + 1
        notes += [UNITS_NOTE] * (first_row > top + 1)
    rows = [grid[i] for i in [top, *below] if i >= first_row and len(grid[i]) == len(first)]
    labels = _labels(first) if header else [""] * len(first)
    commented = header and grid[top][0] == "#" != first[0]
    if commented or (header and labels[0] != first[0].strip()):
        notes.append(f"The header is written as a comment. Without its mark, the first column is {labels[0]!r}.")
    used = [place for place, label in enumerate(labels) if label or any(row[place].strip() for row in rows)] or [0]
    kept = list(range(used[0] if header else 0, used[-1] + 1))
    if options.names and len(options.names) == len(first) != len(kept):
        kept = list(range(len(first)))
    spare = tuple(sorted(set(range(len(first))).difference(kept)))
    while header and 1 < len(kept) != len(options.names or ()) and _INDEX_LABEL.fullmatch(labels[kept[0]]):
        notes.append(f"Column {kept[0] + 1}, which has no name, is taken for row names and left out.")
        del kept[0]
    names = _names(where, [labels[place] for place in kept], options.names, optional)
    if not header and not options.names:
        notes.append(f"There is no header row, so the columns are named column_0 to {names[-1]} (the option `names`).")
    by_place = dict(zip(kept, names, strict=True))
    fields = tuple(map(by_place.get, range(len(first))))
    remarks = None
    if not options.keep_remarks:
        above = [first if header and i == top else grid[i] for i in range(first_row)[-SAMPLE_ROWS:] if i < len(grid)]
        sample = [grid[i] for i in filled if i >= first_row]
        totals = options.totals_row is not False
        remarks = Remarks.of(above, first if header else (), sample, *_span(fields, spare), totals=totals)
    return Layout(fields, spare, top, first_row, header, tuple(notes), remarks, commented)


def _span(fields: Sequence[str | None], spare: Collection[int]) -> tuple[int, int]:
    places = range(len(fields))
    return next(i for i in places if i not in spare), next(i for i in reversed(places) if i not in spare) + 1


def _labels(header: Row) -> list[str]:
    """The names, less the mark with which NumPy and instruments write a header as a comment."""
    first, *others = (cell.strip() for cell in header)
    bare = re.sub(r"\A#+\s*(?![#\s]|of )(?=.)", "", first)
    is_comment = bare not in others and not any(label.startswith("#") for label in others)
    return [bare if is_comment else first, *others]


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of fields. Of two as common, the earlier, unless that is a title's single field."""
    # Titles may outnumber the rows of a small table.
    wide = list(dropwhile(lambda row: len(row) == 1, rows))
    counts = Counter(map(len, wide if len(wide) > 1 and _could_be_header(wide[0]) and len(wide[-1]) > 1 else rows))
    return max(counts, key=lambda width: (counts[width], width > 1))


def is_total(row: Row) -> bool:
    return TOTAL.fullmatch(next(filter(None, map(str.strip, row)), "")) is not None


def is_totals_row(last: Row, rows: Sequence[Row], *, complete: bool) -> bool:
    """Whether `last` sums up the rows above it. `complete` says that `rows` are all of them."""
    place = next((place for place, cell in enumerate(last) if cell.strip()), 0)
    rows = [row for row in rows if len(row) == len(last)]
    if not TOTAL.fullmatch(last[place].strip()) or any(TOTAL.fullmatch(row[place].strip()) for row in rows):
        return False
    figures = figure_columns(rows)
    if len(rows) < 2 or any(map(is_word, last[place + 1 :])) or not any(map(is_figure, last)):
        return False
    if place in figures or any(not cell.strip() and all(row[i].strip() for row in rows) for i, cell in enumerate(last)):
        return True
    return complete and any(_adds_up([row[place] for row in rows], last[place]) for place in figures)


def _adds_up(cells: list[str], total: str) -> bool:
    for decimal, thousands in OTHER_MARK.items():
        with contextlib.suppress(BadValues):
            *values, expected = as_numbers(pa.array([*cells, total]), Spelling(True, decimal, thousands)).tolist()
            if expected and math.isclose(sum(filter(None, values)), expected):
                return True
    return False


def _is_title(grid: Sequence[Row], filled: list[int], width: int) -> bool:
    """Whether the first of the `filled` rows lies above the table."""
    row, below = grid[filled[0]], [grid[i] for i in filled[1 : _BODY_ROWS + 1]]
    if len(row) == width + 1 and row[0] == "#" and len(below[0]) == width:
        return _could_be_header(below[0]) and _has_words_above_figures(below[0], [r for r in below if len(r) == width])
    table = [other for other in below if len(other) == width]
    if not table:
        return False
    # Rows further down that could be the header, and those of them that have words above figures.
    headers = [i for i, other in enumerate(table[:12]) if _could_be_header(other)]
    proven = [i for i in headers if _has_words_above_figures(table[i], table[i + 1 :])]
    follows_gap = [later > earlier + 1 for earlier, later in pairwise(filled[: _BODY_ROWS + 1])]
    comment = _COMMENT.match(row[0]) is not None and (len(row) != width or row[0].strip() != "#")

    if len(row) != width:
        if len(_aligned(row, below)) == width and count_filled(row) > 1:
            return False
        set_apart = follows_gap[0] and bool(headers)
        return comment or len(row) == 1 or bool(proven) or set_apart or _is_detail(row, below, width)
    if comment:
        headers = [i for i in headers if not _is_commented_units(table[i])]
        return bool(headers) and all(other[0].startswith(row[0][0]) for other in table[: headers[0]])
    # Spreadsheets pad a title to the table's width.
    fullest = max(map(count_filled, table))
    full = next(i for i, other in enumerate(table) if count_filled(other) * 3 > fullest * 2)
    if count_filled(row) * 3 <= fullest * 2 and full in headers:
        return full in proven or bool(row[0].strip()) or follows_gap[full]
    # In a narrow table, a title or a `label, value` line is as full as any row.
    if not proven or count_filled(row) > 2:
        return False
    labelled = row[0].rstrip().endswith(":") or (any(map(is_figure, row)) and _has_words_above_figures(row, table))
    return labelled or any(follows_gap[i] and count_filled(table[i]) == fullest for i in proven)


def _is_commented_units(row: Row) -> bool:
    cells = [cell for cell in map(str.strip, [row[0].lstrip("#"), *row[1:]]) if is_word(cell)]
    return row[0].startswith("#") and all(_KNOWN_UNIT.fullmatch(cell) or _UNIT.fullmatch(cell) for cell in cells)


def _could_be_header(row: Row) -> bool:
    return not any(map(is_figure, row)) and count_filled(row) >= len(row) * 2 // 3 and any(map(is_word, row))


def _has_words_above_figures(row: Row, body: Sequence[Row]) -> bool:
    return any(is_word(row[place]) for place in figure_columns(body))


def _is_detail(row: Row, below: Sequence[Row], width: int) -> bool:
    """Whether a short row is one of the `label, value` lines of an export."""
    return len(row) < width and (row[0].rstrip().endswith(":") or len(below[0]) < width - 1)


def _aligned(first: Row, body: Sequence[Row]) -> Row:
    """The first row with its cells above their columns, where it is one cell longer or shorter than the rest."""
    if not body:
        return first
    width = usual_width(body)
    body = [row for row in body if len(row) == width]
    if len(first) > width and not count_filled(first[width:]):
        return first[:width]
    if len(first) == width + 1 and first[0] == "#":
        return first[1:]
    short = 1 < len(first) < width or len(first) == width - 1
    if short and not any(count_filled(row[len(first) :]) for row in body):
        return [*first, *[""] * (width - len(first))]
    if len(first) == width - 1:
        # R's write.table gives the row names no heading.
        labels = [row[0] for row in body]
        counted = all(label.isdigit() for label in labels) or all(map(is_word, labels))
        if len(set(labels)) == len(labels) > 1 and counted and not any(map(is_figure, first)):
            return ["", *first]
    return first


def _is_header(first: Row, body: Sequence[Row], names: Sequence[str] | None) -> bool:
    cells = [cell.strip() for cell in first]
    if names and {normalize_name(cell) for cell in cells if cell} <= set(map(normalize_name, names)):
        return True
    columns = figure_columns(body)
    words = sum(is_word(cells[place]) for place in columns)
    figures = [cell for cell in cells if is_figure(cell)]
    if names:
        return words > 0 and not figures
    if words or _are_labels(figures, cells, body) or _is_unlike_figures_below(cells, columns, body):
        return True
    if any(is_figure(cells[place]) for place in columns) or (not body and figures):
        return False
    # All is text. A header's names do not come again as values, and do not read like sentences.
    repeats = [sum(row[place].strip() == cell for row in body) if cell else 0 for place, cell in enumerate(cells)]
    prose = [" " in cell and 2 * sum(" " in row[i].strip() for row in body) > len(body) for i, cell in enumerate(cells)]
    repeated = any(count > 1 and len(cell) > 1 for count, cell in zip(repeats, cells, strict=True))
    return not (repeated and all(count or wordy for count, wordy in zip(repeats, prose, strict=True)))


def _are_labels(figures: list[str], cells: list[str], body: Sequence[Row]) -> bool:
    """Whether figures count columns off, as years do and as pandas does for columns without names."""
    if len(figures) < 2 or not all(re.fullmatch("[0-9]{1,5}", figure) for figure in figures):
        return False
    numbers = list(map(int, figures))
    if all(1900 <= number <= 2100 for number in numbers) and all(a < b for a, b in pairwise(numbers)):
        return not any(re.fullmatch(r"(19|20)\d\d", row[cells.index(figures[0])].strip()) for row in body[:1])
    if numbers != list(range(len(numbers))) or not all(cells[1:]):
        return False
    # A bare 0,1 is a likely first row too, unless some column goes on without integers.
    unlike = any(not any(cell.strip().isdigit() for cell in column) for column in zip(*body, strict=True))
    return len(numbers) > 2 or not cells[0] or (unlike and len(numbers) == len(cells))


def _is_unlike_figures_below(cells: list[str], columns: list[int], body: Sequence[Row]) -> bool:
    """Whether the figures are dates above columns without any, or even steps, like wavelengths, above fractions."""
    places = [place for place in columns if is_figure(cells[place])]
    own, below = [cells[place] for place in places], [row[place].strip() for row in body for place in places]
    if len(own) > 1 and all(map(_DATE.match, own)):
        return not any(map(_DATE.match, below))
    if len(own) < 3 or len(body) < 5 or not all(map(str.isdecimal, own)) or any(map(str.isdecimal, below)):
        return False
    steps = {int(later) - int(earlier) for earlier, later in pairwise(own)}
    return len(steps) == 1 and steps != {0}


def _is_units(row: Row, rest: Sequence[Row], na_values: Collection[str]) -> bool:
    cells = {place: cell.strip() for place, cell in enumerate(row) if cell.strip()}
    rest = [other for other in rest if other != row]
    columns = figure_columns(rest)
    words = {place: cells[place] for place in columns if is_word(row[place])}
    if not words or any(is_figure(cell.lstrip("<>≤≥=")) for cell in cells.values()):
        return False
    # A stand-in for a reading, unlike a unit, comes again.
    if any(word in na_values or any(other[place].strip() == word for other in rest) for place, word in words.items()):
        return False
    labels = [(place, cell) for place, cell in cells.items() if place not in columns and is_word(cell)]
    if not any(other[place].strip() == cell for place, cell in labels for other in rest):
        known = sum(bool(_KNOWN_UNIT.fullmatch(word) or _UNIT.fullmatch(word)) for word in words.values())
        described = len(set(words.values())) == len(columns) > 1 + bool(labels)
        if described or (2 * known > len(words) and (known > 1 or not labels)):
            return True
    short = sum(is_word(cell) for cell in cells.values()) > 1
    return all(
        _UNIT.fullmatch(cell) or (short and len(cell) <= 8 and (place in columns or not is_word(cell)))
        for place, cell in cells.items()
    )


def _names(where: object, labels: list[str], given: Sequence[str] | None, optional: Collection[str]) -> list[str]:
    if not given:
        return [label or f"column_{place}" for place, label in enumerate(labels)]
    known = {normalize_name(name): name for name in given}
    if len(known.keys() & set(map(normalize_name, labels))) == len(labels):
        return [known[normalize_name(label)] for label in labels]
    for names in (list(given), [name for name in given if name not in optional]):
        if len(names) == len(labels):
            return names
    if set(known).difference(map(normalize_name, optional)) <= set(map(normalize_name, labels)):
        return [label or f"column_{place}" for place, label in enumerate(labels)]
    raise DataError(f"{where} has {len(labels)} columns, but the option `names` has {len(given)}: {listed(given)}.")
