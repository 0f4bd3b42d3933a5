"""How large an input may be. Each limit is far above real use, and stops a damaged file before it fills the memory."""

from feedline.errors import DataError

ROW_BYTES = 128 << 20
"""One row of text, and so any one field."""
COLUMNS = 100_000
SPARSE_CELLS = 10_000_000
"""Records times keys, in one block of JSON whose records share almost no key."""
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


def check_sparsity(where: object, records: int, keys: int, values: int) -> None:
    """Each key becomes a column of every record, however few have it."""
    check_columns(where, keys)
    if records * keys > max(SPARSE_CELLS, 1000 * values):
        raise DataError(
            f"{where}: {records:,} records have {keys:,} different keys, and each key would be a nearly empty column. "
            'If the keys are data, write them as values, like {"key": "a7", "value": 1}.'
        )
