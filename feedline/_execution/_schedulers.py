"""The three places where a Dask graph can run: threads, a `distributed` cluster, and Ray."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from feedline._execution import ray_cluster
from feedline._execution._ray_internals import dask_on_ray
from feedline._execution._ray_tasks import RayTasks
from feedline._execution._tasks import Handle, OnDone, identity, local_cpus
from feedline._storage import Location, probe_file
from feedline._support.extras import loaded, require
from feedline.errors import ClusterError, StorageError

_ANSWER_SECONDS = 10
_STOP_SECONDS = 30


class Scheduler(Protocol):
    @property
    def cpus(self) -> int: ...

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        """Within this context, a plain `frame.compute()` runs here."""

    def submit(self, fn: Callable[..., Any], *inputs: Handle) -> Handle: ...

    def gather(self, handles: Sequence[Handle], on_done: OnDone) -> list[Any]: ...

    def keep(self, handles: Sequence[Handle]) -> list[Handle]: ...

    def close(self) -> None: ...


class _Opaque:
    """Hides a function's arguments from Dask, which would search and hash them."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn


def _call(opaque: _Opaque, *inputs: Any) -> Any:
    return opaque.fn(*inputs)


def delayed(fn: Callable[..., Any], *inputs: Any) -> Handle:
    return require("dask", "dask").delayed(_call, pure=False, name="feedline")(_Opaque(fn), *inputs)


def _compute(handles: Sequence[Handle], get: Callable[..., Any], **options: Any) -> list[Any]:
    """Hands a scheduler's `get` one flat graph. `dask.compute` takes time in the square of the number of tasks."""
    layers: dict[Any, Any] = {}
    graphs = [handle.dask for handle in handles]  # Some are made at each request, and a freed one's `id` is reused.
    for graph in {id(graph): graph for graph in graphs}.values():
        layers |= getattr(graph, "layers", {id(graph): graph})
    tasks = {key: task for layer in layers.values() for key, task in layer.items()}
    keys = [handle.key for handle in handles]
    needed, _ = require("dask.optimization", "dask").cull(tasks, keys)
    return list(get(needed, keys, **options)) if keys else []


def users_client() -> Any:
    """The `distributed` client that the user has made Dask's default, on whose cluster their frames may live."""
    with contextlib.suppress(ValueError):
        return distributed.default_client() if (distributed := loaded("distributed")) else None
    return None


class Threads:
    submit = staticmethod(delayed)

    def __init__(self, parallelism: Callable[[], int]) -> None:
        self._parallelism = parallelism

    @property
    def cpus(self) -> int:
        return local_cpus()

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if users_client() else require("dask", "dask").config.set(scheduler="threads")

    def gather(self, handles: Sequence[Handle], on_done: OnDone) -> list[Any]:
        positions = {handle.key: index for index, handle in enumerate(handles)}

        def finished(key: Any, result: Any, *_: Any) -> None:
            if on_done and key in positions:
                on_done(positions[key], result)

        # A pool of our own, because leaving it waits for the tasks that a failure has left running.
        with (
            ThreadPoolExecutor(min(self._parallelism(), self.cpus), "feedline-dask") as pool,
            require("dask.callbacks", "dask").Callback(posttask=finished),
        ):
            return _compute(handles, require("dask.threaded", "dask").get, pool=pool)

    def keep(self, handles: Sequence[Handle]) -> list[Handle]:
        return [delayed(partial(identity, result)) for result in self.gather(handles, None)]

    def close(self) -> None:
        pass


class Cluster:
    """A `distributed` scheduler, by its address or by a client that stays the user's."""

    submit = staticmethod(delayed)

    def __init__(self, address: Any) -> None:
        self._address = address
        self._client = None if isinstance(address, str) else address

    @property
    def client(self) -> Any:
        if self._client is None:
            connect = require("distributed", "dask").Client
            try:
                self._client = connect(self._address, set_as_default=False, timeout=_ANSWER_SECONDS)
            except (OSError, ValueError) as error:
                raise ClusterError(f"No Dask scheduler answers at {self._address}: {error}") from None
        return self._client

    @property
    def cpus(self) -> int:
        return max(1, sum(self.client.nthreads().values()))

    def check_shared(self, folder: Location) -> None:
        with probe_file(folder) as probe:
            seen = self.client.run(Location.exists, probe)
        if blind := [worker for worker, sees in seen.items() if not sees]:
            raise StorageError(
                f"The Dask worker at {blind[0]} cannot see {folder}. Use shared storage: "
                "a URL such as s3://bucket/folder, or a folder mounted on every node."
            )

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        return require("dask", "dask").config.set(scheduler=self.client)

    def gather(self, handles: Sequence[Handle], on_done: OnDone) -> list[Any]:
        futures = self.client.compute(list(handles))
        positions = {future.key: index for index, future in enumerate(futures)}
        results = {}
        try:
            done = require("distributed", "dask").as_completed(futures, loop=self.client.loop, with_results=True)
            for future, result in done:
                results[future.key] = result
                if on_done:
                    on_done(positions[future.key], result)
        except BaseException:
            self.client.cancel(futures)
            self._wait_until_stopped({key for handle in handles for key in handle.dask})
            raise
        return [results[future.key] for future in futures]

    def _wait_until_stopped(self, keys: set[Any]) -> None:
        """A cancelled task runs to its end, and could write a file after the failure has been cleaned up."""
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.05)
            running = self.client.run(_running_keys, on_error="ignore").values()
            if not any(keys.intersection(each) for each in running):
                return

    def keep(self, handles: Sequence[Handle]) -> list[Handle]:
        return self.client.persist(list(handles)) if handles else []

    def close(self) -> None:
        if isinstance(self._address, str) and self._client is not None:
            self._client.close()
            self._client = None


