"""Text and other sequences of tokens: padded rows of ids."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from feedline._stats import Extent, Several
from feedline._support.hashing import json_digest
from feedline._table import Spelling
from feedline.preprocessing.features._base import Feature, FeatureOptions, Fit, TensorSpec, register_feature
from feedline.preprocessing.features._embedding import EmbeddedText
from feedline.preprocessing.features._lists import as_lists, lengths_of, nulls_of, padded
from feedline.preprocessing.features._pretrained import (
    compiled,
    definition_of,
    pretrained_ids,
    pretrained_vocabulary,
    whole_text,
)
from feedline.preprocessing.features._tokens import SEPARATORS, Tokenizer, tokenize
from feedline.preprocessing.features._vocabulary import UNKNOWN, Vocabulary, count_tokens, fitted_vocabulary

_RESERVED = ("<EOS>", "<SOS>", "<PAD>", UNKNOWN)
_EOS, _SOS, _PAD, _UNK = range(4)


class SequenceOptions(FeatureOptions):
    tokenizer: Literal[Tokenizer, "hf_tokenizer"] = "space"
    pretrained_model_name_or_path: str | None = None
    lowercase: bool = False
    most_common: pydantic.PositiveInt = 20_000
    max_sequence_length: pydantic.PositiveInt | None = 256
    sequence_length: pydantic.PositiveInt | None = None
    padding: Literal["left", "right"] = "right"
    fill_value: str = UNKNOWN

    @pydantic.model_validator(mode="before")
    @classmethod
    def _imply_tokenizer(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("pretrained_model_name_or_path"):
            return {"tokenizer": "hf_tokenizer"} | values
        return values

    @pydantic.model_validator(mode="after")
    def _check_tokenizer(self) -> Self:
        if (self.tokenizer == "hf_tokenizer") != bool(self.pretrained_model_name_or_path):
            raise ValueError("`tokenizer: hf_tokenizer` and `pretrained_model_name_or_path` go together.")
        return self

    @property
    def token_limit(self) -> int:
        return self.sequence_length or self.max_sequence_length or 2**31 - 1


class TextOptions(SequenceOptions):
    tokenizer: Tokenizer | Literal["hf_tokenizer"] = "space_punct"
    embedding_model: str | None = pydantic.Field(default=None, min_length=1)

    @pydantic.model_validator(mode="after")
    def _check_embedding_model(self) -> Self:
        if self.embedding_model and self.pretrained_model_name_or_path:
            raise ValueError("an `embedding_model` has its own tokenizer: leave `pretrained_model_name_or_path` out.")
        return self

    @pydantic.model_serializer(mode="wrap")
    def _without_unused_embedding_model(self, serialize: Any) -> Any:
        """Stored options are part of cache keys, so without a model they must read as they did in release 0.1.0."""
        return {key: value for key, value in serialize(self).items() if key != "embedding_model" or value}


@register_feature("sequence")
class SequenceFeature(Feature):
    """Parsed values are lists of tokens, or of ids where the tokenizer is pretrained."""

    Options: ClassVar[Any] = SequenceOptions
    fit_by_block = False
    _printed_lists = True

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        options = self.options
        if self._pretrained:
            text = whole_text(column, lowercase=options.lowercase)
            return pretrained_ids(text, self._definition, self.metadata.get("max_sequence_length", options.token_limit))
        tokens = tokenize(column, options.tokenizer, lowercase=options.lowercase, printed_lists=self._printed_lists)
        # A CSV file cannot tell no tokens from no value.
        lengths = lengths_of(tokens)
        return tokens if lengths.all() else as_lists(tokens.flatten(), lengths, lengths == 0)

    def fit(self) -> Fit:
        options = self.options
        if self._pretrained:
            longest = (yield _lengths).max or 1
            metadata = pretrained_vocabulary(self._definition)
        else:
            counts, lengths = (yield partial(_survey, limit=options.most_common + len(_RESERVED))).parts
            longest = max(lengths.max or 0, 1) + 2
            metadata = fitted_vocabulary(counts, _RESERVED, options.most_common) | {"pad_idx": _PAD}
        return metadata | {"max_sequence_length": options.sequence_length or min(longest, options.token_limit)}

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("int64", (self.metadata["max_sequence_length"],))

    @property
    def stored_spec(self) -> TensorSpec:
        return TensorSpec(np.min_scalar_type(-self.metadata["vocab_size"]).name, self.spec.shape)

    def encode(self, values: pa.Array) -> np.ndarray:
        encoded = self._rows(values)
        if values.null_count:
            encoded[nulls_of(values)] = self._fill
        return encoded

    def decode(self, predicted: np.ndarray) -> pa.Array:
        if self._pretrained:
            kept = predicted != self.metadata["pad_idx"]
            kept &= ~np.isin(predicted, list(compiled(self._definition).added_tokens))
        else:
            kept = (predicted >= _UNK) & ~np.logical_or.accumulate(predicted == _EOS, axis=1)
        return as_lists(self._tokens.take(predicted[kept]), kept.sum(axis=1))

    def definition(self) -> Any:
        return [self.version, json_digest(self._definition)] if self._pretrained else self.version

    def concerns(self) -> list[str]:
        empty = not self._pretrained and not any(self.metadata["counts"])
        return ["has no tokens in the training rows"] if empty else []

    @property
    def _pretrained(self) -> bool:
        return self.options.tokenizer == "hf_tokenizer"

    @cached_property
    def _definition(self) -> str:
        return self.metadata.get("tokenizer") or definition_of(self.options.pretrained_model_name_or_path)

    @cached_property
    def _tokens(self) -> pa.Array:
        return pa.array(self.metadata["idx2str"], pa.string())

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.metadata["idx2str"])

    @cached_property
    def _fill(self) -> np.ndarray:
        text = self.options.fill_value
        if text == UNKNOWN and not self._pretrained:
            return self._rows(as_lists(pa.array([UNKNOWN]).dictionary_encode(), np.array([1])))
        return self._rows(self.parse(pa.array(["" if text == UNKNOWN else text]), Spelling()))

    def _rows(self, lists: pa.Array) -> np.ndarray:
        lengths = lengths_of(lists)
        if self._pretrained:
            ids = lists.flatten().to_numpy().astype(self.stored_spec.dtype)
        else:
            ids, lengths = _between_start_and_end(self._vocabulary.ids(lists.flatten()), lengths), lengths + 2
        return padded(ids, lengths, *self.spec.shape, fill=self.metadata["pad_idx"], side=self.options.padding)


@register_feature("text")
class TextFeature(SequenceFeature):
    Options = TextOptions
    _printed_lists = False

    @classmethod
    def _class_for(cls, options: Any) -> type[Feature]:
        return EmbeddedText if getattr(options, "embedding_model", None) else cls

    def decode(self, predicted: np.ndarray) -> pa.Array:
        if self._pretrained:
            tokenizer, padding = compiled(self._definition), self.metadata["pad_idx"]
            return pa.array([tokenizer.decode(ids[ids != padding].tolist()) for ids in predicted], pa.string())
        return pc.binary_join(
            super().decode(predicted), (SEPARATORS | {"characters": ""}).get(self.options.tokenizer, " ")
        )


def _lengths(lists: pa.ChunkedArray) -> Extent:
    return Extent.of(pc.list_value_length(lists))


def _survey(lists: pa.ChunkedArray, limit: int) -> Several:
    return Several((count_tokens(lists, limit), _lengths(lists)))


def _between_start_and_end(ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    ends = np.cumsum(lengths + 2)
    marked = np.full(len(ids) + 2 * len(lengths), _UNK, ids.dtype)
    marked[ends - lengths - 2], marked[ends - 1] = _SOS, _EOS
    marked[marked == _UNK] = ids
    return marked
