"""Tokens in no order: which of them a row has (a set), or how many of each (a bag)."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pydantic

from feedline._stats import Counts, Several
from feedline._table import Spelling
from feedline.preprocessing.features._base import Feature, FeatureOptions, Fit, TensorSpec, register_feature
from feedline.preprocessing.features._lists import as_lists, lengths_of, nulls_of, rows_of
from feedline.preprocessing.features._tokens import Tokenizer, tokenize
from feedline.preprocessing.features._vocabulary import UNKNOWN, Vocabulary, count_tokens, fitted_vocabulary


class SetOptions(FeatureOptions):
    tokenizer: Tokenizer = "space"
    lowercase: bool = False
    most_common: pydantic.PositiveInt = 10_000
    fill_value: str = ""


@register_feature("bag")
class BagFeature(Feature):
    Options = SetOptions
    fit_by_block = False

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        return tokenize(column, self.options.tokenizer, lowercase=self.options.lowercase, printed_lists=True)

    def fit(self) -> Fit:
        counts, rows = (yield partial(_survey, limit=self.options.most_common + 1)).parts
        return fitted_vocabulary(counts, [UNKNOWN], self.options.most_common) | {"rows": rows.total}

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("float32", (self.metadata["vocab_size"],))

    @property
    def stored_spec(self) -> TensorSpec:
        return TensorSpec("int16", self.spec.shape)

    def encode(self, values: pa.Array) -> np.ndarray:
        encoded = self._rows(values)
        if values.null_count and self.options.fill_value:
            encoded[nulls_of(values)] = self._rows(self.parse(pa.array([self.options.fill_value]), Spelling()))
        return encoded

    def concerns(self) -> list[str]:
        return [] if any(self.metadata["counts"]) else ["has no tokens in the training rows"]

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.metadata["idx2str"])

    def _rows(self, lists: pa.Array) -> np.ndarray:
        encoded = np.zeros((len(lists), *self.stored_spec.shape), np.int16)
        cells = rows_of(lengths_of(lists)) * encoded.shape[1] + self._vocabulary.ids(lists.flatten())
        cells, counts = np.unique(cells, return_counts=True)
        encoded.reshape(-1)[cells] = counts.clip(max=np.iinfo(np.int16).max)
        return encoded


@register_feature("set")
class SetFeature(BagFeature):
    """Stored as one bit for each token."""

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        lists = super().parse(column, spelling)
        tokens, rows = lists.flatten(), rows_of(lengths_of(lists))
        _, firsts = np.unique(rows * len(tokens.dictionary) + tokens.indices.to_numpy(), return_index=True)
        return as_lists(tokens.take(firsts), np.bincount(rows[firsts], minlength=len(lists)), nulls_of(lists))

    @property
    def stored_spec(self) -> TensorSpec:
        return TensorSpec("uint8", (-(-self.metadata["vocab_size"] // 8),))

    def load(self, stored: np.ndarray) -> np.ndarray:
        return np.unpackbits(stored, axis=-1, count=self.metadata["vocab_size"]).astype(np.float32)

    def decode(self, predicted: np.ndarray) -> pa.Array:
        rows, places = np.nonzero(predicted[:, 1:])
        return as_lists(self._vocabulary.tokens.take(places + 1), np.bincount(rows, minlength=len(predicted)))

    def _rows(self, lists: pa.Array) -> np.ndarray:
        encoded = np.zeros((len(lists), *self.stored_spec.shape), np.uint8)
        ids = self._vocabulary.ids(lists.flatten())
        np.bitwise_or.at(encoded, (rows_of(lengths_of(lists)), ids >> 3), np.uint8(128) >> (ids & 7).astype(np.uint8))
        return encoded


def _survey(lists: pa.ChunkedArray, limit: int) -> Several:
    return Several((count_tokens(lists, limit), Counts.of(lists.is_valid())))
