"""Workers as Ray actors in a placement group. The driver never waits on them without watching for death or silence."""

import contextlib
import os
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any, NoReturn, TypeVar

from feedline._execution import ray_cluster
from feedline._support.extras import require
from feedline._workers import _actor, _placement, _relay
from feedline._workers._actor import POLL_SECONDS, Host, Returned, Worker
from feedline._workers._context import WorkerContext
from feedline._workers._failures import Raised, WorkersLostError
from feedline._workers._group import Listener, WorkerGroup
from feedline._workers._scaling import Scaling
from feedline._workers._watchdog import Watchdog
from feedline.errors import ClusterError, ConfigError, TrainingError

T = TypeVar("T")

_ANSWER_SECONDS = 5


class RayGroup(WorkerGroup):
    """`actors` and `hosts` are lists by rank. Workers on one node have consecutive ranks."""

    def __init__(
        self, scaling: Scaling, *, setup: Callable[[], None] | None = None, actor_class: type[Worker] = Worker
    ) -> None:
        self._ray = require("ray", "ray")
        self._scaling = scaling
        self._setup = setup
        self._actor_class = actor_class
        self._placement_group = None
        self._request: tuple[dict[str, float], int] | None = None
        self.actors: list[Any] = []
        self.hosts: list[Host] = []

    def __len__(self) -> int:
        return len(self.actors)

    def start(self) -> None:
        """Start the workers on the connected cluster. A restart asks for what the first start asked for."""
        self.shutdown()
        if self._request is None:
            _placement.check_not_client()
            workers = self._scaling.worker_count()
            _placement.check_feasible(self._scaling, workers)
            self._request = self._scaling.worker_resources(), workers
        resources, workers = self._request
        try:
            inherited = _placement.inherited_reservation(resources, workers)
            self._placement_group, workers = inherited or _placement.reserve(self._scaling, resources, workers)
            self.actors = [self._spawn(resources, bundle) for bundle in range(workers)]
            self._assign_ranks(self.execute(_actor.host))
            if self._setup:
                self.execute(self._setup)
        except BaseException:
            self.shutdown()
            raise

    def shutdown(self) -> None:
        actors, self.actors, self.busy = self.actors, [], False
        placement_group, self._placement_group = self._placement_group, None
        if not ray_cluster.is_connected():
            return
        for actor in actors:
            self._ray.kill(actor)
        if placement_group and placement_group != self._ray.util.get_current_placement_group():
            # This also ends a frozen process, which cannot act on `kill`.
            self._ray.util.remove_placement_group(placement_group)

    def execute_single_async(self, worker_index: int, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._check_running()
        self._check_index(worker_index)
        with explaining_pickling():
            return self.actors[worker_index].feedline_execute.remote(func, args, kwargs)

    def execute_async(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Any]:
        self._check_running()
        return super().execute_async(func, *args, **kwargs)

    def gather(self, pending: list[Any]) -> list[Any]:
        try:
            return self._gather(pending)
        except BaseException:
            # Calls that are still running may be waiting for the one that failed.
            if ray_cluster.is_connected() and self._ray.wait(pending, num_returns=len(pending), timeout=1)[1]:
                self.shutdown()
            raise

    def run(self, func: Callable[[], T], listener: Listener) -> list[T]:
        return listen(self.stream(func), listener)

    def stream(self, func: Callable[[], Any]) -> Generator[tuple[int, Any], None, None]:
        """Call `func` on every worker, and yield (rank, message) as they send them. Each rank ends with a `Returned`.

        The first failure stops every worker, and so does closing the generator early.
        """
        self._check_running()
        with explaining_pickling():
            shipped = self._ray.put(func)
        actors, self.busy = self.actors, True
        try:
            yield from self._relay(shipped)
        except BaseException:
            if self.actors is actors:  # An abandoned stream may be closed long after the group has moved on.
                self.shutdown()
            raise
        self.busy = False

    def tell(self, func: Callable[..., Any], /, *args: Any, rank: int | None = None) -> None:
        """Have every worker, or one, make a short call beside the function that it is running. Does not wait."""
        for actor in self.actors if rank is None else [self.actors[rank]]:
            actor.feedline_execute.options(concurrency_group="control").remote(func, args, {})

    def _gather(self, pending: list[Any]) -> list[Any]:
        results: dict[Any, Any] = {}
        watchdog = Watchdog(len(self), self._scaling.timeout_s)
        pings: dict[Any, int] = {}
        while waiting := [call for call in pending if call not in results]:
            if ready := self._ray.wait(waiting, timeout=POLL_SECONDS)[0]:
                results[ready[0]] = self._get(ready[0], pending.index(ready[0]) if len(pending) > 1 else None)
                continue
            for ping in self._ray.wait(list(pings), num_returns=len(pings), timeout=0)[0] if pings else ():
                watchdog.heard(rank := pings.pop(ping), beats=0)
                self._get(ping, rank)
            pings |= {self._ping(rank): rank for rank in set(range(len(self))) - set(pings.values())}
            watchdog.check()
        return [results[call] for call in pending]

    def _relay(self, shipped: Any) -> Iterator[tuple[int, Any]]:
        actors = self.actors
        self.gather([actor.feedline_open.remote() for actor in self.actors])
        runs = {actor.feedline_run.remote(shipped): rank for rank, actor in enumerate(self.actors)}
        polls = {self._poll(rank): rank for rank in range(len(self))}
        watchdog = Watchdog(len(self), self._scaling.timeout_s)
        offers: dict[int, bytes] = {}
        while polls:
            # A run's own result shows only whether its function could be loaded.
            for ready in self._ray.wait([*runs, *polls], timeout=POLL_SECONDS)[0]:
                if ready in runs:
                    self._get(ready, runs.pop(ready))
                    continue
                rank = polls.pop(ready)
                messages, beats = self._get(ready, rank)
                watchdog.heard(rank, beats)
                for message in messages:
                    if isinstance(message, Raised):
                        self._fail(message.error())
                    if isinstance(message, _relay.Offer):
                        offers[rank] = message.data
                        if len(offers) == len(actors):
                            self.tell(_relay.receive, [offers.pop(each) for each in range(len(actors))])
                        continue
                    yield rank, message
                    if self.actors is not actors:
                        raise TrainingError("This run's workers have been stopped.")
                if any(isinstance(message, Returned) for message in messages):
                    watchdog.release(rank)
                else:
                    polls[self._poll(rank)] = rank
            watchdog.check()

    def _spawn(self, resources: dict[str, float], bundle: int) -> Any:
        custom = dict(resources)
        place = self._ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy
        return self._ray.remote(
            num_cpus=custom.pop("CPU", 0),
            num_gpus=custom.pop("GPU", 0),
            memory=custom.pop("memory", None),
            resources=custom,
            concurrency_groups={"control": 2},
            scheduling_strategy=place(self._placement_group, bundle) if self._placement_group else "SPREAD",
        )(self._actor_class).remote()

    def _assign_ranks(self, hosts: list[Host]) -> None:
        order = sorted(range(len(hosts)), key=lambda index: (hosts[index].node_id, hosts[index].gpu_ids))
        self.actors, self.hosts = [self.actors[index] for index in order], [hosts[index] for index in order]
        cores = {node["NodeID"]: node["Resources"].get("CPU", 1) for node in ray_cluster.live_nodes()}
        asked_cores = (self._scaling.resources_per_worker or {}).get("CPU")
        import_paths = [os.path.abspath(path) for path in sys.path]
        calls = []
        for rank, host in enumerate(self.hosts):
            neighbours = [other for other in self.hosts if other.node_id == host.node_id]
            gpu_ids = list(dict.fromkeys(gpu for other in neighbours for gpu in other.gpu_ids))
            gpu = gpu_ids.index(host.gpu_ids[0]) if host.gpu_ids else None
            context = WorkerContext(rank, len(hosts), neighbours.index(host), len(neighbours), gpu, on_ray=True)
            threads = max(1, int(asked_cores or cores.get(host.node_id, 1) / len(neighbours)))
            calls.append(
                self.execute_single_async(
                    rank, _actor.take_place, context, threads=threads, gpu_ids=gpu_ids, import_paths=import_paths
                )
            )
        self.gather(calls)

    def _poll(self, rank: int) -> Any:
        return self.actors[rank].feedline_poll.options(concurrency_group="control").remote(self.interrupted)

    def _ping(self, rank: int) -> Any:
        return self.actors[rank].feedline_ping.options(concurrency_group="control").remote()

    def _get(self, call: Any, rank: int | None) -> Any:
        try:
            return self._ray.get(call)
        except self._ray.exceptions.RayTaskError as error:
            if rank is None or ray_cluster.unwrap(error) is not error:
                self._fail(ray_cluster.unwrap(error))
            wrapper: Any = error
            self._fail(Raised(rank, str(wrapper), Raised.of(wrapper.cause, rank).pickled).error())
        except self._ray.exceptions.RaySystemError as error:
            self._fail(TrainingError(f"The driver cannot load what a worker sent: {error}"))
        except self._ray.exceptions.RayError as error:
            self._fail(WorkersLostError(f"A worker was lost: {error}", [] if rank is None else [rank]))

    def _fail(self, error: BaseException) -> NoReturn:
        """Raise `error`, unless it only echoes a death: the survivors' collectives often fail before Ray tells us."""
        pings = [self._ping(rank) for rank in range(len(self))]
        answered = self._ray.wait(pings, num_returns=len(pings), timeout=_ANSWER_SECONDS)[0]
        deaths = {}
        for ping in answered:
            try:
                self._ray.get(ping)
            except self._ray.exceptions.RayError as death:
                deaths[pings.index(ping)] = death
        if not deaths:
            raise error from None
        rank = min(deaths)
        if getattr(deaths[rank], "actor_init_failed", False):
            raise ClusterError(f"A worker cannot start. Install Feedline on every node. Ray says: {deaths[rank]}")
        where = f" on {self.hosts[rank].address}" if rank < len(self.hosts) else ""
        message = f"The worker of rank {rank}{where} died (it crashed, was killed, ran out of memory or lost its node)."
        raise WorkersLostError(message, sorted(deaths)) from deaths[rank]

    def _check_running(self) -> None:
        if not self.actors:
            raise TrainingError("The workers are not running. Start them first.")


def listen(stream: Generator[tuple[int, Any], None, None], listener: Listener) -> list[Any]:
    """Pass a stream's messages to `listener`, and return the workers' results by rank."""
    results = {}
    with contextlib.closing(stream):
        for rank, message in stream:
            if isinstance(message, Returned):
                results[rank] = message.value
            else:
                listener(rank, message)
    return [results[rank] for rank in sorted(results)]


@contextlib.contextmanager
def explaining_pickling() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise ConfigError(
            f"The training code cannot be sent to the workers: {error.__cause__ or error}. "
            "Create open files, locks and connections inside the function that uses them."
        ) from error
