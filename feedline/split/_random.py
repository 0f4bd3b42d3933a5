"""The random split: exact sizes, with no data moved."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash
from feedline._table import Block, Blocks, Rule
from feedline.split._base import ShareOptions, Splitter, register_splitter
from feedline.split._shares import block_quotas, deal, part_sizes


@register_splitter("random")
class RandomSplitter(Splitter):
    """Deals the rows at random, into parts of exact sizes.

    Args:
        probabilities: The shares of train, validation and test. By default `(0.7, 0.1, 0.2)`.
    """

    Options = ShareOptions
    folds_by = "rows"

    def plan(self, blocks: Blocks, random_seed: int) -> Sequence[Rule]:
        totals = part_sizes(sum(blocks.sizes), self.options.probabilities)
        key = derive_key("split", random_seed)
        return [partial(deal_block, key, quota) for quota in block_quotas(blocks.sizes, totals)]


def deal_block(key: int, quota: np.ndarray, block: Block) -> np.ndarray:
    return deal(keyed_hash(block.row_ids, key), quota)
