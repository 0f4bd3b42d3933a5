"""The contract between an engine and the pipeline: tasks, and a map, a tree reduce and a shuffle made of them."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from feedline._execution._shared import Shared, shipped
from feedline._support import progress

T = TypeVar("T")
Handle = Any
"""An engine's reference to a task's result, which stays on the workers until it is gathered."""

OnDone = Callable[[int, Any], None] | None
"""Hears a task's index and result as it finishes."""

_FAN_IN = 8


def local_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class TaskRunner(ABC):
    """Runs functions on workers. A task may run more than once, so it must be safe to repeat."""

    in_process: bool = False
    """Whether tasks run in the calling process."""

    @property
    @abstractmethod
    def parallelism(self) -> int:
        """Into how many partitions work is divided."""

    @abstractmethod
    def submit(self, fn: Callable[..., Any], *inputs: Handle) -> Handle:
        """A task that calls `fn` with the results of other tasks. It may start now, or when it is gathered."""

    @abstractmethod
    def gather(self, handles: Sequence[Handle], on_done: OnDone = None) -> list[Any]:
        """The tasks' results, in order. `on_done` hears each one's index and result as it finishes.

        The first failure stops the others, and is raised once none of them is running.
        """

    def keep(self, handles: Sequence[Handle]) -> list[Handle]:
        """Handles to the same results that can be used again without running the tasks again."""
        return list(handles)

    def share(self, value: T) -> Shared[T]:
        """A large value for many tasks, such as a model. Each worker unpacks it once."""
        return Shared(value) if self.in_process else shipped(value)

    def map(
        self,
        fn: Callable[[Any], T],
        items: Sequence[Any],
        *,
        stage: str | None = None,
        rows_of: Callable[[T], int] | None = None,
    ) -> list[T]:
        """`fn` of each item, in order. `stage` names the work in progress reports.

        With `rows_of`, which says how many rows a result stands for, their total is estimated as results come in.
        """
        handles = [self.submit(partial(fn, item)) for item in items]
        if stage is None or rows_of is None:
            return self.run(handles, stage=stage)
        finished = itertools.count(1)
        with progress.stage(stage) as bar:

            def count(_: int, result: T) -> None:
                rows = rows_of(result)
                bar.total = (bar.done + rows) * len(handles) // next(finished)
                bar.advance(rows)

            bar.estimated = True
            return self.gather(handles, count)

    def run(self, handles: Sequence[Handle], *, stage: str | None, rows: Sequence[int] | None = None) -> list[Any]:
        """`gather`, reporting progress in each task's `rows`, or else in partitions."""
        if stage is None:
            return self.gather(handles)
        sizes = [1] * len(handles) if rows is None else rows
        with progress.stage(stage, sum(sizes), "partitions" if rows is None else "rows") as bar:
            return self.gather(handles, lambda index, _: bar.advance(sizes[index]))

    def reduce(self, handles: Iterable[Handle], merge: Callable[[list[Any]], Any]) -> Handle:
        """A task for the `merge` of these tasks' results, taken a few neighbours at a time."""
        level = list(handles)
        while True:
            level = [
                self.submit(partial(_merge, merge), *level[start : start + _FAN_IN])
                for start in range(0, len(level), _FAN_IN)
            ]
            if len(level) == 1:
                return level[0]

    def shuffle(self, handles: Sequence[Handle], keys: int, merge: Callable[[list[Any]], Any]) -> list[Handle]:
        """Each task gives a list of `keys` values. For each key, a task for the `merge` of all its values."""
        return [self.reduce((self.submit(itemgetter(key), each) for each in handles), merge) for key in range(keys)]


def _merge(merge: Callable[[list[Any]], Any], *parts: Any) -> Any:
    return merge(list(parts))


def identity(value: Any) -> Any:
    return value
