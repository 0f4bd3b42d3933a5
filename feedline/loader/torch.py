"""The loader's door for what needs torch: prepared data as an `IterableDataset`, and users' own `DataLoader`s."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from feedline.loader._batches import Batches
from feedline.loader._dataloaders import (
    create_loader as create_loader,
    deal_loader as deal_loader,
    shard_loader as shard_loader,
)
from feedline.loader._stream import views

_MOST_LOADER_WORKERS = 1024


class TorchBatches(torch.utils.data.IterableDataset):
    """Until the caller chooses an epoch, each pass takes the next: trainers such as Lightning's never choose one."""

    def __init__(
        self,
        dataset: Batches,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        start_step: int = 0,
    ) -> None:
        launched_rank, launched_size = _launched()
        self._rank = launched_rank if rank is None else rank
        self._world_size = launched_size if world_size is None else world_size
        dataset.batches(batch_size, rank=self._rank, world_size=self._world_size, start_step=start_step)  # checks them
        self._dataset = dataset
        self._batch_size = batch_size
        self._shuffle = shuffle
        self._seed = seed
        # In shared memory, so that a DataLoader's persistent workers see `set_epoch`.
        self._start = torch.tensor([epoch or 0, start_step]).share_memory_()
        self._epoch = torch.tensor(epoch or 0).share_memory_()
        self._epoch_is_chosen = torch.tensor(epoch is not None).share_memory_()
        self._arrived = torch.zeros(_MOST_LOADER_WORKERS, dtype=torch.bool).share_memory_()
        self._step = start_step

    def __len__(self) -> int:
        return max(0, self._dataset.steps(self._batch_size) - int(self._start[1]))

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        worker = torch.utils.data.get_worker_info()
        # A DataLoader's workers begin at once, so that all agree on a pass that ends before some are asked for a batch.
        return self._read(worker, self._begin(worker) if worker else None)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the passes from now on. A resumed epoch keeps its place.

        Args:
            epoch: From 0.
        """
        self._epoch_is_chosen.fill_(True)
        if epoch != int(self._start[0]):
            self.load_state_dict({"epoch": epoch, "step": 0})

    def state_dict(self) -> dict[str, int]:
        """The next batch's place. It holds for any number of ranks, but sees only batches made in this process."""
        return {"epoch": int(self._epoch), "step": self._step}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Have the next pass go on from a saved place.

        Args:
            state: What `state_dict` gave.
        """
        self._start.copy_(torch.tensor([state["epoch"], state["step"]]))
        self._epoch.fill_(state["epoch"])
        self._step = state["step"]

    def _begin(self, worker: Any) -> tuple[int, int]:
        epoch, start_step = self._start.tolist()
        self._epoch.fill_(epoch)
        if self._epoch_is_chosen:
            self._arrived[worker.id if worker else 0] = False
        else:
            self._move_on(worker, epoch + 1)
        return epoch, start_step

    def _read(self, worker: Any, place: tuple[int, int] | None) -> Iterator[dict[str, torch.Tensor]]:
        epoch, start_step = place or self._begin(worker)
        steps = range(start_step, self._dataset.steps(self._batch_size))
        steps = steps[worker.id :: worker.num_workers] if worker else steps  # a DataLoader asks its workers in turn
        order = (self._seed, epoch) if self._shuffle else None
        cut = _copies if worker else tensor_views
        batches = self._dataset.stream(steps, self._batch_size, order, self._rank, self._world_size, cut)
        for step, batch in zip(steps, batches, strict=True):
            self._step = step + 1
            yield batch
        if self._epoch_is_chosen and int(self._start[0]) == epoch:  # A resumed place holds for one pass.
            self._move_on(worker, epoch)

    def _move_on(self, worker: Any, epoch: int) -> None:
        """The last of a pass's readers to come here sets where the next pass starts."""
        self._arrived[worker.id if worker else 0] = True
        if self._arrived[: worker.num_workers if worker else 1].all():
            self._start.copy_(torch.tensor([epoch, 0]))
            self._arrived.zero_()


def tensor_views(tensor: np.ndarray, sizes: list[int]) -> Sequence[torch.Tensor]:
    # Unlike `split`'s views, each of these can be changed in place without autograd blaming the others.
    return torch.from_numpy(tensor).unsafe_split_with_sizes(sizes)


def _copies(tensor: np.ndarray, sizes: list[int]) -> Sequence[torch.Tensor]:
    """A view would take its whole run of batches along to the DataLoader's process."""
    return [torch.from_numpy(batch.copy()) for batch in views(tensor, sizes)]


def _launched() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
