"""Text whose columns line up."""

import itertools
import re

import numpy as np

from feedline.errors import DataError
from feedline.sources._file import File
from feedline.sources._readers._grid import Grid, GridReader
from feedline.sources._readers._lines import Text
from feedline.sources._readers._remarks import is_stock_remark


class FixedWidthReader(GridReader):
    untyped = True
    row_word = "line"

    def grid(self, file: File) -> Grid:
        lines = re.split(r"\r\n?|\n", Text(file, self.options.encoding).whole().replace("\N{NO-BREAK SPACE}", " "))
        # A rule under the header is no row.
        lines = ["" if re.fullmatch(r"[-=+ ]*[-=]{3}[-=+ ]*", line) else line.rstrip() for line in lines]
        # A remark below the header keeps to no columns.
        below = [number for number, line in enumerate(lines) if line][1:]
        remarks = {n: lines[n] for n in below if "  " not in lines[n] and is_stock_remark([lines[n]])}
        grid = self._cut(file, ["" if number in remarks else line for number, line in enumerate(lines)])
        for number, remark in remarks.items():
            grid[number][0] = remark
        return grid

    def _cut(self, file: File, lines: list[str]) -> list[list[str]]:
        if widths := self.options.widths:
            cuts = [0, *itertools.accumulate(widths)]
            for number, line in enumerate(lines[self._given.skip_rows or 0 :], (self._given.skip_rows or 0) + 1):
                if len(line) > cuts[-1]:
                    raise DataError(
                        f"{file}, line {number}: {line[cuts[-1] :][:80]!r} lies beyond the last of `widths`."
                    )
        else:
            cuts = _cuts(lines[self._given.skip_rows or 0 :])
        grid = [[line[start:stop].strip() for start, stop in itertools.pairwise(cuts)] for line in lines]
        if not widths and any("  " in cell for row in grid for cell in row):
            # The columns do not line up after all, but runs of spaces may still part them.
            words = [line.split() for line in lines]
            if len(counts := set(map(len, words)) - {0}) == 1:
                return [row or [""] * max(counts) for row in words]
        return grid


def _cuts(lines: list[str]) -> list[int]:
    """Where the fields start, and the last ends. Every line counts, so that no long value is cut short."""
    filled = [line for line in lines if line]
    # A title is set off by a blank line, and would bridge the gaps between columns.
    gap = next((row for row in range(1, min(len(lines), 6)) if lines[row - 1] and not lines[row]), 0)
    if gap and sum(map(bool, lines[gap:])) > gap and not any("  " in line.strip() for line in lines[:gap]):
        filled = [line for line in lines[gap:] if line]
    if not filled:
        return [0, 0]
    width = max(map(len, filled))
    inked = np.zeros(width, dtype=bool)
    for first in range(0, len(filled), 4096):
        letters = np.array(filled[first : first + 4096], dtype=f"U{width}").view(np.uint32).reshape(-1, width)
        inked |= (letters > ord(" ")).any(axis=0)
    spans = np.flatnonzero(np.diff(inked, prepend=False, append=False)).reshape(-1, 2).tolist()
    cuts, named = [0], False
    heading = filled[0].ljust(width)
    for place, (start, stop) in enumerate(spans):
        has_values = len(filled) == 1 or any(line[start:stop].strip() for line in itertools.islice(filled, 1, None))
        whole = has_values and not heading[start:stop].isspace()
        # One space may happen to line up inside values, as in "2021-03-04 10:00". Then only one side has a heading.
        following = heading[slice(*spans[place + 1])] if place + 1 < len(spans) else ""
        leads_heading = has_values and following.startswith(" ") and not following.endswith(" ")
        if place and (start - spans[place - 1][1] > 1 or (named and (whole or leads_heading))):
            cuts.append(start)
            named = False
        named |= whole
    return [*cuts, width]
