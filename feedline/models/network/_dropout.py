"""Dropout that depends on the seed, the step and a row's id, and so not on which worker has the row."""

import functools
from typing import Any

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash
from feedline._support.torch import Tensor, torch

_MASKS = 1 << 16


class Dropout:
    """One step's. A mask is a window on a fixed random strip, since copying one is far cheaper than drawing one."""

    def __init__(self, row_ids: np.ndarray, key: int) -> None:
        self._rows, self._draws = keyed_hash(row_ids, key), 0

    def __call__(self, values: Tensor, rate: float) -> Tensor:
        """`values` is (rows, width) or (members, rows, width)."""
        if not rate:
            return values
        members, width = values.shape[:-2].numel(), values.shape[-1]
        draws = np.arange(self._draws, self._draws + members, dtype=np.uint64)
        self._draws += members
        starts = (keyed_hash(self._rows + draws[:, None], 0) % np.uint64(_MASKS)).astype(np.int64)
        windows = _windows(width, rate, values.dtype, values.device)
        return values * windows.index_select(0, torch.from_numpy(starts).to(values.device).flatten()).view(values.shape)


def no_dropout(values: Tensor, rate: float) -> Tensor:
    return values


@functools.lru_cache(maxsize=32)
def _windows(width: int, rate: float, dtype: Any, device: Any) -> Tensor:
    kept = keyed_hash(np.arange(_MASKS + width), derive_key("dropout")) / 2.0**64 >= rate
    return torch.tensor(kept / (1 - rate), dtype=dtype, device=device).unfold(0, width, 1)
