"""Splitters: which rows train, validate and test. The answer depends on the rows and the seed alone."""

from feedline.split._base import Splitter, get_splitter, register_splitter
from feedline.split._datetime import DatetimeSplitter
from feedline.split._fixed import FixedSplitter
from feedline.split._hash import HashSplitter
from feedline.split._random import RandomSplitter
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
