"""How large an input may be. Each limit is far above real use, and stops a damaged file before it fills the memory."""

from feedline.errors import DataError

ROW_BYTES = 128 << 20
"""One row of text, and so any one field."""
COLUMNS = 100_000
NESTING = 64
"""Lists and objects inside one another."""
WHOLE_FILE_BYTES = 4 << 30
"""A file that has to be held in memory, after decompression."""
EXPANDED_BYTES = 16 << 30
EXPANSION_RATIO = 200
"""A compressed stream may grow to the larger of `EXPANDED_BYTES` and this many times its size."""


def exceeded(where: object, what: str, limit: int, advice: str = "") -> DataError:
    return DataError(f"{where}: {what} is over the limit of {limit:,}. {advice}".rstrip())


def check_columns(where: object, count: int) -> None:
    if count > COLUMNS:
        raise exceeded(where, f"the number of columns, {count:,},", COLUMNS, "Store wide data in a list column.")
