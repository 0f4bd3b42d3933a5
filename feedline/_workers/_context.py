"""What code on a worker knows of its place in the group, and its line to the driver."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_PLACE = ("rank", "world_size", "local_rank", "local_size", "join")


@dataclass(eq=False)
class WorkerContext:
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_size: int = 1
    gpu: int | None = None
    """The index of this worker's CUDA device."""
    on_ray: bool = False
    join: Callable[[], Any] | None = None
    """Opens the strategy's `Collectives`. Its `Backend` sets this."""
    deliver: Callable[[Any, bool], None] | None = None
    interrupted: bool = False
    """Whether the driver has asked the running function to wind up."""
    beats: int = 0

    def send(self, message: Any, *, wait: bool = False) -> None:
        """Pass `message` to the driver, in order. Unless you `wait` until it is handled, do not change it later."""
        if self.deliver:
            self.deliver(message, wait)

    def beat(self) -> None:
        """Show progress. From the first beat on, a group in which nobody beats for `timeout_s` counts as frozen."""
        self.beats += 1


# A Ray worker has one context for all its threads. In the calling process, threads may train side by side.
_of_process = WorkerContext()
_of_thread: ContextVar[WorkerContext | None] = ContextVar("worker", default=None)


def current() -> WorkerContext:
    """This worker's context; outside a worker, that of rank 0 of 1."""
    return _of_thread.get() or _of_process


@dataclass(eq=False)
class _Silenced(WorkerContext):
    parent: WorkerContext | None = None
    on_beat: Callable[[], None] | None = None

    def beat(self) -> None:
        assert self.parent
        self.parent.beat()
        super().beat()
        if self.on_beat:
            self.on_beat()


@contextlib.contextmanager
def silenced(*, alone: bool, on_beat: Callable[[], None] | None = None) -> Iterator[None]:
    """Act as this worker or, if `alone`, as a group of one, which neither tells the driver anything nor hears it."""
    parent = current()
    place = {} if alone else {name: getattr(parent, name) for name in _PLACE}
    with acting_as(_Silenced(gpu=parent.gpu, on_ray=parent.on_ray, parent=parent, on_beat=on_beat, **place)):
        yield


def install(context: WorkerContext) -> None:
    global _of_process
    _of_process = context


@contextlib.contextmanager
def acting_as(context: WorkerContext) -> Iterator[None]:
    token = _of_thread.set(context)
    try:
        yield
    finally:
        _of_thread.reset(token)
