"""The stratified split: the random split's quotas, taken on the rank within each class."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._stats import Counts
from feedline._support.hashing import derive_key, keyed_hash
from feedline._table import Block, Blocks, Rule, Spelling, plain_text
from feedline.errors import ConfigError
from feedline.split._base import ShareOptions, Splitter, feature_type, register_splitter
from feedline.split._shares import class_sizes, deal_by_class, quotas


class StratifyOptions(ShareOptions):
    column: str


@register_splitter("stratify")
class StratifySplitter(Splitter):
    """Deals the rows at random, so that each part has its share of every class.

    Args:
        column: The binary or category column that holds the classes.
        probabilities: The shares of train, validation and test. By default `(0.7, 0.1, 0.2)`.
    """

    Options = StratifyOptions
    folds_by = "classes"

    def validate(self, config: Any) -> None:
        kind = feature_type(config, self.options.column)
        if kind not in (None, "binary", "category"):
            raise ConfigError(
                f"A stratified split needs a binary or category column, but {self.options.column!r} is a {kind}. "
                "If its values are classes, give it the type `category`."
            )

    def keys(self, rows: pa.Table, spellings: Mapping[str, Spelling]) -> pa.Array:
        return plain_text(rows[self.options.column]).fill_null("")  # blanks are a class too

    def plan(self, blocks: Blocks, random_seed: int) -> Sequence[Rule]:
        key = derive_key("split", random_seed)
        labels, counts = zip(*blocks.map(_classes_in), strict=True)
        # One entry for each class in each block, in block order.
        classes = pa.concat_arrays(labels).dictionary_encode().indices.to_numpy()
        rows = np.concatenate(counts)
        totals = np.bincount(classes, rows).astype(np.int64)
        sizes = class_sizes(totals, self.options.probabilities, keyed_hash(np.arange(len(totals)), key))

        by_class = np.argsort(classes, kind="stable")
        before = np.empty_like(rows)
        before[by_class] = np.cumsum(rows[by_class]) - rows[by_class] - (np.cumsum(totals) - totals)[classes[by_class]]
        shares = np.split(quotas(before, rows, sizes[classes]), np.cumsum([len(each) for each in counts])[:-1])
        return [partial(_deal, key, *block) for block in zip(labels, shares, strict=True)]


def _classes_in(block: Block) -> tuple[pa.Array, np.ndarray]:
    return Counts.of(block.keys).by_value()


def _deal(key: int, labels: pa.Array, quota: np.ndarray, block: Block) -> np.ndarray:
    classes = pc.index_in(block.keys, value_set=labels).to_numpy()
    return deal_by_class(keyed_hash(block.row_ids, key), classes, quota)
