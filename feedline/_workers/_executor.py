"""A worker group with its strategy: start it, run on it, restart it when workers are lost, and stop it."""

import contextlib
import logging
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from feedline._execution import ray_cluster
from feedline._support.extras import installed, missing_extra
from feedline._workers._actor import Worker
from feedline._workers._backend import BackendConfig
from feedline._workers._ddp import TorchConfig
from feedline._workers._failures import WorkersLostError
from feedline._workers._gpus import gpu_support
from feedline._workers._group import Listener, LocalGroup, WorkerGroup
from feedline._workers._horovod import HorovodConfig
from feedline._workers._ray_group import RayGroup, listen
from feedline._workers._scaling import Scaling

logger = logging.getLogger("feedline")

T = TypeVar("T")

_COLLECTIVE_SECONDS = 1800


@dataclass(frozen=True)
class Restarted:
    """Comes as rank 0's message when new workers begin again: forget what the old ones left half done."""

    cause: str


def strategy_config(scaling: Scaling) -> BackendConfig:
    """The plug-in for a torch strategy."""
    strategy = scaling.chosen_strategy()
    for module in ("torch", "horovod") if strategy == "horovod" else ("torch",):
        if not installed(module):
            raise missing_extra(module, module)
    logger.info("Training with the strategy %s", strategy)
    if scaling.use_gpu is None and gpu_support().torch and "GPU" not in scaling.worker_resources():
        logger.warning("Training on CPUs, since the cluster has fewer GPUs than there are workers.")
    # Finding frozen workers is the driver's job: unlike a collective, it can tell waiting from hanging.
    timeout_s = int(max(_COLLECTIVE_SECONDS, 2 * scaling.timeout_s))
    if strategy == "ddp":
        return TorchConfig(timeout_s=timeout_s)
    return HorovodConfig(nics=scaling.nics, verbose=scaling.verbose, timeout_s=timeout_s)


class Executor:
    """With `scaling=None` the group is the calling process. `setup` runs on each worker at each (re)start."""

    def __init__(
        self,
        scaling: Scaling | None,
        backend_config: BackendConfig | None = None,
        *,
        max_retries: int = 3,
        setup: Callable[[], None] | None = None,
        actor_class: type[Worker] = Worker,
        use_gpu: bool = True,
    ) -> None:
        if scaling and not use_gpu:
            scaling = scaling.without_gpus()
        self.group: WorkerGroup = (
            LocalGroup(setup=setup, use_gpu=use_gpu)
            if scaling is None
            else RayGroup(scaling, setup=setup, actor_class=actor_class)
        )
        self._config = backend_config or (strategy_config(scaling) if scaling else BackendConfig())
        self.strategy = scaling.chosen_strategy() if scaling and not backend_config else None
        self._backend = self._config.backend_cls()
        self._max_retries = max_retries
        self._session: ray_cluster.RaySession | None = None
        self.restarts = 0
        """In the current run."""

    def start(self) -> None:
        """Start or join Ray if need be, then the workers."""
        try:
            if isinstance(self.group, RayGroup):
                self._session = self._session or ray_cluster.connect()
            try:
                self.group.start()
                self._backend.on_start(self.group, self._config)
            except WorkersLostError as loss:
                self._recover(loss)
        except BaseException:
            self.group.shutdown()
            self.shutdown()
            raise

    def shutdown(self) -> None:
        session, self._session = self._session, None
        with contextlib.ExitStack() as always:
            if session:
                always.callback(session.close)
            always.callback(self.group.shutdown)
            if session and len(self.group) and not self.group.busy and ray_cluster.is_connected():
                with contextlib.suppress(WorkersLostError):
                    self._backend.on_shutdown(self.group, self._config)

    def run(self, job: Callable[[], Callable[[], T]], listener: Listener) -> list[T]:
        """Run the function that `job()` returns on every worker, and return their results.

        `job` is called on the driver before each attempt, so that it can hand over the latest checkpoint.
        """
        if isinstance(self.group, RayGroup):
            return listen(self.stream(job), listener)[: len(self.group)]
        return self.group.run(job(), listener)

    def stream(self, job: Callable[[], Callable[[], Any]]) -> Generator[tuple[int, Any], None, None]:
        """As `run`, but yields (rank, message) as `RayGroup.stream` does, and a `Restarted` between attempts."""
        assert isinstance(self.group, RayGroup), "Only workers in other processes run while the driver iterates."
        self.restarts = 0
        if self.group.busy or not len(self.group):  # An earlier run was abandoned, or failed.
            self.start()
        while True:
            try:
                yield from self.group.stream(job())
                return
            except WorkersLostError as loss:
                self._recover(loss)
                yield 0, Restarted(str(loss))

    def _recover(self, loss: WorkersLostError) -> None:
        while True:
            self.group.shutdown()
            if self.group.interrupted:
                raise loss
            if self.restarts == self._max_retries:
                message = f"{loss} Training gave up after {self.restarts} restart(s), the limit set by max_retries."
                raise WorkersLostError(message, loss.ranks) from loss.__cause__
            self.restarts += 1
            logger.warning("%s Restarting the workers from the last checkpoint (restart %d).", loss, self.restarts)
            try:
                self._backend.handle_failure(self.group, loss.ranks, self._config)
                if not len(self.group):  # A plug-in that left the restart to us.
                    self.group.start()
                    self._backend.on_start(self.group, self._config)
                return
            except WorkersLostError as another:
                loss = another

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
