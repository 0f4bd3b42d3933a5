"""The driver reads a stream's items, which may come from anywhere, and workers ask for theirs a parcel at a time."""

from __future__ import annotations

import itertools
import queue
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from feedline.errors import ConfigError
from feedline.loader import BatchMaker, Dealer
from feedline.train._messages import ItemsWanted
from feedline.train._streams._dataset import Dataset

_PARCEL_ITEMS = 128

_inbox: queue.SimpleQueue[list[list[Any]]] = queue.SimpleQueue()


def _receive(parcel: list[list[Any]]) -> None:
    _inbox.put(parcel)


@dataclass(frozen=True)
class StreamFeed:
    maker: BatchMaker

    def open(self, runner: Any, phase: str, draw: int = 0) -> Iterable[Any]:
        from feedline.train._estimator._batches import as_floats, float_type

        dtype = float_type(runner.model)
        return (as_floats(batch, dtype) for batch in self.maker.batches(self._groups(runner)))

    def _groups(self, runner: Any) -> Iterator[list[Any]]:
        runner.context.send(ItemsWanted())
        while parcel := _inbox.get():
            runner.context.send(ItemsWanted())
            yield from parcel


class Feeder:
    """Hands each worker `steps` batches' items, and then an empty parcel. It reads no more than that."""

    def __init__(self, dataset: Dataset, group: Any, steps: int) -> None:
        self._dataset, self._group, self._steps = dataset, group, steps
        self._dealer: Dealer | None = None

    def restart(self) -> None:
        self._dealer = None

    def feed(self, rank: int) -> None:
        workers = len(self._group)
        if self._dealer is None:
            self._dealer = Dealer(itertools.islice(self._dataset._unread, self._steps * workers), workers)
        parcel = list(itertools.islice(self._dealer.shard(rank), -(-_PARCEL_ITEMS // self._dataset.batch_size)))
        try:
            self._group.tell(_receive, parcel, rank=rank)
        except TypeError as error:
            raise ConfigError(
                f"A Dataset's items cannot be sent to the workers: {error.__cause__ or error}. "
                "Stream names or plain values, and open them in download_func."
            ) from error
