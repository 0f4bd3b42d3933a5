"""A user's `DataLoader`, dealt out so that the workers' shares of a step make one global batch, each row once."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._support import randomness
from feedline._support.hashing import derive_key
from feedline._support.nested import count_rows
from feedline._support.torch import torch
from feedline.errors import ConfigError
from feedline.train._estimator._batches import map_tensors
from feedline.train._estimator._runner import EstimatorRunner


def create(runner: EstimatorRunner, phase: str, creator: Callable[..., Any], *arguments: Any, draw: int = 0) -> Any:
    """With one seed everywhere, so that a creator which draws or splits at random gives every worker the same."""
    with randomness.seeded(derive_key("loader", runner.seed, phase, draw)):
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
        # A copy, so that a subclass still iterates its own way. A DataLoader refuses to have these assigned.
        self._own = copy.copy(loader)
        vars(self._own).update({"sampler" if loader.batch_sampler is None else "batch_sampler": self._shares})
        self._own._iterator = None
        if type(loader).__iter__ is not torch.utils.data.DataLoader.__iter__ and not _is_empty(self._own):
            self._own.__class__ = torch.utils.data.DataLoader  # It ignores its sampler, and could not be dealt out.

    def __len__(self) -> int:
        if not self._batch_size:
            return -(-len(self._loader) // self._runner.size)
        steps, rest = divmod(len(self._loader.sampler), self._batch_size)
        return steps + bool(rest and not self._loader.drop_last)

    def __iter__(self) -> Iterator[Any]:
        runner, size = self._runner, self._batch_size
        order = runner.collectives.gather(None if runner.rank else self._order())[0]
        if not size:
            self._shares[:] = itertools.islice(order, runner.rank, None, runner.size)
            return iter(self._own)
        stop = len(order) - (len(order) % size if self._loader.drop_last else 0)
        batches = [order[start : start + size] for start in range(0, stop, size)]
        shares = [np.array_split(batch, runner.size)[runner.rank].tolist() for batch in batches]
        # An empty share gets its shapes from a row that stands in for it.
        self._shares[:] = (share or batch[:1].tolist() for share, batch in zip(shares, batches, strict=True))
        empty = {step for step, share in enumerate(shares) if not share}
        return (_emptied(batch) if step in empty else batch for step, batch in enumerate(self._own))

    def _order(self) -> Any:
        loader = self._loader
        _set_epoch(loader, self._runner.epochs)
        with randomness.seeded(derive_key("order", self._runner.seed, self._runner.epochs)):
            if self._batch_size:
                return np.array(list(loader.sampler))
            return list(loader.sampler if loader.batch_sampler is None else loader.batch_sampler)


def _is_empty(loader: Any) -> bool:
    try:
        return next(iter(loader), None) is None
    except Exception:
        return False


def _emptied(batch: Any) -> Any:
    emptied = map_tensors(lambda tensor: tensor[:0] if tensor.ndim else tensor, batch)
    return () if count_rows(emptied) else emptied
