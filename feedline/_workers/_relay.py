"""Collectives that pass through the driver, for a model that needs no torch and brings its own fast exchange."""

import queue
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline._workers._backend import Backend, BackendConfig
from feedline._workers._collectives import Collectives
from feedline._workers._context import WorkerContext, current
from feedline._workers._group import WorkerGroup

_replies: queue.SimpleQueue[list[bytes]] = queue.SimpleQueue()


@dataclass(frozen=True)
class Offer:
    """A worker's part in a gather. Once the driver has every worker's, it hands them all to `receive` on each."""

    data: bytes


def receive(parts: list[bytes]) -> None:
    _replies.put(parts)


class RelayCollectives(Collectives):
    """A worker that waits here for a lost one is stopped by the driver."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context

    def sum(self, tensor: Any) -> None:
        tensor[...] = sum(self.gather(tensor))

    def broadcast(self, tensor: Any) -> None:
        tensor[...] = self.gather(None if self._context.rank else tensor)[0]

    def gather_bytes(self, data: bytes) -> list[bytes]:
        self._context.send(Offer(data))
        return _replies.get()


class RelayBackend(Backend):
    def on_start(self, worker_group: WorkerGroup, backend_config: Any) -> None:
        worker_group.execute(_join)


class RelayConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return RelayBackend


def _join() -> None:
    current().join = partial(RelayCollectives, current())
