"""The hash split: one key, one part, whatever rows are added later. It assigns keys as Ludwig does."""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._table import Spelling, contiguous, per_distinct, strings_among_numbers
from feedline.split._base import ShareOptions, Splitter, register_splitter

_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0)?")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")
_FLAGS = {"True": True, "False": False}
_MISSING = float("nan")


class HashOptions(ShareOptions):
    column: str
    as_text: bool = False


@register_splitter("hash")
class HashSplitter(Splitter):
    """Puts all rows with one key in one part, whatever rows are added later.

    Args:
        column: The column of keys, such as a customer's id.
        probabilities: The shares of the keys for train, validation and test. By default `(0.7, 0.1, 0.2)`.
        as_text: Whether a key that is a number is hashed as its text. By default it is not.
    """

    Options = HashOptions
    folds_by = "groups"

    def keys(self, rows: pa.Table, spellings: Mapping[str, Spelling]) -> pa.Array:
        shares = np.array(self.options.probabilities)
        parts = np.searchsorted(np.cumsum(shares)[:2] * 2**32, self.fold_keys(rows, spellings), side="right")
        return pa.array(np.minimum(parts, np.flatnonzero(shares)[-1]).astype(np.int8))

    def fold_keys(self, rows: pa.Table, spellings: Mapping[str, Spelling]) -> np.ndarray:
        column = contiguous(rows[self.options.column])
        untyped = spellings[self.options.column].untyped
        strings = frozenset[str]() if untyped else strings_among_numbers(rows.field(self.options.column))
        if column.null_count == len(column):
            return np.full(len(column), key_hash(_MISSING))
        return per_distinct(column, partial(self._hashes, strings)).fill_null(key_hash(_MISSING)).to_numpy()

    def _hashes(self, strings: frozenset[str] | None, values: pa.Array) -> pa.Array:
        """Text that spells a number is that number, unless it is among `strings` or they are None."""
        # MD5 has no vectorised form, so this is a loop, though over distinct keys only.
        keys = [_plain(value, strings is not None and value not in strings) for value in values.to_pylist()]
        return pa.array([key_hash(str(key) if self.options.as_text else key) for key in keys], pa.int64())


def key_hash(key: Any) -> int:
    digest = hashlib.md5(json.dumps({"value": key}, default=str).encode(), usedforsecurity=False).digest()
    return zlib.crc32(base64.b64encode(digest, altchars=b"__"))


def _plain(value: Any, untyped: bool) -> Any:
    """A number or a flag is the same key in a CSV file and in a typed column, and so are 7 and 7.0."""
    if value is None or value == "":
        return _MISSING
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not (untyped and isinstance(value, str)):
        return value
    if whole := _WHOLE_NUMBER.fullmatch(value):
        return int(whole[1])
    if _FRACTION.fullmatch(value) and repr(float(value)) == value:
        return float(value)
    return _FLAGS.get(value, value)
