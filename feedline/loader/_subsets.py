"""Data sets that are made of other data sets' rows, such as a fold. Nothing is written to the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.cache import PartReader, StoredRows, Tensors
from feedline.loader._dataset import Dataset


@dataclass(frozen=True, eq=False)
class _Group:
    origin: StoredRows | Tensors
    """Where it is stored, or the group itself."""
    number: int
    rows: int
    kept: np.ndarray | None = None
    """Which of the group's rows, if not all."""

    def narrowed(self, which: np.ndarray) -> "_Group":
        kept = which
        if self.kept is not None:
            kept = self.kept.copy()
            kept[self.kept] = which
        return self if which.all() else replace(self, rows=int(which.sum()), kept=kept)


@dataclass(frozen=True)
class _ChosenRows(StoredRows):
    groups: Sequence[_Group] = ()

    @cached_property
    def group_rows(self) -> np.ndarray:
        return np.array([group.rows for group in self.groups], np.int64)

    def reader(self) -> PartReader:
        return _Reader(self.groups)


class _Reader(PartReader):
    def __init__(self, groups: Sequence[_Group]) -> None:
        stored = {id(each.origin): each.origin for each in groups if isinstance(each.origin, StoredRows)}
        self._groups, self._readers = groups, {key: origin.reader() for key, origin in stored.items()}

    def read(self, group: int) -> Tensors:
        own = self._groups[group]
        tensors = self._readers[id(own.origin)].read(own.number) if isinstance(own.origin, StoredRows) else own.origin
        return tensors if own.kept is None else {name: tensor[own.kept] for name, tensor in tensors.items()}


def concatenated(datasets: Sequence[Dataset]) -> Dataset:
    """Their rows, one data set's after another's. All must have the same preprocessor."""
    return _made_of(datasets[0], [group for each in datasets for group in _groups(each)])


def subset(dataset: Dataset, which: np.ndarray) -> Dataset:
    """The rows for which `which` is true. A group that has none of them is never read."""
    masks = np.split(which, np.cumsum(dataset.stored.group_rows)[:-1])
    groups = [group.narrowed(mask) for group, mask in zip(_groups(dataset), masks, strict=True) if mask.any()]
    return _made_of(dataset, groups)


def in_memory(dataset: Dataset) -> Dataset:
    """The same rows, read once. They travel with the data set when it is pickled."""
    reader, sizes = dataset.stored.reader(), dataset.stored.group_rows.tolist()
    return _made_of(dataset, [_Group(reader.read(number), number, rows) for number, rows in enumerate(sizes)])


def _groups(dataset: Dataset) -> Sequence[_Group]:
    if isinstance(stored := dataset.stored, _ChosenRows):
        return stored.groups
    return [_Group(stored, number, rows) for number, rows in enumerate(stored.group_rows.tolist())]


def _made_of(like: Dataset, groups: Sequence[_Group]) -> Dataset:
    stored = like.stored
    return replace(like, stored=_ChosenRows(stored.folder, stored.cache_format, stored.part, stored.layout, groups))
