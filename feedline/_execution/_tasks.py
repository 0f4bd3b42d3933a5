"""The contract between an engine and the pipeline: tasks, and a map, a tree reduce and a shuffle made of them."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from feedline._execution._shared import Shared, shipped
from feedline._storage import Location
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
        """A task. It may start now, or when it is gathered.

        Args:
            fn: Is called on a worker, with the results of `inputs`.
            *inputs: Other tasks.
        """

    @abstractmethod
    def gather(self, handles: Sequence[Handle], on_done: OnDone = None) -> list[Any]:
        """The tasks' results, in order. The first failure stops the others, and is raised once none is running.

        Args:
            handles: What `submit` returned for each task.
            on_done: Hears each task's index and result as it finishes.
        """

    def keep(self, handles: Sequence[Handle]) -> list[Handle]:
        """Handles to the same results that can be used again without running the tasks again.

        Args:
            handles: What `submit` returned for each task.
        """
        return list(handles)

    def share(self, value: T) -> Shared[T]:
        """A large value for many tasks. Each worker unpacks it once.

        Args:
            value: Anything that can be pickled, such as a model.
        """
        return Shared(value) if self.in_process else shipped(value)

    def check_shared(self, folder: Location) -> None:  # noqa: B027
        """Refuse a folder that some worker cannot see. Workers on this machine alone need no check.

        Args:
            folder: Where tasks are about to write.
        """

    def map(
        self,
        fn: Callable[[Any], T],
        items: Sequence[Any],
        *,
        stage: str | None = None,
        rows_of: Callable[[T], int] | None = None,
    ) -> list[T]:
        """A function's result for each item, in order.

        Args:
            fn: Takes one item, on a worker.
            items: One for each task.
            stage: What progress reports call the work. By default there are none.
            rows_of: Says how many rows a result stands for, so that their total is estimated as results come in.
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
        """`gather`, with progress reports.

        Args:
            handles: What `submit` returned for each task.
            stage: What the reports call the work, or None for none.
            rows: How many rows each task stands for. By default, tasks are counted.
        """
        if stage is None:
            return self.gather(handles)
        sizes = [1] * len(handles) if rows is None else rows
        with progress.stage(stage, sum(sizes), "partitions" if rows is None else "rows") as bar:
            return self.gather(handles, lambda index, _: bar.advance(sizes[index]))

    def reduce(self, handles: Iterable[Handle], merge: Callable[[list[Any]], Any]) -> Handle:
        """One task for the merge of these tasks' results, taken a few neighbours at a time.

        Args:
            handles: What `submit` returned for each task.
            merge: Makes one result of a list of neighbouring ones.
        """
        level = self._merge_neighbours(list(handles), merge)
        while len(level) > 1:
            level = self._merge_neighbours(level, merge)
        return level[0]

    def shuffle(self, handles: Sequence[Handle], keys: int, merge: Callable[[list[Any]], Any]) -> list[Handle]:
        """For each key, a task for the merge of all its values.

        Args:
            handles: Tasks that each give a list with one value for each key.
            keys: How many keys there are.
            merge: Makes one value of a list of them.
        """
        # Dealing out takes a task for each key of each result. So results are first joined, for as long as none
        # grows beyond what one key's task will hold anyway.
        while len(handles) >= _FAN_IN * keys:
            handles = self._merge_neighbours(handles, partial(_merge_by_key, merge))
        return [self.reduce((self.submit(itemgetter(key), each) for each in handles), merge) for key in range(keys)]

    def _merge_neighbours(self, handles: Sequence[Handle], merge: Callable[[list[Any]], Any]) -> list[Handle]:
        starts = range(0, len(handles), _FAN_IN)
        return [self.submit(partial(_merge, merge), *handles[start : start + _FAN_IN]) for start in starts]


def _merge_by_key(merge: Callable[[list[Any]], Any], parts: list[list[Any]]) -> list[Any]:
    return [merge(list(values)) for values in zip(*parts, strict=True)]


def _merge(merge: Callable[[list[Any]], Any], *parts: Any) -> Any:
    return merge(list(parts))


def identity(value: Any) -> Any:
    return value
