"""The loader behind the interface that Ludwig's training loops use."""

from __future__ import annotations

from typing import Any

from feedline.cache import Tensors
from feedline.loader._batches import Batches


class Batcher:
    def __init__(
        self,
        dataset: Batches,
        batch_size: int,
        *,
        epoch: int = 0,
        start_step: int = 0,
        ignore_last: bool = False,
        **options: Any,
    ) -> None:
        self._dataset = dataset
        self._options = options
        self._ignore_last = ignore_last
        self.batch_size = batch_size
        self.step = start_step
        self._batches = dataset.batches(batch_size, epoch=epoch, start_step=start_step, **options)

    @property
    def steps_per_epoch(self) -> int:
        """With `ignore_last`, a last batch of a single row does not count, as in Ludwig."""
        steps = self._dataset.steps(self.batch_size)
        return steps - (self._ignore_last and steps > 1 and len(self._dataset) % self.batch_size == 1)

    def next_batch(self) -> Tensors:
        if self.last_batch():
            raise StopIteration
        self.step += 1
        return next(self._batches)

    def last_batch(self) -> bool:
        """Whether the epoch is over."""
        return self.step >= self.steps_per_epoch

    def set_epoch(self, epoch: int, batch_size: int | None = None) -> None:
        """Start an epoch from its first step.

        Args:
            epoch: Its number, from 0.
            batch_size: Rows in a step from here on, if that changes.
        """
        self.close()
        self.batch_size = batch_size or self.batch_size
        self.step = 0
        self._batches = self._dataset.batches(self.batch_size, epoch=epoch, **self._options)

    def close(self) -> None:
        self._batches.close()
