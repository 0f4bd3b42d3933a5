"""What a column's first numbers suggest: times, codes, or a tail that a z-score would squash the rest under."""

import contextlib
import re

import numpy as np
import pyarrow as pa

from feedline._table import BadValues, Spelling, as_numbers, as_quantities, is_text, not_numbers, plain_text

_SPELLINGS = (Spelling(thousands=","), Spelling(decimal=","))
_TIME_NAME = re.compile(
    r"(?i:time|date|stamp|epoch|unix|created|updated|modified|(?:^|[\W_])(?:ts|dt|at|when)$)|[a-z]At$"
)
_CODE_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|(?<!of.)code|sku|zip|zipcode|postcode)$|^id[\W_])|[a-z](?:I[dD]|Code)$")
_FROM_1990_TO_2100 = (631_152_000, 4_102_444_800)
_ROWS_FOR_A_CODE = 4
_FEWEST_CODES = 8
"""Fewer values than this, any model tells apart as numbers."""


def sampled_numbers(sample: pa.Array, unit: str | None) -> np.ndarray:
    """The finite numbers, by whichever spelling reads them: their size matters here, not their digits."""
    for spelling in _SPELLINGS:
        with contextlib.suppress(BadValues):
            parsed = as_quantities(sample, spelling, unit) if unit else as_numbers(sample, spelling)
            numbers = parsed.drop_null().to_numpy()
            return numbers[np.isfinite(numbers)]
    if is_text(sample.type) and not unit and (words := not_numbers(text := plain_text(sample))).any():
        return sampled_numbers(text.filter(~words), None)
    return np.empty(0)


def are_unix_times(name: str, numbers: np.ndarray) -> bool:
    """Only the name tells them from other large numbers. Zero and less stand for `never`."""
    if not _TIME_NAME.search(name) or not len(times := numbers[numbers > 0]) or 2 * len(times) < len(numbers):
        return False
    first, last = _FROM_1990_TO_2100
    return any(first * ticks <= times.min() and times.max() < last * ticks for ticks in (1, 1e3, 1e6, 1e9))


def are_codes(name: str, numbers: np.ndarray) -> bool:
    return bool(_CODE_NAME.search(name)) and len(_rows_by_value(numbers)) > 2


def may_be_codes(numbers: np.ndarray) -> bool:
    """Among counts and measurements, a value is about as common as the next one up. Among codes it need not be."""
    rows = np.log(_rows_by_value(numbers))
    return len(rows) >= _FEWEST_CODES and bool(np.mean(np.diff(rows) ** 2) >= np.var(rows) - 1e-9)


def has_extreme_tail(numbers: np.ndarray) -> bool:
    """Whether a few values, such as 999999 for `unknown`, are so large that float32 z-scores would merge the others."""
    sizes = np.abs(numbers[numbers != 0])
    if not len(sizes):
        return False
    usual = np.partition(sizes, at := len(sizes) * 9 // 10)[at]
    with np.errstate(over="ignore"):
        return bool(np.mean((sizes / usual) ** 2) > 100)


def _rows_by_value(numbers: np.ndarray) -> np.ndarray:
    """In the values' order, and empty unless they are whole and repeat, the commonest aside."""
    rows = np.empty(0) if (numbers % 1).any() else np.unique(numbers, return_counts=True)[1]
    return rows if _ROWS_FOR_A_CODE * len(rows) <= len(numbers) - rows.max(initial=0) else rows[:0]
