"""Categories: an index into the training rows' vocabulary, or into hash buckets."""

import re
import unicodedata
from collections import defaultdict
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from feedline._stats import Counts
from feedline._support.arrays import filled
from feedline._support.hashing import hash_text
from feedline._support.messages import listed
from feedline._table import Spelling, as_text
from feedline.preprocessing.features._base import Feature, FeatureOptions, Fit, Metadata, TensorSpec, register_feature
from feedline.preprocessing.features._labels import look_up, parse_labels
from feedline.preprocessing.features._vocabulary import UNKNOWN

_MOST_NAMED_LABELS = 100
"""More labels than this are likely codes, in which case matters."""
_NUMBER = r"^(-?(?:0|[1-9]\d*))(?:\.0+|(\.\d*[1-9])0*)?$"


class CategoryOptions(FeatureOptions):
    missing_value_strategy: Literal["fill_with_const", "fill_with_mode", "ffill", "bfill", "drop_row"] = (
        "fill_with_const"  # type: ignore[assignment]
    )
    fill_value: str | int | float | bool = UNKNOWN
    lowercase: bool = False
    most_common: pydantic.PositiveInt = 10_000
    hash_buckets: pydantic.PositiveInt | None = None


@register_feature("category")
class CategoryFeature(Feature):
    Options = CategoryOptions
    repetitive = True
    fit_by_block = False

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        labels = parse_labels(column)
        if self.options.lowercase:
            return pa.DictionaryArray.from_arrays(labels.indices, pc.utf8_lower(labels.dictionary))
        return labels

    def fit(self) -> Fit:
        options = self.options
        if options.hash_buckets:
            metadata = {"vocab_size": options.hash_buckets + 1}
            if options.missing_value_strategy == "fill_with_const":
                return metadata
            mode, _ = (yield partial(Counts.of, limit=1)).most_common()
            return metadata | {"mode": mode[0].as_py() if len(mode) else None}

        # One more than asked for, in case the data spells out the unknown symbol itself.
        counts: Counts = yield partial(Counts.of, limit=options.most_common + 1)
        if counts.missing and options.missing_value_strategy == "fill_with_const" and self._constant is not None:
            constant = (pa.array([self._constant], pa.large_string()), np.array([counts.missing]))
            counts = Counts.merge([counts, Counts((constant,), total=counts.missing)])
        values, sizes = counts.most_common()
        named = pc.not_equal(values, UNKNOWN).to_numpy(zero_copy_only=False)
        vocabulary = values.filter(named)[: options.most_common].to_pylist()
        sizes = sizes[named][: options.most_common]
        return {
            "idx2str": [UNKNOWN, *vocabulary],
            "vocab_size": len(vocabulary) + 1,
            "counts": [counts.total - int(sizes.sum()), *sizes.tolist()],
            "missing": counts.missing,
        }

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("int64")

    @property
    def stored_spec(self) -> TensorSpec:
        return TensorSpec(np.min_scalar_type(-self.metadata["vocab_size"]).name)

    def encode(self, values: pa.Array) -> np.ndarray:
        return look_up(values, self._codes, self._fill)

    def encode_value(self, value: Any, spelling: Spelling) -> np.ndarray | np.generic:
        if not (self.options.hash_buckets or self.options.lowercase or self._of_numbers):
            if value is None or (isinstance(value, str | float) and (value == "" or value != value)):
                return np.int64(self._fill)
            if type(value) is int or (type(value) is str and value.isascii() and value == value.strip()):
                return np.int64(self._index.get(str(value), 0))
        return super().encode_value(value, spelling)

    def decode(self, predicted: np.ndarray) -> pa.Array:
        return self._vocabulary.take(predicted)

    @property
    def statistics(self) -> Metadata:
        if not self._of_numbers:
            return self.metadata
        return self.metadata | {"idx2str": [UNKNOWN, *self._keys.to_pylist()]}

    def concerns(self) -> list[str]:
        if self.options.hash_buckets:
            return []
        unknown, labels = self.metadata["counts"][0], self.metadata["idx2str"][1:]
        if not unknown and not labels:
            return ["has no values in the training rows"]
        if not unknown and len(labels) == 1 and not self.metadata["missing"]:
            return [f"is constant ({labels[0]!r}) in the training rows"]
        if len(labels) <= _MOST_NAMED_LABELS and (alike := _look_alikes(labels)):
            return [f"has categories that look alike but count as different ones: {listed(alike)}"]
        return []

    @cached_property
    def _vocabulary(self) -> pa.Array:
        return pa.array(self.metadata["idx2str"], pa.large_string())

    @cached_property
    def _index(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.metadata["idx2str"])}

    @cached_property
    def _of_numbers(self) -> bool:
        """Whether every category is a different number, so that `7` and `7.0` can only mean the same one."""
        if self.options.hash_buckets:
            return False
        if not all(re.fullmatch(_NUMBER, label) for label in self.metadata["idx2str"][1:2]):
            return False
        labels = self._vocabulary[1:]
        numeric = pc.all(pc.match_substring_regex(labels, _NUMBER)).as_py()
        return bool(numeric) and len(_unpadded(labels).unique()) == len(labels)

    @cached_property
    def _keys(self) -> pa.Array:
        return _unpadded(self._vocabulary[1:]) if self._of_numbers else self._vocabulary[1:]

    @cached_property
    def _constant(self) -> str | None:
        if self.options.fill_value == UNKNOWN:
            return None
        label = as_text(pa.array([self.options.fill_value]))[0].as_py()
        return label.lower() if label and self.options.lowercase else label

    @cached_property
    def _fill(self) -> int:
        if self.options.missing_value_strategy == "fill_with_const":
            label = self._constant
        elif self.options.hash_buckets:
            label = self.metadata["mode"]
        else:
            return min(1, self.metadata["vocab_size"] - 1)
        return 0 if label is None else int(self._codes(pa.array([label], pa.large_string()))[0])

    def _codes(self, labels: pa.Array) -> np.ndarray:
        if self.options.hash_buckets:
            codes = hash_text(_unpadded(labels)) % np.uint64(self.options.hash_buckets)
        else:
            labels = _unpadded(labels) if self._of_numbers else labels
            codes = filled(pc.index_in(labels, value_set=self._keys), -1)
        return (codes + 1).astype(self.stored_spec.dtype)


def _look_alikes(labels: list[str]) -> list[str]:
    """The first labels that differ only in case, spacing, width or a closing full stop."""
    groups = defaultdict(list)
    for label in labels:
        groups[" ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")].append(label)
    return next((group for key, group in groups.items() if len(group) > 1 and len(key) > 1), [])


def _unpadded(labels: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring(labels, ".")).as_py():
        return labels
    return pc.replace_substring_regex(labels, _NUMBER, r"\1\2")
