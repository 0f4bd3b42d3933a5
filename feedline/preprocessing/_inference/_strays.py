"""The few cells of a number column that are no numbers, such as a typo or `see note`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import matches, not_numbers, plain_text

_MOST_WORDS = 32
_MOST_CELLS = 10_000
"""So that a column of a few labels is not counted."""
_LARGEST_SHARE = 0.1
_FEW_NUMBERS = 10
_CODE = re.compile(r"[A-Z]+\d+")


@dataclass(frozen=True)
class Strays:
    """Exact and mergeable, so that every partitioning gives the same verdict."""

    words: Counter[str]
    """How many rows hold each value that is no number."""
    rows: int
    """How many rows there are, with or without a value."""

    @classmethod
    def of(cls, column: pa.Array, distinct: pa.Array, *, numeric: bool) -> Self | None:
        """None where the column is plainly not one of numbers. `numeric` says that it has no strays."""
        if numeric:
            return cls(Counter(), len(column))
        if len(distinct) > _MOST_WORDS and not_numbers(plain_text(distinct[: 4 * _MOST_WORDS])).sum() > _MOST_WORDS:
            return None
        text = plain_text(distinct)
        words = text.filter(not_numbers(text))
        if len(words) > _MOST_WORDS or matches(text, r"0\d{2,}").any():
            return None
        if len(words) == len(text) and len(column) - column.null_count > _MOST_CELLS:
            return None
        cells = plain_text(column)
        values, counts = pc.value_counts(cells.filter(pc.is_in(cells, words))).flatten()
        return cls(Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True))), len(column))

    @classmethod
    def merge(cls, parts: Sequence[Self | None]) -> Self | None:
        found = [part for part in parts if part is not None]
        words = sum((part.words for part in found), Counter[str]())
        if len(found) < len(parts) or len(words) > _MOST_WORDS or words.total() > _MOST_CELLS:
            return None
        return cls(words, sum(part.rows for part in found))

    def are_mistakes(self, missing: int, values: frozenset[str] | None, sample: pa.Array) -> bool:
        """Whether the words are slips among numbers, rather than labels among labels, as `5+` and `K9` are.

        `values` are the column's distinct ones, if it has few, and `sample` is the text of its first rows.
        """
        cells, filled = self.words.total(), self.rows - missing
        if not cells or filled < 5 or cells > max(1, _LARGEST_SHARE * filled):
            return False
        if values is not None and len(values) - len(self.words) <= _FEW_NUMBERS:
            return cells == 1 and any(re.search(r"\d[.,]\d*[1-9]", value) for value in values)
        repeated_whole = 2 * len(sample.unique()) < len(sample) and not matches(sample, r".*\d[.,]\d.*").any()
        return not (repeated_whole and all(map(_CODE.fullmatch, self.words)))
