"""What a cell of text looks like, loosely: enough to tell a table's rows from the lines around them."""

import re
from collections.abc import Sequence

from feedline._table import MARKERS

Row = Sequence[str]

_FIGURE = re.compile(
    r"[-+(\N{MINUS SIGN}]?[$€£¥]? ?[.,]?\d[-+\d.,:/'\sTZ]*([eE][-+]?\d+)?[%)€]?( ?[AP]M)?|-?inf"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4}"
)


def is_figure(cell: str) -> bool:
    """Whether a cell is a number or a date."""
    return _FIGURE.fullmatch(cell.strip()) is not None


def is_word(cell: str) -> bool:
    return cell.strip().lower() not in MARKERS and not is_figure(cell)


def figure_columns(rows: Sequence[Row]) -> list[int]:
    """The columns that are mostly numbers or dates."""
    columns = enumerate(zip(*rows, strict=True))
    return [i for i, cells in columns if sum(map(is_figure, cells[:12])) > 2 * sum(map(is_word, cells[:12]))]


def count_filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)
