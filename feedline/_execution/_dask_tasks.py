"""Tasks beside the partitions of a Dask frame."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from feedline._execution._schedulers import Cluster, Scheduler, Threads, users_client
from feedline._execution._tasks import Handle, OnDone, TaskRunner, local_cpus
from feedline._support.extras import require


def keeping_objects() -> contextlib.AbstractContextManager[Any]:
    """Outside this context Dask turns every column of objects, lists and bytes included, into text."""
    return require("dask", "dask").config.set({"dataframe.convert-string": False})


class DaskTasks(TaskRunner):
    """Runs tasks on one of Dask's schedulers."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.in_process = isinstance(scheduler, Threads)

    @classmethod
    def for_frames_given_to(cls, runner: TaskRunner) -> Self:
        """On the runner's own Dask cluster; else on that of the user's client, where a frame may live; else here."""
        own = getattr(runner, "dask_tasks", None)
        if own is not None and not runner.in_process:
            return own
        if client := users_client():
            return cls(Cluster(client))
        return own or cls(Threads(local_cpus))

    @property
    def parallelism(self) -> int:
        return self.scheduler.cpus

    def submit(self, fn: Callable[..., Any], *inputs: Handle) -> Handle:
        return self.scheduler.submit(fn, *inputs)

    def gather(self, handles: Sequence[Handle], on_done: OnDone = None) -> list[Any]:
        return self.scheduler.gather(handles, on_done)

    def keep(self, handles: Sequence[Handle]) -> list[Handle]:
        return self.scheduler.keep(handles)

    def partitions(self, frame: Any) -> list[Handle]:
        """A Dask frame's rows in order, as tasks that each give a pandas object."""
        with self.as_default():
            return list(frame.to_delayed())

    @contextlib.contextmanager
    def as_default(self) -> Iterator[None]:
        """Within this context, a plain `frame.compute()` runs on this scheduler."""
        with keeping_objects(), self.scheduler.as_default():
            yield
