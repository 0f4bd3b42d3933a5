"""Splitters: which rows train, validate and test. The answer depends on the rows and the seed alone."""

from feedline.split._base import SPLITTERS as SPLITTERS, Splitter, get_splitter, keys_of as keys_of, register_splitter
from feedline.split._datetime import DatetimeSplitter
from feedline.split._fixed import FixedSplitter
from feedline.split._folds import MOST_FOLDS as MOST_FOLDS, FoldKeys as FoldKeys, FoldSplitter as FoldSplitter
from feedline.split._hash import HashSplitter
from feedline.split._random import RandomSplitter
from feedline.split._sampling import balance as balance, sample as sample
from feedline.split._shares import (
    PART_NAMES as PART_NAMES,
    TEST as TEST,
    TRAIN as TRAIN,
    UNUSED as UNUSED,
    VALIDATION as VALIDATION,
)
from feedline.split._stratify import StratifySplitter

__all__ = [
    "DatetimeSplitter",
    "FixedSplitter",
    "HashSplitter",
    "RandomSplitter",
    "Splitter",
    "StratifySplitter",
    "get_splitter",
    "register_splitter",
]
