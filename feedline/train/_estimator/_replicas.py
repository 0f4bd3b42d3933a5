"""Workers that each keep a copy of the model between calls, and the driver's copy from which they are restarted."""

from __future__ import annotations

import logging
import os
import pickle
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from operator import methodcaller
from typing import Any

from feedline._storage import Location
from feedline._support.extras import require
from feedline._workers import Executor
from feedline.errors import CacheError, ConfigError, TrainingError
from feedline.models import translate_load_errors
from feedline.runs import Checkpoint, CheckpointStore, encode_state, load_state
from feedline.train._callbacks import Callbacks
from feedline.train._estimator._blueprint import Blueprint
from feedline.train._estimator._feeds import Feed
from feedline.train._messages import EpochEnded, Schedule
from feedline.train._monitor import Monitor

logger = logging.getLogger("feedline.estimator")

RUNNING: weakref.WeakSet[Replicas] = weakref.WeakSet()

_replica: Any = None
"""On a worker, once it has been built."""


class Replicas:
    """After a failure, the next call finds the model as it was when the last whole epoch ended."""

    def __init__(self, executor: Executor, blueprint: Blueprint, *, use_tqdm: bool) -> None:
        self.executor, self.blueprint, self._use_tqdm = executor, blueprint, use_tqdm
        self._store = CheckpointStore(None)
        self._start_ref: Any = None
        executor.start()
        RUNNING.add(self)
        # One that is dropped without `shutdown` must not hold its place on the cluster.
        weakref.finalize(self, executor.group.shutdown).atexit = False
        try:
            self.change(methodcaller("snapshot"))
        except BaseException:
            self.shutdown()
            raise
        self.size = len(executor.group)

    @property
    def checkpoint(self) -> Checkpoint:
        assert self._store.last
        return self._store.last

    def run(self, action: Callable[[Any], Any], callbacks: Callbacks | None = None) -> list[Any]:
        """Call `action` with each worker's `Replica`."""
        with self._monitor(callbacks) as monitor:
            return self._run(action, monitor)

    def fit(
        self,
        training: Feed,
        validation: Feed | None,
        callbacks: Callbacks,
        *,
        epochs: int | None,
        steps: int | None,
        profile: bool,
        feeder: Any = None,
    ) -> list[EpochEnded]:
        """Go on for so many epochs or steps, whichever end first."""
        done = self.checkpoint.info
        schedule = Schedule(epochs and done["epochs"] + epochs, steps and done["step"] + steps)
        with self._monitor(callbacks, epochs_before=done["epochs"], feeder=feeder) as monitor:
            action = methodcaller("fit", training, validation, callbacks.hooks, schedule, done["epochs"], profile)
            self._run(action, monitor)
        return list(monitor.epochs.values())

    def change(self, action: Callable[[Any], Checkpoint | None]) -> None:
        """Run something that returns the replicas' new state, and keep that."""
        self._keep(self.run(action)[0])

    def check_running(self) -> None:
        if self not in RUNNING:
            raise TrainingError("The workers have been shut down. get_model and save still work; for more, start anew.")

    def model(self) -> Any:
        from feedline._support.randomness import seeded

        with seeded(self.blueprint.seed):
            model = self.blueprint.make_model()
        with translate_load_errors("The trained model"):
            model.load_state_dict(self.checkpoint.state(allow_pickle=True)["model"])
        return model.cpu().eval()

    def save(self, path: Any, storage_options: Mapping[str, Any] | None) -> None:
        _location(path, storage_options).write_bytes(encode_state(self.checkpoint.state(allow_pickle=True)))

    def load(self, path: Any, storage_options: Mapping[str, Any] | None, *, allow_pickle: bool) -> None:
        file = _location(path, storage_options)
        state, origin = load_state(file, allow_pickle=allow_pickle), f"The checkpoint {file}"
        if allow_pickle and isinstance(state, Mapping) and "global_step" not in state:
            state = _from_orca(state)
        if not (isinstance(state, Mapping) and {"model", "epochs", "global_step"} <= state.keys()):
            raise CacheError(f"{origin} was not saved by an estimator or a TorchTrainer.")
        self.change(methodcaller("restore", Checkpoint(encode_state(state, allow_pickle=True), {}, origin)))

    def shutdown(self) -> None:
        RUNNING.discard(self)
        self._start_ref = None
        self.executor.shutdown()

    def _monitor(self, callbacks: Callbacks | None, **options: Any) -> Monitor:
        group = self.executor.group
        return Monitor(group, callbacks, keep=self._keep, use_tqdm=self._use_tqdm, log=logger.info, **options)

    def _run(self, action: Callable[[Any], Any], monitor: Monitor) -> list[Any]:
        self.check_running()
        return self.executor.run(lambda: partial(_with_replica, self._starting_point(), action), monitor)

    def _keep(self, checkpoint: Checkpoint) -> None:
        self._store.add(checkpoint)
        self._start_ref = None

    def _starting_point(self) -> Any:
        """By reference, since only a new worker opens it."""
        if self._start_ref is None:
            try:
                self._start_ref = require("ray", "ray").put((self.blueprint, self._store.last))
            except (TypeError, pickle.PicklingError) as error:
                raise ConfigError(
                    f"The creators and config cannot be sent to the workers: {error.__cause__ or error}. "
                    "Create open files, locks and connections inside the function that uses them."
                ) from error
        return self._start_ref


def _with_replica(starting_point: Any, action: Callable[[Any], Any]) -> Any:
    global _replica
    if _replica is None:
        from feedline.train._estimator._replica import Replica

        blueprint, checkpoint = require("ray", "ray").get(starting_point)
        logging.basicConfig()
        logging.getLogger().setLevel(blueprint.log_level)
        _replica = Replica(blueprint)
        if checkpoint:
            _replica.restore(checkpoint)
    return action(_replica)


def _location(path: Any, storage_options: Mapping[str, Any] | None) -> Location:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"A checkpoint is named by a path or URL, not by a {type(path).__name__}.")
    return Location.of(path, storage_options)


def _from_orca(saved: Mapping[str, Any]) -> dict[str, Any]:
    """What Orca and RaySGD saved, or a bare `state_dict`."""
    saved = saved if "models" in saved else {"models": [saved]}
    parts = {name: saved[f"{name}s"][0] for name in ("model", "optimizer", "scheduler") if saved.get(f"{name}s")}
    return parts | {"epochs": saved.get("epoch", 0), "global_step": 0}
