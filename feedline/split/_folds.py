"""Folds, for cross-validation and for bagging. They keep apart whatever the split keeps apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pydantic

from feedline._support.hashing import derive_key, keyed_hash
from feedline._table import Block, Blocks, Rule, Spelling
from feedline.errors import ConfigError, DataError
from feedline.split._base import FoldsBy, SplitOptions, Splitter, get_splitter, register_splitter
from feedline.split._shares import TEST, TRAIN, UNUSED, VALIDATION

MOST_FOLDS = 100
_VALIDATION_FOLDS = 8
"""One in eight of the rows that a fold does not test validates, as under the default split."""


@dataclass(frozen=True)
class FoldKeys:
    """What decides some rows' folds: their ids and, unless they fold by `rows`, a whole number for each."""

    by: FoldsBy
    row_ids: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, blocks: Blocks, by: FoldsBy) -> Self:
        """Of rows that were staged with a `FoldSplitter`."""
        ids, keys = zip(*blocks.map(partial(_ids_and_keys, by)), strict=True)
        row_ids = np.concatenate(ids)
        if by == "rows":
            return cls(by, row_ids, row_ids)
        joined = pa.concat_arrays([chunk for each in keys if each for chunk in each.chunks])
        return cls(by, row_ids, (joined.dictionary_encode().indices if by == "classes" else joined).to_numpy())

    def select(self, which: np.ndarray) -> Self:
        return type(self)(self.by, self.row_ids[which], self.keys[which])

    @property
    def most_folds(self) -> int:
        """With more, some fold would be empty."""
        return len(np.unique(self.keys)) if self.by == "groups" else len(self.row_ids)

    def folds(self, count: int, seed: int) -> np.ndarray:
        """Each row's fold. Times are cut into periods of equal size, and the others are dealt in turn."""
        key, rows = derive_key("folds", seed), len(self.row_ids)
        if self.by == "groups":
            groups, of_row, sizes = np.unique(self.keys, return_inverse=True, return_counts=True)
            return (_ranks(np.lexsort((keyed_hash(groups, key), -sizes))) % count).astype(np.uint8)[of_row]
        if self.by == "times":
            return (_ranks(np.argsort(self.keys, kind="stable")) * count // rows).astype(np.uint8)
        luck = keyed_hash(self.row_ids, key)
        order = np.lexsort((luck, self.keys)) if self.by == "classes" else np.argsort(luck, kind="stable")
        return (_ranks(order) % count).astype(np.uint8)

    def hold_out(self, folds: np.ndarray, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Which rows learn, and which are held out. A period never learns from a later one."""
        return (folds < fold if self.by == "times" else folds != fold), folds == fold


class FoldOptions(SplitOptions):
    of: dict[str, Any] = pydantic.Field(default={"type": "random"}, description="The split that the folds respect.")
    folds: int = pydantic.Field(default=5, ge=2, le=MOST_FOLDS)
    index: int = pydantic.Field(default=0, ge=0, description="The fold that tests, from 0.")

    @pydantic.model_validator(mode="after")
    def _index_names_a_fold(self) -> Self:
        if self.index >= self.folds:
            raise ValueError(f"`index` counts from 0, so it must be below `folds` ({self.folds}).")
        return self


@register_splitter("fold")
class FoldSplitter(Splitter):
    """One fold of a cross-validation tests. Of the rows that it may learn from, an eighth validates.

    Args:
        of: The split that the folds respect, as a config's `split` section. By default the random one.
        folds: How many there are. By default 5.
        index: The fold that tests, from 0.
    """

    Options = FoldOptions

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._whole = get_splitter(**self.options.of)
        if self._whole.folds_by is None:
            raise ConfigError(
                f"The split {self.options.of['type']!r} has no folds. Use a random, stratify, hash or datetime split."
            )
        self.folds_by = self._whole.folds_by

    @property
    def required_columns(self) -> list[str]:
        return self._whole.required_columns

    @property
    def reads_dates(self) -> bool:  # type: ignore[override]
        return self._whole.reads_dates

    def validate(self, config: Any) -> None:
        self._whole.validate(config)

    def with_date_formats(self, formats: Mapping[str, str]) -> Splitter:
        dated = type(self)(**self.options.model_dump())
        dated._whole = self._whole.with_date_formats(formats)
        return dated

    def keys(self, rows: pa.Table, spellings: Mapping[str, Spelling]) -> pa.Array | np.ndarray | None:
        return self._whole.fold_keys(rows, spellings)

    def plan(self, blocks: Blocks, random_seed: int) -> Sequence[Rule]:
        assert self.folds_by
        keys = FoldKeys.of(blocks, self.folds_by)
        first = int(keys.by == "times")  # The earliest period only ever trains.
        count = self.options.folds + first
        if keys.most_folds < count:
            what = f"values of {self.required_columns[0]!r}" if keys.by == "groups" else "rows"
            raise DataError(f"{self.options.folds} folds need at least {count} {what}, not {keys.most_folds}.")
        learning, tested = keys.hold_out(keys.folds(count, random_seed), self.options.index + first)
        parts = np.where(tested, TEST, np.where(learning, TRAIN, UNUSED)).astype(np.int8)
        if (rest := keys.select(learning)).most_folds > 1:
            inner = rest.folds(min(_VALIDATION_FOLDS, rest.most_folds), derive_key("validation", random_seed))
            parts[learning] = np.where(inner == inner.max(), VALIDATION, TRAIN)
        return [partial(_given, each) for each in np.split(parts, np.cumsum(blocks.sizes)[:-1])]


def _ranks(order: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks


def _ids_and_keys(by: FoldsBy, block: Block) -> tuple[np.ndarray, pa.ChunkedArray | None]:
    return block.row_ids, block.keys if by != "rows" and len(block.row_ids) else None


def _given(parts: np.ndarray, _block: Block) -> np.ndarray:
    return parts
