"""The type that a column of text has to its author, where reading it that way loses nothing."""

import contextlib
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import as_text, plain_text

_CANDIDATES = ("int64", "double", "bool")


def lossless_types(text: pa.Array | pa.ChunkedArray) -> set[str]:
    """The types that would write these values back as they are. So `007` is no integer, and `1.50` no float."""
    values = plain_text(text).drop_null()
    found = set()
    for kind in _CANDIDATES:
        with contextlib.suppress(pa.ArrowInvalid):
            values[:16].cast(kind)  # a failing cast is slow, so a few go first
            plain = pc.replace_substring_regex(values, r"(\d)\.0$", r"\1") if kind == "double" else values
            if as_text(values.cast(kind)).equals(plain):
                found.add(kind)
    return found


def natural_type(found: Iterable[set[str]]) -> str:
    """The plainest type among the `lossless_types` of every piece of a column."""
    common = set(_CANDIDATES).intersection(*found)
    return "string" if len(common) == len(_CANDIDATES) else next((k for k in _CANDIDATES if k in common), "string")
