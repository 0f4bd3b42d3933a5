"""What `train.torch` wraps models and loaders in."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree, data

from feedline._support.hashing import derive_key
from feedline._support.randomness import seeded
from feedline.train._devices import to_device, worker_device


class MixedPrecision:
    """A forward pass in bfloat16, whose outputs are float32 so that any loss takes them."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self.__wrapped__ = forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autocast(worker_device().type, torch.bfloat16):
            output = self.__wrapped__(*args, **kwargs)
        return _pytree.tree_map_only(torch.Tensor, _widened, output)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def sharded(loader: Any, rank: int, world_size: int) -> Any:
    """A copy of the loader, with every other setting kept. One that has no sampler to replace comes back as it is."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return loader
    own_batches = loader.batch_sampler is not None and loader.batch_size is None
    if isinstance(getattr(loader.batch_sampler, "sampler", loader.sampler), data.DistributedSampler | _Dealt):
        return loader
    sampler: Any
    batches: Any
    if own_batches:
        sampler = batches = _Dealt(loader.batch_sampler, rank, world_size)
    else:
        if _takes_each_row_once(loader.sampler, loader.dataset):
            shuffle = isinstance(loader.sampler, data.RandomSampler)
            sampler = _Reshuffling(loader.dataset, world_size, rank, shuffle=shuffle)
        else:
            sampler = _Dealt(loader.sampler, rank, world_size)
        batches = loader.batch_size and data.BatchSampler(sampler, loader.batch_size, loader.drop_last)
    shard = copy.copy(loader)
    # A DataLoader refuses to have these assigned.
    vars(shard).update(sampler=sampler, batch_sampler=batches, _iterator=None)
    return shard


def _takes_each_row_once(sampler: Any, dataset: Any) -> bool:
    plain = type(sampler) in (data.SequentialSampler, data.RandomSampler)
    return plain and not getattr(sampler, "replacement", False) and len(sampler) == len(dataset)


class _Reshuffling(data.DistributedSampler):
    """Moves on to the next epoch by itself. `set_epoch` still chooses one."""

    def __iter__(self) -> Iterator[int]:
        indexes = super().__iter__()
        self.epoch += 1
        yield from indexes


class _Dealt:
    """A user's own sampler, drawn alike on every worker and dealt out in turn."""

    def __init__(self, sampler: Any, rank: int, world_size: int) -> None:
        self._sampler, self._rank, self._world_size = sampler, rank, world_size
        self.epoch = 0

    def __len__(self) -> int:
        return math.ceil(len(self._sampler) / self._world_size)

    def __iter__(self) -> Iterator[Any]:
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(self.epoch)
        with seeded(derive_key("sampler", self.epoch)):
            drawn = list(self._sampler)
        self.epoch += 1
        padded = len(drawn) + -len(drawn) % self._world_size
        yield from itertools.islice(itertools.cycle(drawn), self._rank, padded, self._world_size)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


class OnDevice:
    """A loader whose batches are on a device. Its other attributes are the loader's."""

    def __init__(self, loader: Any, device: torch.device, ahead: bool) -> None:
        self._loader, self._device, self._ahead = loader, device, ahead

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        moved = (to_device(batch, self._device) for batch in self._loader)
        if not self._ahead:
            return moved
        return (batch for batch, _ in itertools.pairwise(itertools.chain(moved, [None])))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)
