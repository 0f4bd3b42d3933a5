"""`Trainer`: Ray Train 1.x's interface to the worker group."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from feedline._execution import ray_cluster
from feedline._storage import Location
from feedline._support.extras import installed, missing_extra
from feedline._support.messages import unknown
from feedline._workers import BackendConfig, Executor, HorovodConfig, RayGroup, Scaling, TorchConfig
from feedline.errors import ConfigError, TrainingError
from feedline.train._callbacks import Callbacks, TrainingCallback
from feedline.train._functions._actors import TrainWorkerGroup
from feedline.train._functions._keeping import CheckpointStrategy, as_checkpoint, keep, new_store, read_state
from feedline.train._functions._run import FunctionRun, TrainingIterator, bound, sharing
from feedline.train._functions._tune import trainable
from feedline.train._functions._worker import Job
from feedline.train._monitor import Monitor
from feedline.train.tensorflow import TensorflowConfig

_BACKENDS: dict[str, type[BackendConfig]] = {
    "torch": TorchConfig,
    "horovod": HorovodConfig,
    "tensorflow": TensorflowConfig,
}


class Trainer:
    """Runs a training function on Ray workers, and again from its last checkpoint if one is lost.

    Args:
        backend: "torch", "horovod", "tensorflow" or a `BackendConfig`.
        num_workers: How many run the function.
        use_gpu: Whether each takes a GPU.
        resources_per_worker: What each reserves from Ray. By default, half a CPU.
        logdir: The folder or URL for runs. By default, a new folder in `~/ray_results`.
        max_retries: Restarts after lost workers, in each run; -1 never gives up.
        timeout_s: Seconds without an answer after which a worker counts as lost.
        allow_pickle: Whether checkpoints may hold any object. Loading such a one runs its code.
        storage_options: For fsspec, to reach the URLs of `logdir` and of checkpoints.
    """

    def __init__(
        self,
        backend: str | BackendConfig,
        num_workers: int,
        use_gpu: bool = False,
        resources_per_worker: Mapping[str, float] | None = None,
        logdir: str | os.PathLike[str] | None = None,
        max_retries: int = 3,
        *,
        timeout_s: float = 120,
        allow_pickle: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(max_retries, int) or max_retries < -1:
            raise ConfigError(f"max_retries must be a whole number, or -1 for no limit, not {max_retries!r}.")
        scaling = {"num_workers": num_workers, "use_gpu": use_gpu, "resources_per_worker": resources_per_worker}
        self._scaling = Scaling.parse(scaling | {"timeout_s": timeout_s}, "Trainer")
        self._new_executor = partial(Executor, self._scaling, _backend_config(backend), max_retries=max_retries)
        logdir = logdir or Path.home() / "ray_results" / time.strftime("train_%Y-%m-%d_%H-%M-%S")
        self._logdir = Location.of(logdir, storage_options)
        self._allow_pickle, self._storage_options = allow_pickle, storage_options
        self._held = contextlib.ExitStack()
        self._executor: Executor | None = None
        self._iterator: TrainingIterator | None = None
        self._run_folder: Location | None = None
        self._store = new_store(None, CheckpointStrategy())

    def start(self, initialization_hook: Callable[[], None] | None = None) -> None:
        """Start or join Ray, then start the workers.

        Args:
            initialization_hook: Runs on each worker, and again after a restart.
        """
        self._check_unstarted("start")
        with contextlib.ExitStack() as held:
            held.enter_context(ray_cluster.connect())
            self._executor = held.enter_context(self._new_executor(setup=initialization_hook))
            self._held.enter_context(held.pop_all())

    def run(
        self,
        train_func: Callable[..., Any],
        config: Any = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        dataset: Any = None,
        checkpoint: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        checkpoint_strategy: CheckpointStrategy | None = None,
        *,
        allow_pickle: bool = False,
    ) -> list[Any]:
        """Call a function on every worker, and return what each returned.

        Args:
            train_func: Takes `config`, or nothing.
            config: By default, an empty dict.
            callbacks: They hear of each round of reports.
            dataset: For `get_dataset_shard`: prepared data, any source or frame, or a dict of them by name.
            checkpoint: What `load_checkpoint` first gives: a dict, or a checkpoint's path.
            checkpoint_strategy: Which checkpoints stay on disk. By default, all.
            allow_pickle: Whether this run's checkpoints may hold any object.
        """
        listeners = Callbacks(callbacks, self._storage_options, own_loop=True)
        rounds = self.run_iterator(
            train_func, config, dataset, checkpoint, checkpoint_strategy, allow_pickle=allow_pickle
        )
        with listeners.running(self._run_folder, {} if config is None else config), contextlib.closing(rounds):
            for results in rounds:
                listeners.announce(results)
        return rounds.get_final_results() or []

    def run_iterator(
        self,
        train_func: Callable[..., Any],
        config: Any = None,
        dataset: Any = None,
        checkpoint: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        checkpoint_strategy: CheckpointStrategy | None = None,
        *,
        allow_pickle: bool = False,
    ) -> TrainingIterator:
        """As `run`, with the rounds of reports coming from an iterator. An unfinished earlier run is stopped.

        Args:
            train_func: Takes `config`, or nothing.
            config: By default, an empty dict.
            dataset: For `get_dataset_shard`: prepared data, any source or frame, or a dict of them by name.
            checkpoint: What `load_checkpoint` first gives: a dict, or a checkpoint's path.
            checkpoint_strategy: Which checkpoints stay on disk. By default, all.
            allow_pickle: Whether this run's checkpoints may hold any object.
        """
        if self._executor is None:
            raise TrainingError("This Trainer has not been started. Call start() before run().")
        allow_pickle = allow_pickle or self._allow_pickle
        function = bound(train_func, config)
        first = as_checkpoint(checkpoint, allow_pickle=allow_pickle, storage_options=self._storage_options)
        strategy = checkpoint_strategy or CheckpointStrategy()
        if self._iterator:
            self._iterator.close()
        with contextlib.ExitStack() as held:
            tables = held.enter_context(sharing(dataset, before_tasks=partial(self._leave_a_cpu, self._executor)))
            job = Job(function, tables, strategy, allow_pickle)
            self._run_folder = self._new_run_folder()
            self._store = new_store(self._run_folder / "checkpoints", strategy)
            self._store.last = first
            monitor = Monitor(self._executor.group, checkpoint=first, keep=partial(keep, self._store, strategy))
            self._iterator = TrainingIterator(FunctionRun(self._executor, job, monitor), held.pop_all())
        return self._iterator

    def shutdown(self) -> None:
        """Stop the workers, and Ray if this started it. The checkpoints stay, and `start` works again."""
        self._executor = None
        with self._held:
            if self._iterator:
                self._iterator.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def __reduce__(self) -> Any:
        raise TypeError("it refers to the Trainer, which stays on the driver")

    @property
    def logdir(self) -> Path | str:
        """A `Path`, or for remote storage a URL. So are the other folders."""
        return _shown(self._logdir)

    @property
    def latest_run_dir(self) -> Path | str | None:
        return _shown(self._run_folder) if self._run_folder else None

    @property
    def latest_checkpoint_dir(self) -> Path | str | None:
        return _shown(self._run_folder / "checkpoints") if self._run_folder else None

    @property
    def best_checkpoint_path(self) -> Path | str | None:
        return _shown(self._store.best_location) if self._store.best_location else None

    @property
    def latest_checkpoint(self) -> dict[str, Any] | None:
        """Of the latest run, whether or not it was kept on disk."""
        return self._store.last.state(allow_pickle=True) if self._store.last else None

    @property
    def best_checkpoint(self) -> dict[str, Any] | None:
        return self._store.best.state(allow_pickle=True) if self._store.best else None

    @staticmethod
    def load_checkpoint_from_path(
        checkpoint_file_path: str | os.PathLike[str],
        *,
        allow_pickle: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The keywords that a call of `save_checkpoint` was given.

        Args:
            checkpoint_file_path: A checkpoint, or a folder of them, of which the newest counts.
            allow_pickle: Whether a pickle may be loaded, which runs its code.
            storage_options: For fsspec, to reach a URL.
        """
        return read_state(checkpoint_file_path, allow_pickle=allow_pickle, storage_options=storage_options)

    def to_tune_trainable(self, train_func: Callable[..., Any], dataset: Any = None) -> Any:
        """What Ray Tune runs, with workers of its own for each trial. This starts or joins Ray, until `shutdown`.

        Args:
            train_func: Takes the trial's config, or nothing.
            dataset: As for `run`. It is read once, for all trials.
        """
        self._check_unstarted("to_tune_trainable")
        return trainable(self._new_executor, self._scaling, train_func, dataset, self._allow_pickle, self._held)

    def to_worker_group(self, train_cls: type, *args: Any, **kwargs: Any) -> TrainWorkerGroup:
        """Ray actors by rank, which are made once the backend has joined them.

        Args:
            train_cls: The class of each.
            *args: For its constructor.
            **kwargs: Likewise.
        """
        self._check_unstarted("to_worker_group")
        group = TrainWorkerGroup(self._new_executor, train_cls, args, kwargs)
        self._held.callback(group.shutdown)
        return group

    def _check_unstarted(self, action: str) -> None:
        if self._executor:
            raise TrainingError(f"This Trainer has already been started. Call shutdown() before {action}().")

    def _leave_a_cpu(self, executor: Executor) -> None:
        """Stop workers that would keep data tasks waiting for ever. The run starts them again."""
        assert isinstance(executor.group, RayGroup)
        each, busy = self._scaling.worker_resources().get("CPU", 0), [host.node_id for host in executor.group.hosts]
        if all(
            node["Resources"].get("CPU", 0) - each * busy.count(node["NodeID"]) < 1 for node in ray_cluster.live_nodes()
        ):
            executor.shutdown()

    def _new_run_folder(self) -> Location:
        """After any that are there, so that another trainer's results are never overwritten."""
        taken = [int(found[1]) for name in self._logdir.listing() if (found := re.fullmatch(r"run_(\d+)", name))]
        folder = self._logdir / f"run_{max(taken, default=0) + 1:03d}"
        if folder.is_local:
            with folder.explaining("create"):
                os.makedirs(folder.path, exist_ok=True)
        return folder


def _backend_config(backend: str | BackendConfig) -> BackendConfig:
    if not isinstance(backend, BackendConfig):
        if not isinstance(backend, str) or backend not in _BACKENDS:
            raise ConfigError(f"{unknown('backend', backend, _BACKENDS)} An instance of BackendConfig will also do.")
        backend = _BACKENDS[backend]()
    for module in [*(name for name, kind in _BACKENDS.items() if isinstance(backend, kind)), "ray"]:
        if not installed(module):
            raise missing_extra(module, module)
    return backend


def _shown(location: Location) -> Path | str:
    return Path(location.path) if location.is_local else str(location)
