"""Taking a sample before the split, and balancing the training rows after it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash
from feedline._table import Block, Blocks
from feedline.split._random import deal_block
from feedline.split._shares import TRAIN, block_quotas, deal

Labels = Callable[[Block], np.ndarray]
"""Gives each of a block's rows its class, 0 or 1."""


def sample(blocks: Blocks, size: int, random_seed: int) -> Blocks:
    """Exactly `size` of the rows, or all of them if there are no more."""
    rows = sum(blocks.sizes)
    if size >= rows:
        return blocks
    key = derive_key("sample", random_seed)
    quotas = block_quotas(blocks.sizes, (size, rows - size, 0))
    return blocks.then([partial(_sampled, key, quota) for quota in quotas], quotas[:, 0].tolist())


def balance(blocks: Blocks, labels: Labels, ratio: float, random_seed: int, *, oversample: bool) -> Blocks:
    """Repeat training rows of the rarer class, or leave out some of the other, until rare / common is `ratio`."""
    counts = np.array(blocks.map(partial(_class_counts, labels)))
    totals = counts.sum(axis=0)
    rare = int(totals.argmin())
    if not 0 < totals[rare] < ratio * totals[1 - rare]:
        return blocks
    changed = rare if oversample else 1 - rare
    wanted = round(ratio * totals[1 - rare] if oversample else totals[rare] / ratio)
    copies, extra = divmod(wanted, int(totals[changed]))
    quotas = block_quotas(counts[:, changed].tolist(), (extra, totals[changed] - extra, 0))
    key = derive_key("balance", random_seed)
    return blocks.then([partial(_repeated, labels, changed, copies, key, quota) for quota in quotas])


def _sampled(key: int, quota: np.ndarray, block: Block) -> Block:
    return block.select(deal_block(key, quota, block) == 0)


def _class_counts(labels: Labels, block: Block) -> np.ndarray:
    return np.bincount(labels(block.select(block.parts == TRAIN)), minlength=2)


def _repeated(labels: Labels, changed: int, copies: int, key: int, quota: np.ndarray, block: Block) -> Block:
    training = np.flatnonzero(block.parts == TRAIN)
    affected = training[labels(block.select(training)) == changed]
    repeats = np.ones(len(block.row_ids), np.int64)
    repeats[affected] = copies + (deal(keyed_hash(block.row_ids[affected], key), quota) == 0)
    return block.select(np.repeat(np.arange(len(repeats)), repeats))
