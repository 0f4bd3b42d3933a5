"""Plain Ray tasks, for frames whose partitions are Ray objects."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from feedline._execution import ray_cluster
from feedline._execution._shared import Shared, in_object_store
from feedline._execution._tasks import Handle, OnDone, T, TaskRunner
from feedline._storage import Location
from feedline._support.extras import require


class RayTasks(TaskRunner):
    """Connects to Ray at its first task, and lets go in `close`."""

    def __init__(self) -> None:
        self._session: ray_cluster.RaySession | None = None

    def connect(self) -> Any:
        if self._session is None or not ray_cluster.is_connected():
            self._session = ray_cluster.connect()
        return require("ray", "ray")

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    @property
    def parallelism(self) -> int:
        self.connect()
        return max(1, int(ray_cluster.cluster_resources().cpus))

    def submit(self, fn: Callable[..., Any], *inputs: Handle) -> Handle:
        self.connect()
        return _remote_call().remote(fn, *inputs)

    def share(self, value: T) -> Shared[T]:
        self.connect()
        return in_object_store(value)

    def check_shared(self, folder: Location) -> None:
        self.connect()
        ray_cluster.check_shared(folder)

    def gather(self, handles: Sequence[Handle], on_done: OnDone = None) -> list[Any]:
        ray = self.connect()
        results: dict[Handle, Any] = {}
        positions = {handle: index for index, handle in enumerate(handles)}
        pending = list(positions)
        try:
            with ray_cluster.unwrapping():
                while pending:
                    # Waiting costs time in proportion to the list, so long lists are waited for in strides.
                    ready, pending = ray.wait(pending, num_returns=max(1, len(pending) // 100))
                    for handle, result in zip(ready, ray.get(ready), strict=True):
                        results[handle] = result
                        if on_done:
                            on_done(positions[handle], result)
        except BaseException:
            _stop(ray, pending)
            raise
        return [results[handle] for handle in handles]


def in_order(dataset: Any) -> Any:
    """A Ray Dataset's blocks, computed. Left to itself, Ray Data hands them over as they happen to finish."""
    dataset = type(dataset).copy(dataset)
    dataset.context.execution_options.preserve_order = True
    return dataset.materialize()


def _stop(ray: Any, pending: list[Handle]) -> None:
    for handle in pending:
        with contextlib.suppress(Exception):  # it may be done by now, or be no task's result at all
            ray.cancel(handle)
    if pending:
        ray.wait(pending, num_returns=len(pending), timeout=30, fetch_local=False)


def _call(fn: Callable[..., Any], *inputs: Any) -> Any:
    return fn(*inputs)


@cache
def _remote_call() -> Any:
    return require("ray", "ray").remote(_call)
