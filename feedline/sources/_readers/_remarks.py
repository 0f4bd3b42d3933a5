"""The lines between and below a table's rows that are no rows: comments, sources, row counts, a header again.

A line is judged by its own cells and by the file's first rows, never by its neighbours, so that every partitioning
skips the same lines. One that could be data is kept.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import matches
from feedline.errors import DataError
from feedline.sources._readers._cells import Row, count_filled, figure_columns, is_figure, is_word
from feedline.sources._source import normalize_name

REMARKS_NOTE = "Lines that are no rows are skipped (the source option `keep_remarks`)"

# Arrow reads these patterns too, so they keep to the syntax that it shares with Python.
_COMMENT = r"(?:#+|//|--|%+|/\*|\*+)\s+\S|#+[a-z]\S*\s"
_COUNT = (
    r"[(\[]? ?[\d,]+ (?:rows?|records?|row\(s\)|record\(s\)|observations|zeilen|lignes|filas)"
    r"(?:[)\].]|$| (?:selected|affected|returned|fetched|in set|exported|x \d))"
    r"|(?:total |number of )?(?:rows|records|row count|record count|count) ?[:=] ?\d"
    r"|end of (?:file|report|data|table|export)\b|<?eof>?$|sep=.?$|total (?:rows|records)\b|==> .* <==$|sql> "
)
_LABEL = (
    r"(?:(?:data )?sources?|(?:foot)?notes?|n\.?b\.?|comments?|remarks?|legend|symbol legend|how to cite|contact"
    r"|(?:last )?(?:updated?|modified)|data from database|(?:completion |elapsed |run )?time|elapsed|units?"
    r"|quellen?|stand|fuente|fonte|bron|notas?) ?:(?:\s|$)"
    r"|(?:(?:data|report) )?(?:generated|exported|extracted|downloaded|printed|created)(?: (?:on|by|at|from)\b|:)"
    r"|©|\(c\) |copyright "
)
_RULE = r"[-=_*#~+|: ]*[-=_*#~]{3}[-=_*#~+|: ]*$"
_TOTAL = r"(?:(?:grand |sub-? ?)?totals?|sum|mean|average):?$"
_SENTENCE = r"\S*[a-z]\S* +\S*[a-z]\S* +\S"
_COMMENTS, _RULES, _TOTALS, _SENTENCES = (re.compile(each, re.I) for each in (_COMMENT, _RULE, _TOTAL, _SENTENCE))
_STOCK = re.compile(f"{_COMMENT}|{_COUNT}|{_LABEL}|{_RULE}", re.I)
_BARE_COMMENT = re.compile(r"#|//|```")
_MARKS = list(b"#/-%*=_~+:\xef")
_SIGNS = np.isin(np.arange(256), list(b"-+.$ "))
_LONG = 63
_SAMPLE = 30


def reordered_header(where: str) -> DataError:
    return DataError(
        f"{where}: the header comes again with its columns in another order, as when files have been joined. "
        "Give the files themselves, as a folder or a list: their columns are then matched by name."
    )


def is_stock_remark(row: Row) -> bool:
    """Whether a line opens as remarks do and has no figure after that, whatever table it lies in."""
    cells = _filled_cells(row)
    return bool(cells and _STOCK.match(cells[0])) and not any(map(is_figure, cells))


@dataclass(frozen=True)
class Remarks:
    lead: int
    """The table's first field."""
    width: int
    """The number of fields, less the empty ones after the table."""
    figures: frozenset[int]
    prose: frozenset[int]
    """The fields of free text, where any line could be a value."""
    seen: frozenset[tuple[int, str]]
    """Some of the words that the first rows repeat, by field."""
    tops: frozenset[tuple[str, ...]]
    """The lines above the first row, which come again where files have been joined."""
    header: tuple[str, ...]
    openers: frozenset[str]
    """The cells with which those lines, or the header in another order, can begin."""
    indented: frozenset[str]
    """A cell of each of those lines that begins with an empty field."""
    ends_filled: bool
    """Whether each of the first rows has its last field."""
    marked: bool
    """Whether rows of data begin as comments do."""
    totals: bool

    @classmethod
    def of(cls, above: Sequence[Row], header: Row, rows: Sequence[Row], lead: int, width: int, *, totals: bool) -> Self:
        """`above` are all the lines above `rows`, among them the `header`, if there is one."""
        top_keys = set(map(_key, above))
        rows = [row[:width] for row in rows[: 2 * _SAMPLE] if len(row) >= width and _key(row) not in top_keys]
        marked = any(_BARE_COMMENT.match(row[lead]) and is_word(row[lead]) and not is_stock_remark(row) for row in rows)
        rows = [row for row in rows if not is_stock_remark(row)][:_SAMPLE] or rows[:_SAMPLE]
        least = max(2, min(3, len(rows)))
        figures = frozenset(i for i in figure_columns(rows) if sum(is_figure(row[i]) for row in rows) >= least)
        texts = {place: [row[place].strip() for row in rows] for place in range(lead, width) if place not in figures}
        prose = {place for place, cells in texts.items() if sum(cell.count(" ") for cell in cells) > 1.5 * len(cells)}
        seen = Counter((place, cell) for place in list(texts)[:_SAMPLE] for cell in texts[place] if is_word(cell))

        def is_unlike_data(line: Row) -> bool:
            own = [(place, cell.strip()) for place, cell in enumerate(line[:width]) if cell.strip()]
            if any(place in figures and is_word(cell) for place, cell in own):
                return True
            unseen = any(is_word(cell) and (place, cell) not in seen for place, cell in own)
            # pandas heads its index with nothing, and unnamed columns with their numbers.
            return width - lead > 1 and (unseen or (line is header and not line[lead].strip()))

        tops = [line for line in above if count_filled(line) and is_unlike_data(line)]
        names = header if any(line is header for line in tops) else ()
        openers = {*(line[lead] for line in tops if len(line) > lead), *filter(str.strip, names)}
        return cls(
            lead,
            width,
            figures,
            frozenset(prose),
            frozenset(word for word, count in seen.items() if count > 1),
            frozenset(map(_key, tops)),
            _key(names),
            frozenset(cell for cell in openers if not is_figure(cell)),
            frozenset(max(line, key=len).strip() for line in tops if not count_filled(line[: lead + 1])),
            all(row[-1].strip() for row in rows),
            marked and lead not in figures,
            totals,
        )

    def holds(self, row: Row) -> bool:
        """Whether a line is a remark."""
        cells = _filled_cells(row)
        if not cells:
            return False
        if self._opens_like_top(row) and _key(row) in self.tops:
            return True
        first, lone, numeric = cells[0], len(cells) == 1, self.lead in self.figures
        if all(re.fullmatch("[-=:]+", cell) for cell in cells) and any(map(_RULES.match, cells)):
            return numeric or self.width - self.lead > 1
        stock = bool(_STOCK.match(first)) and not (self.marked and _BARE_COMMENT.match(first))
        if len(row) < self.width or count_filled(row[self.width :]):
            if len(row) == 1 and not self.prose and is_word(first) and self._is_no_lead(first):
                return True
            comment = bool(_BARE_COMMENT.match(first)) and is_word(first) and not self.marked
            return (stock and (lone or self.lead not in self.prose)) or (comment and not self._has_values(row))
        if not is_word(row[self.lead]):
            return False
        if numeric and _TOTALS.match(first):
            return self.totals and self.width - self.lead > 1
        if self._has_values(row):
            return False
        if numeric:
            # A spreadsheet shows a number that is too wide for its column as ####.
            sentence = self.width > 1 and _SENTENCES.match(first)
            return (stock and not _RULES.match(first)) or (lone and bool(sentence or re.match(r"(#|\*+)[a-z]", first)))
        if self.width - self.lead == 1 or self.lead in self.prose:
            return False
        if not self.figures:
            return stock and lone and not (_COMMENTS.match(first) or _RULES.match(first))
        return stock and (lone or any(is_word(row[place]) for place in self.figures))

    def is_reordered_header(self, row: Row) -> bool:
        key = _key(row)
        return len(key) > 1 and key != self.header and sorted(key) == sorted(self.header)

    def footer(self, rows: Sequence[Row]) -> int:
        """How many of a file's last `rows` are notes: from a remark or a blank line on, nothing but prose."""
        length = 0
        for count, row in enumerate(reversed(rows), 1):
            cells = _filled_cells(row)
            if not cells or self.holds(row):
                # A name alone may be a row whose values are all missing. After a mere gap, it takes more.
                following = _filled_cells(rows[-count + 1]) if count > 1 else []
                if cells or not following or count == length + 1 or self._is_note(rows[-count + 1]):
                    length = count
            elif (len(row) >= self.width and self.lead in self.prose) or not self._is_footnote(row, cells):
                break
        return length

    def suspects(self, leads: pa.ChunkedArray) -> np.ndarray:
        """Which rows to judge, by their first field. It is quick, and so may pass over a row that has no other."""
        found, start = [np.empty(0, np.int64)], 0
        for chunk in leads.chunks:
            _, offsets, text = chunk.buffers()
            if text is not None and text.size:
                edges = np.frombuffer(offsets, np.int32, len(chunk) + 1, chunk.offset * 4)
                data = np.frombuffer(text, np.uint8)
                firsts = data.take(edges[:-1], mode="clip")
                if len(rows := self._first_bytes.take(firsts).nonzero()[0]):
                    starts, firsts = edges.take(rows), firsts.take(rows)
                    lengths = np.minimum(edges.take(rows + 1) - starts, _LONG)
                    signed = _SIGNS.take(firsts) & (data.take(starts + 1, mode="clip") - ord("0") < 10)
                    found.append(start + rows[self._openings[firsts, lengths] & ~signed])
            start += len(chunk)
        return self.narrowed(leads, np.concatenate(found))

    def narrowed(self, leads: pa.ChunkedArray, rows: np.ndarray) -> np.ndarray:
        """Those of the `rows` whose first field could open a remark."""
        if not len(rows):
            return rows
        cells = leads.take(rows).combine_chunks().dictionary_encode()
        text = pc.utf8_lower(pc.utf8_trim(cells.dictionary, '\ufeff" \t'))
        numeric = f"|{_TOTAL}|{_SENTENCE}" if self.lead in self.figures else ""
        names = pa.array([normalize_name(cell) for cell in self.openers], pa.string())
        likely = matches(text, f"(?s)(?:[#*]|{_STOCK.pattern}{numeric}).*") | np.asarray(pc.is_in(text, names))
        return rows[np.asarray(pa.array(likely).take(cells.indices).fill_null(False))]

    @cached_property
    def _openings(self) -> np.ndarray:
        """Which first bytes and lengths a remark's first field can have."""
        table = np.zeros((256, _LONG + 1), bool)
        table[slice(None) if self.lead in self.figures else _MARKS, 1:] = True
        table[list(b"SN"), len("Source: ...") :] = True
        table[ord("0") : ord("9") + 1] = False
        for cell in self.openers:
            for form in {cell, cell.strip(), cell.lstrip(), cell.lower(), cell.upper(), cell.capitalize()} - {""}:
                table[form.encode()[0], min(len(form.encode()), _LONG)] = True
        return table

    @cached_property
    def _first_bytes(self) -> np.ndarray:
        return self._openings.max(axis=1)

    def _opens_like_top(self, row: Row) -> bool:
        return len(row) != self.width or not is_figure(row[self.lead])

    def _is_no_lead(self, text: str) -> bool:
        """Whether text alone on its line cannot be a row that was cut short after its first field."""
        if self.lead in self.figures:
            return " " in text or text.lower() in ("end", "trailer")
        return text.endswith(".") and text.count(" ") > 2

    def _has_values(self, row: Row) -> bool:
        # A space follows a comma in prose.
        others = [(place, cell.strip()) for place, cell in enumerate(row) if place > self.lead and cell[:1] != " "]
        return any(is_figure(cell) if place in self.figures else (place, cell) in self.seen for place, cell in others)

    def _is_footnote(self, row: Row, cells: list[str]) -> bool:
        if len(row) < self.width:
            return any(" " in cell and is_word(cell) for cell in cells) and not self._has_values(row)
        if not self.figures:
            return False
        numbered = len(cells) == 2 < self.width - self.lead and len(cells[0]) < 4 and self.lead + 1 not in self.prose
        alone = len(cells) == 1 < self.width - self.lead and " " in cells[0] and is_word(row[self.lead])
        return alone or (numbered and cells[1].count(" ") > 1 and is_word(cells[1]) and not self._has_values(row))

    def _is_note(self, row: Row) -> bool:
        text = " ".join(_filled_cells(row))
        return len(row) < self.width or self.lead in self.figures or text.count(" ") > 3 or not text[0].isalpha()


def _filled_cells(row: Row) -> list[str]:
    # A joined file brings its byte-order mark, behind which a quote is plain text.
    cells = [cell[1:].strip('"') if cell.startswith("\ufeff") else cell for cell in row]
    return list(filter(None, map(str.strip, cells)))


def _key(row: Row) -> tuple[str, ...]:
    return tuple(map(normalize_name, _filled_cells(row)))
