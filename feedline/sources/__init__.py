"""Files, tables, databases and frames as ordered Arrow partitions, and the kernels that read their values."""

from feedline._table import BadValues, Spelling, apply_na_values, as_numbers, as_text, as_times, unify
from feedline.sources._fields import value_in as value_in
from feedline.sources._file import File as File
from feedline.sources._file_source import FileSource as FileSource, open_files
from feedline.sources._frames import by_position as by_position
from feedline.sources._listing import natural_key as natural_key
from feedline.sources._open import open_source as open_source
from feedline.sources._options import SELECTING_OPTIONS as SELECTING_OPTIONS, SourceOptions
from feedline.sources._readers._layout import TOTALS_NOTE as TOTALS_NOTE, UNITS_NOTE as UNITS_NOTE
from feedline.sources._readers._reader import CHUNK_ROWS as CHUNK_ROWS
from feedline.sources._readers._remarks import REMARKS_NOTE as REMARKS_NOTE
from feedline.sources._source import (
    HEAD_BYTES as HEAD_BYTES,
    Chunk,
    InProcess,
    Source,
    Workers,
    normalize_name as normalize_name,
)
from feedline.sources._spelling import looks_like
from feedline.sources._warehouses import is_database as is_database

__all__ = [
    "BadValues",
    "Chunk",
    "InProcess",
    "Source",
    "SourceOptions",
    "Spelling",
    "Workers",
    "apply_na_values",
    "as_numbers",
    "as_text",
    "as_times",
    "looks_like",
    "open_files",
    "unify",
]
