"""Moving between Arrow's lists and NumPy's rectangles."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def is_list(column: pa.Array) -> bool:
    return isinstance(column.type, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))


def lengths_of(lists: pa.Array) -> np.ndarray:
    """How many of `lists.flatten()` belong to each row."""
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def rows_of(lengths: np.ndarray) -> np.ndarray:
    """The row that each item belongs to."""
    return np.repeat(np.arange(len(lengths)), lengths)


def nulls_of(column: pa.Array) -> np.ndarray:
    return column.is_null().to_numpy(zero_copy_only=False)


def as_lists(items: pa.Array, lengths: np.ndarray, missing: np.ndarray | None = None) -> pa.ListArray:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    mask = pa.array(missing) if missing is not None and missing.any() else None
    return pa.ListArray.from_arrays(pa.array(offsets), items, mask=mask)


def padded(
    items: np.ndarray, lengths: np.ndarray, width: int, *, fill: float, side: Literal["left", "right"]
) -> np.ndarray:
    """Each row's first `width` items, with `fill` on the given side of them: (rows, width)."""
    kept = np.minimum(lengths, width)
    if (lengths > width).any():
        items = items[np.repeat(np.tile([True, False], len(kept)), np.stack([kept, lengths - kept], axis=1).ravel())]
    runs, taken = ([kept, width - kept], [True, False]) if side == "right" else ([width - kept, kept], [False, True])
    result = np.full(len(kept) * width, fill, items.dtype)
    result[np.repeat(np.tile(taken, len(kept)), np.stack(runs, axis=1).ravel())] = items
    return result.reshape(len(kept), width)
