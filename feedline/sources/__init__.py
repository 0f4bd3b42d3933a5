"""Files and URLs as ordered Arrow partitions, and the kernels that read their values."""

from feedline.sources._file_source import open_files
from feedline.sources._numbers import as_numbers
from feedline.sources._options import SourceOptions
from feedline.sources._source import Chunk, InProcess, Source, Workers
from feedline.sources._spelling import looks_like
from feedline.sources._text import apply_na_values, as_text
from feedline.sources._times import as_times
from feedline.sources._unify import unify
from feedline.sources._values import BadValues, Spelling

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
