"""A user's `DataLoader`, dealt out so that the workers' shares of a step make one global batch, each row once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._hashing import derive_key
from feedline.errors import ConfigError
from feedline.models._torch import torch
from feedline.train import _randomness
from feedline.train._estimator._batches import map_tensors
from feedline.train._estimator._jobs import Phase
from feedline.train._estimator._runner import EstimatorRunner
from feedline.train._nested import count_rows

WORKER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)
"""The options of a `DataLoader` that say how batches are made, not which."""


def create(runner: EstimatorRunner, phase: Phase, creator: Callable[..., Any], *arguments: Any) -> Any:
    """With one seed everywhere, so that a creator which draws or splits at random gives every worker the same."""
    with _randomness.seeded(derive_key("loader", runner.blueprint.seed, phase)):
        return creator(dict(runner.config), *arguments)


def deal(runner: EstimatorRunner, loader: Any, *, handed: int | None = None, batch_size: int = 0) -> Iterable[Any]:
    """This worker's batches of a loader that every worker has made. One that is sharded already stays as it is.

    A step has as many rows as the loaders' batches together, or `batch_size` if each has the size it was `handed`.
    """
    if not hasattr(loader, "__iter__"):
        raise ConfigError(f"A data creator must return a DataLoader, not a {type(loader).__name__}.")
    data = torch.utils.data
    dealable = (
        isinstance(loader, data.DataLoader)
        and not isinstance(loader.dataset, data.IterableDataset)
        and not any(isinstance(each, data.DistributedSampler) for each in _samplers(loader))
    )
    own = (len(loader.dataset), loader.batch_size or 0, loader.batch_size == handed) if dealable else (None, 0, False)
    lengths, sizes, obeyed = zip(*runner.collectives.gather(own), strict=True)
    if not dealable or len(set(lengths)) > 1:
        return _AsItIs(runner, loader)
    return _Dealt(runner, loader, batch_size if all(obeyed) else sum(sizes))


def _samplers(loader: Any) -> list[Any]:
    batch_sampler = getattr(loader, "batch_sampler", None)
    return [getattr(loader, "sampler", None), batch_sampler, getattr(batch_sampler, "sampler", None)]


def _set_epoch(loader: Any, epoch: int) -> None:
    for each in (loader, getattr(loader, "dataset", None), *_samplers(loader)):
        if set_epoch := getattr(each, "set_epoch", None):
            set_epoch(epoch)


@dataclass
class _AsItIs:
    runner: EstimatorRunner
    loader: Any

    def __iter__(self) -> Iterator[Any]:
        _set_epoch(self.loader, self.runner.epochs)
        return iter(self.loader)


class _Dealt:
    """Rank 0's sampler gives the order, whatever kind it is. With no `batch_size`, whole batches go round in turn."""

    def __init__(self, runner: EstimatorRunner, loader: Any, batch_size: int) -> None:
        self._runner, self._loader, self._batch_size = runner, loader, batch_size
        self._shares: list[Any] = []
        options = {name: getattr(loader, name) for name in WORKER_OPTIONS}
        self._batches: Iterable[Any] = torch.utils.data.DataLoader(
            _Fetcher(loader), batch_size=None, sampler=self._shares, collate_fn=_unchanged, **options
        )

    def __len__(self) -> int:
        if not self._batch_size:
            return -(-len(self._loader) // self._runner.size)
        steps, rest = divmod(len(self._loader.sampler), self._batch_size)
        return steps + bool(rest and not self._loader.drop_last)

    def __iter__(self) -> Iterator[Any]:
        runner, size = self._runner, self._batch_size
        order = runner.collectives.gather(None if runner.rank else self._order())[0]
        if size:
            stop = len(order) - (len(order) % size if self._loader.drop_last else 0)
            self._shares[:] = (self._share(order[start : start + size]) for start in range(0, stop, size))
        else:
            self._shares[:] = ((batch, False) for batch in itertools.islice(order, runner.rank, None, runner.size))
        return iter(self._batches)

    def _order(self) -> Any:
        loader = self._loader
        _set_epoch(loader, self._runner.epochs)
        with _randomness.seeded(derive_key("order", self._runner.blueprint.seed, self._runner.epochs)):
            if self._batch_size:
                return np.array(list(loader.sampler))
            return list(loader.sampler if loader.batch_sampler is None else loader.batch_sampler)

    def _share(self, batch: np.ndarray) -> tuple[np.ndarray, bool]:
        """Indexes, and whether they only stand in for an empty share, which gets its shapes from them."""
        share = np.array_split(batch, self._runner.size)[self._runner.rank]
        return (share, False) if len(share) else (batch[:1], True)


class _Fetcher(torch.utils.data.Dataset):
    def __init__(self, loader: Any) -> None:
        self._dataset, self._collate = loader.dataset, loader.collate_fn
        self._batched = loader.batch_sampler is not None

    def __getitem__(self, share: tuple[Any, bool]) -> Any:
        indexes, empty = share
        if not self._batched:
            return self._collate(self._dataset[indexes])
        batch = self._collate(self._samples(indexes.tolist() if isinstance(indexes, np.ndarray) else indexes))
        return _emptied(batch) if empty else batch

    def _samples(self, indexes: Sequence[Any]) -> Any:
        if fetch := getattr(self._dataset, "__getitems__", None):
            return fetch(indexes)
        return [self._dataset[index] for index in indexes]


def _emptied(batch: Any) -> Any:
    emptied = map_tensors(lambda tensor: tensor[:0] if tensor.ndim else tensor, batch)
    return () if count_rows(emptied) else emptied


def _unchanged(batch: Any) -> Any:
    return batch
