"""A table as ordered Arrow partitions and blocks, and the kernels that read its numbers, text and times."""

from feedline._table._blocks import BLOCK_ROWS, KEY, Assignments, Block, Blocks, Rule
from feedline._table._cells import column_of, strings_among_numbers, table_of, text_of
from feedline._table._narrow import narrowed
from feedline._table._numbers import OTHER_MARK, are_plain_numbers, as_numbers, decimal_evidence, not_numbers
from feedline._table._pandas import from_ray_block, one_value, time_index_of, to_arrow, to_pandas
from feedline._table._rows import RowRange, Rows, cut, overlapping
from feedline._table._spill import STREAM_COLUMNS, SpilledPiece, spill
from feedline._table._text import apply_na_values, as_text, plain_text
from feedline._table._times import DATE_WORDS, as_times, order_evidence, unix_unit
from feedline._table._unify import unify
from feedline._table._units import (
    TIME_OF_DAY,
    UnitEvidence,
    as_quantities,
    is_typed_clock,
    may_be_measures,
    numbers_before_units,
    unreadable_in,
)
from feedline._table._values import (
    MARKERS,
    TRUE,
    BadValues,
    Spelling,
    bare_rows,
    contiguous,
    is_text,
    matches,
    mostly_match,
    null_where,
    per_distinct,
    refuse,
    tidy,
)

__all__ = [
    "BLOCK_ROWS",
    "DATE_WORDS",
    "KEY",
    "MARKERS",
    "OTHER_MARK",
    "STREAM_COLUMNS",
    "TIME_OF_DAY",
    "TRUE",
    "Assignments",
    "BadValues",
    "Block",
    "Blocks",
    "RowRange",
    "Rows",
    "Rule",
    "Spelling",
    "SpilledPiece",
    "UnitEvidence",
    "apply_na_values",
    "are_plain_numbers",
    "as_numbers",
    "as_quantities",
    "as_text",
    "as_times",
    "bare_rows",
    "column_of",
    "contiguous",
    "cut",
    "decimal_evidence",
    "from_ray_block",
    "is_text",
    "is_typed_clock",
    "matches",
    "may_be_measures",
    "mostly_match",
    "narrowed",
    "not_numbers",
    "null_where",
    "numbers_before_units",
    "one_value",
    "order_evidence",
    "overlapping",
    "per_distinct",
    "plain_text",
    "refuse",
    "spill",
    "strings_among_numbers",
    "table_of",
    "text_of",
    "tidy",
    "time_index_of",
    "to_arrow",
    "to_pandas",
    "unify",
    "unix_unit",
    "unreadable_in",
]
