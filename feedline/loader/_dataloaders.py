"""A user's own `DataLoader`, shared among workers: exactly for Feedline's loop, or padded for the user's own."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch.utils import data

from feedline._support import randomness
from feedline._support.hashing import derive_key
from feedline._support.nested import count_rows, map_leaves
from feedline._support.torch import Tensor
from feedline.errors import ConfigError


class Consumer(Protocol):
    """The worker that takes the batches."""

    rank: int
    size: int
    seed: int
    epochs: int
    """Completed."""
    config: dict[Any, Any]
    collectives: Any


def create_loader(worker: Consumer, phase: str, creator: Callable[..., Any], *arguments: Any, draw: int = 0) -> Any:
    """With one seed everywhere, so that a creator which draws or splits at random gives every worker the same."""
    with randomness.seeded(derive_key("loader", worker.seed, phase, draw)):
        return creator(dict(worker.config), *arguments)


def deal_loader(worker: Consumer, loader: Any, *, handed: int | None = None, batch_size: int = 0) -> Iterable[Any]:
    """This worker's batches of a loader that every worker has made. One that is sharded already stays as it is.

    A step has as many rows as the loaders' batches together, or `batch_size` if each has the size it was `handed`.
    """
    if not hasattr(loader, "__iter__"):
        raise ConfigError(f"A data creator must return a DataLoader, not a {type(loader).__name__}.")
    dealable = _is_unsharded(loader)
    own = (len(loader.dataset), loader.batch_size or 0, loader.batch_size == handed) if dealable else (None, 0, False)
    lengths, sizes, obeyed = zip(*worker.collectives.gather(own), strict=True)
    if not dealable or len(set(lengths)) > 1:
        return _SelfSharded(worker, loader)
    return _ExactShares(worker, loader, batch_size if all(obeyed) else sum(sizes))


def shard_loader(loader: Any, rank: int, world_size: int) -> Any:
    """A copy that gives every rank as many batches, by repeating rows. One that cannot be sharded stays as it is."""
    if not _is_unsharded(loader):
        return loader
    sampler: Any = loader.sampler
    if loader.batch_sampler is not None and loader.batch_size is None:
        sampler = _PaddedShare(loader.batch_sampler, rank, world_size)
        return _copy_with(loader, sampler=sampler, batch_sampler=sampler)
    plain = type(sampler) in (data.SequentialSampler, data.RandomSampler) and not getattr(sampler, "replacement", False)
    if plain and len(sampler) == len(loader.dataset):
        sampler = _Reshuffling(loader.dataset, world_size, rank, shuffle=isinstance(sampler, data.RandomSampler))
    else:
        sampler = _PaddedShare(sampler, rank, world_size)
    batches = loader.batch_size and data.BatchSampler(sampler, loader.batch_size, loader.drop_last)
    return _copy_with(loader, sampler=sampler, batch_sampler=batches)


def _is_unsharded(loader: Any) -> bool:
    """Whether it has a sampler to replace, which is not one worker's already."""
    indexed = isinstance(loader, data.DataLoader) and not isinstance(loader.dataset, data.IterableDataset)
    return indexed and not any(isinstance(each, data.DistributedSampler | _PaddedShare) for each in _samplers(loader))


def _copy_with(loader: Any, **samplers: Any) -> Any:
    """So that a subclass still iterates its own way. A DataLoader refuses to have these assigned."""
    own = copy.copy(loader)
    vars(own).update(samplers, _iterator=None)
    return own


def _samplers(loader: Any) -> list[Any]:
    batch_sampler = getattr(loader, "batch_sampler", None)
    return [getattr(loader, "sampler", None), batch_sampler, getattr(batch_sampler, "sampler", None)]


def _set_epoch(loader: Any, epoch: int) -> None:
    for each in (loader, getattr(loader, "dataset", None), *_samplers(loader)):
        if set_epoch := getattr(each, "set_epoch", None):
            set_epoch(epoch)


@dataclass
class _SelfSharded:
    worker: Consumer
    loader: Any

    def __iter__(self) -> Iterator[Any]:
        _set_epoch(self.loader, self.worker.epochs)
        return iter(self.loader)


class _ExactShares:
    """Rank 0's sampler gives the order, whatever kind it is. With no `batch_size`, whole batches go round in turn."""

    def __init__(self, worker: Consumer, loader: Any, batch_size: int) -> None:
        self._worker, self._loader, self._batch_size = worker, loader, batch_size
        self._shares: list[Any] = []
        self._own = _copy_with(loader, **{"sampler" if loader.batch_sampler is None else "batch_sampler": self._shares})
        if type(loader).__iter__ is not data.DataLoader.__iter__ and not _is_empty(self._own):
            self._own.__class__ = data.DataLoader  # It ignores its sampler, and could not be dealt out.

    def __len__(self) -> int:
        if not self._batch_size:
            return -(-len(self._loader) // self._worker.size)
        steps, rest = divmod(len(self._loader.sampler), self._batch_size)
        return steps + bool(rest and not self._loader.drop_last)

    def __iter__(self) -> Iterator[Any]:
        worker, size = self._worker, self._batch_size
        order = worker.collectives.gather(None if worker.rank else self._order())[0]
        if not size:
            self._shares[:] = itertools.islice(order, worker.rank, None, worker.size)
            return iter(self._own)
        stop = len(order) - (len(order) % size if self._loader.drop_last else 0)
        batches = [order[start : start + size] for start in range(0, stop, size)]
        shares = [np.array_split(batch, worker.size)[worker.rank].tolist() for batch in batches]
        # An empty share gets its shapes from a row that stands in for it.
        self._shares[:] = (share or batch[:1].tolist() for share, batch in zip(shares, batches, strict=True))
        empty = {step for step, share in enumerate(shares) if not share}
        return (_emptied(batch) if step in empty else batch for step, batch in enumerate(self._own))

    def _order(self) -> Any:
        loader = self._loader
        _set_epoch(loader, self._worker.epochs)
        with randomness.seeded(derive_key("order", self._worker.seed, self._worker.epochs)):
            if self._batch_size:
                return np.array(list(loader.sampler))
            return list(loader.sampler if loader.batch_sampler is None else loader.batch_sampler)


class _Reshuffling(data.DistributedSampler):
    """Moves on to the next epoch by itself. `set_epoch` still chooses one."""

    def __iter__(self) -> Iterator[int]:
        indexes = super().__iter__()
        self.epoch += 1
        yield from indexes


class _PaddedShare:
    """A user's own sampler, drawn alike on every worker and dealt out in turn."""

    def __init__(self, sampler: Any, rank: int, world_size: int) -> None:
        self._sampler, self._rank, self._world_size = sampler, rank, world_size
        self.epoch = 0

    def __len__(self) -> int:
        return math.ceil(len(self._sampler) / self._world_size)

    def __iter__(self) -> Iterator[Any]:
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(self.epoch)
        with randomness.seeded(derive_key("sampler", self.epoch)):
            drawn = list(self._sampler)
        self.epoch += 1
        padded = len(drawn) + -len(drawn) % self._world_size
        yield from itertools.islice(itertools.cycle(drawn), self._rank, padded, self._world_size)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


def _is_empty(loader: Any) -> bool:
    try:
        return next(iter(loader), None) is None
    except Exception:
        return False


def _emptied(batch: Any) -> Any:
    emptied = map_leaves(lambda leaf: leaf[:0] if isinstance(leaf, Tensor) and leaf.ndim else leaf, batch)
    return () if count_rows(emptied) else emptied
