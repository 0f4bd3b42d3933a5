"""The tokens that a feature knows, counted on the training rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._stats import Counts
from feedline.preprocessing.features._base import Metadata

UNKNOWN = "<UNK>"
_FEW_TOKENS = 512


def count_tokens(lists: pa.ChunkedArray, limit: int) -> Counts:
    kind = pa.dictionary(pa.int32(), pa.large_string())
    return Counts.of(pa.chunked_array([chunk.flatten().cast(kind) for chunk in lists.chunks], kind), limit)


def fitted_vocabulary(counts: Counts, reserved: Sequence[str], most_common: int) -> Metadata:
    """The `reserved` symbols, then tokens by falling count. `counts` must hold `len(reserved)` tokens to spare."""
    tokens, sizes = counts.most_common()
    ordinary = pc.invert(pc.is_in(tokens, pa.array(reserved, tokens.type))).to_numpy(zero_copy_only=False)
    tokens, sizes = tokens.filter(ordinary)[:most_common], sizes[ordinary][:most_common]
    unknown = counts.total - int(sizes.sum())
    return {
        "idx2str": [*reserved, *tokens.to_pylist()],
        "vocab_size": len(reserved) + len(tokens),
        "counts": [unknown if symbol == UNKNOWN else 0 for symbol in reserved] + sizes.tolist(),
    }


class Vocabulary:
    """`idx2str` both ways. The symbols up to the unknown one are reserved: text that spells them is unknown."""

    def __init__(self, idx2str: Sequence[str]) -> None:
        self.tokens = pa.array(idx2str, pa.string())
        self.dtype = np.min_scalar_type(-len(idx2str))
        self._unknown = idx2str.index(UNKNOWN)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {token: max(index, self._unknown) for index, token in enumerate(self.tokens.to_pylist())}

    def ids(self, tokens: pa.DictionaryArray) -> np.ndarray:
        distinct, places = tokens.dictionary, tokens.indices
        if len(tokens) <= _FEW_TOKENS:  # not worth hashing the whole vocabulary for
            return np.array(
                [self._index.get(each, self._unknown) for each in distinct.take(places).to_pylist()], self.dtype
            )
        found = pc.index_in(distinct, value_set=self.tokens).fill_null(self._unknown).to_numpy()
        return pa.array(found.clip(min=self._unknown).astype(self.dtype)).take(places).to_numpy()