def _running_keys(dask_worker: Any) -> list[Any]:
    return [task.key for task in dask_worker.state.all_running_tasks]


@dataclass(frozen=True, eq=False)
class _Pending:
    """A task that waits to be gathered, so that the partitions of a frame beneath many such are computed together."""

    fn: Callable[..., Any]
    inputs: tuple[Handle, ...]


class OnRay:
    """Dask-on-Ray for frames. Our own tasks go straight to Ray, which costs the driver a fraction of the time."""

    def __init__(self, tasks: RayTasks) -> None:
        self._tasks = tasks

    @property
    def cpus(self) -> int:
        return self._tasks.parallelism if ray_cluster.is_connected() else local_cpus()

    @contextlib.contextmanager
    def as_default(self) -> Iterator[None]:
        self._tasks.connect()
        # The default shuffle goes through one machine's disk.
        settings = {"dataframe.shuffle.method": "tasks"}
        with dask_on_ray() as scheduler, require("dask", "dask").config.set(settings, scheduler=scheduler):
            yield

    def submit(self, fn: Callable[..., Any], *inputs: Handle) -> Handle:
        return _Pending(fn, inputs)

    def objects(self, handles: Sequence[Handle]) -> list[Any]:
        """Start the tasks, and give Ray's references to their results."""
        needed = _inputs_first(handles, {})
        in_graphs = [each for each in needed.values() if not isinstance(each, _Pending)]
        started = dict(zip(map(id, in_graphs), self._start_graphs(in_graphs), strict=True))
        for key, task in needed.items():
            if key not in started:
                started[key] = self._tasks.submit(task.fn, *(started[id(each)] for each in task.inputs))
        return [started[id(handle)] for handle in handles]

    def _start_graphs(self, handles: Sequence[Handle]) -> list[Any]:
        if not handles:
            return []
        ray = self._tasks.connect()
        with self.as_default():
            results = _compute(handles, require("dask", "dask").config.get("scheduler"), ray_persist=True)
        # Data that was in the graph itself comes back as it is.
        return [result if isinstance(result, ray.ObjectRef) else ray.put(result) for result in results]

    def handles(self, objects: Sequence[Any]) -> list[Handle]:
        """As data in the graph, so that Ray starts a task only when its inputs are ready."""
        return [_data(reference) for reference in objects]

    def gather(self, handles: Sequence[Handle], on_done: OnDone) -> list[Any]:
        return self._tasks.gather(self.objects(handles), on_done)

    def keep(self, handles: Sequence[Handle]) -> list[Handle]:
        return self.handles(self.objects(handles))

    def close(self) -> None:
        pass


def _inputs_first(handles: Sequence[Handle], found: dict[int, Handle]) -> dict[int, Handle]:
    """Adds the handles and all that they depend on, by `id`: Dask's cannot be compared."""
    for handle in handles:
        if id(handle) not in found:
            _inputs_first(handle.inputs if isinstance(handle, _Pending) else (), found)
            found[id(handle)] = handle
    return found


def _data(reference: Any) -> Handle:
    return require("dask", "dask").delayed(reference, name=f"feedline-{reference.hex()}", traverse=False)


def fetch(value: Any) -> Any:
    """A Ray object's value. With this in its graph, a frame also computes on a scheduler that knows no Ray."""
    ray = require("ray", "ray")
    if not isinstance(value, ray.ObjectRef):
        return value
    if not ray.is_initialized():  # Asked for a value, Ray would start a new cluster, open to the network.
        raise ClusterError("This frame's rows were in a Ray that has been shut down. Compute it before `shutdown`.")
    return ray.get(value)
