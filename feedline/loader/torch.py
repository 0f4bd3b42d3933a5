"""The loader as a torch `IterableDataset`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from feedline.loader._batches import Batches
from feedline.loader._stream import views

_MOST_LOADER_WORKERS = 1024


class TorchBatches(torch.utils.data.IterableDataset):
    def __init__(
        self,
        dataset: Batches,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        epoch: int = 0,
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
        self._start = torch.tensor([epoch, start_step]).share_memory_()
        self._finished = torch.zeros(_MOST_LOADER_WORKERS, dtype=torch.bool).share_memory_()
        self._step = start_step

    def __len__(self) -> int:
        return max(0, self._dataset.steps(self._batch_size) - int(self._start[1]))

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        epoch, start_step = self._start.tolist()
        steps = range(start_step, self._dataset.steps(self._batch_size))
        worker = torch.utils.data.get_worker_info()
        own, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        steps = steps[own::workers]  # a DataLoader asks its workers in turn
        self._finished[own] = False
        order = (self._seed, epoch) if self._shuffle else None
        cut = _copies if worker else tensor_views
        batches = self._dataset.stream(steps, self._batch_size, order, self._rank, self._world_size, cut)
        for step, batch in zip(steps, batches, strict=True):
            self._step = step + 1
            yield batch
        self._finished[own] = True
        if self._finished[:workers].all():  # A resumed place holds for one pass.
            self._start[1] = 0
            self._finished.zero_()

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's order. A resumed epoch keeps its place.

        Args:
            epoch: Its number, from 0.
        """
        if epoch != int(self._start[0]):
            self.load_state_dict({"epoch": epoch, "step": 0})

    def state_dict(self) -> dict[str, int]:
        """The next batch's place. It holds for any number of ranks, but sees only batches made in this process."""
        return {"epoch": int(self._start[0]), "step": self._step}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next iteration go on from a saved place.

        Args:
            state: What `state_dict` gave.
        """
        self._start.copy_(torch.tensor([state["epoch"], state["step"]]))
        self._step = state["step"]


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
