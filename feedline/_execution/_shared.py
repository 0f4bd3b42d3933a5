"""A large value that many tasks need, such as a model, unpacked once in each worker."""

import pickle
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from feedline._storage import unique_name
from feedline._support.extras import require

T = TypeVar("T")

_KEPT_PER_WORKER = 2
_worker = threading.local()


class Shared(Generic[T]):
    """Stands for the value itself, where tasks run in this process."""

    def __init__(self, value: T) -> None:
        self._value = value

    def get(self) -> T:
        return self._value


class PerWorker(Shared[T]):
    """Calls `make` the first time that each worker, be it a thread or a process, asks."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._token = unique_name()

    def get(self) -> T:
        made = vars(_worker).setdefault("made", {})
        if self._token not in made:
            if len(made) == _KEPT_PER_WORKER:
                del made[next(iter(made))]
            made[self._token] = self._make()
        return made[self._token]


def shipped(value: T) -> Shared[T]:
    """Pickled once here rather than once for each task."""
    return PerWorker(partial(pickle.loads, require("cloudpickle", "dask").dumps(value)))


def in_object_store(value: T) -> Shared[T]:
    """Sent once to each Ray node rather than with each task."""
    ray = require("ray", "ray")
    return PerWorker(partial(_fetch, ray.put(ray.cloudpickle.dumps(value))))


def _fetch(reference: Any) -> Any:
    return pickle.loads(require("ray", "ray").get(reference))
