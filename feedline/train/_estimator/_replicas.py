"""Workers that each keep a copy of the model between calls, and the driver's copy from which they are restarted."""

from __future__ import annotations

import logging
import os
import pickle
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from feedline._storage import Location
from feedline._support.extras import require
from feedline._workers import Executor, Listener
from feedline.errors import CacheError, ConfigError, SourceNotFoundError, TrainingError
from feedline.models import translate_load_errors
from feedline.runs import Checkpoint, decode_state, encode_state
from feedline.train._estimator._blueprint import Blueprint
from feedline.train._estimator._jobs import EpochDone, SaveFile

if TYPE_CHECKING:
    from feedline.train._estimator._runner import EstimatorRunner

T = TypeVar("T")

_PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")
"""Of torch.save's two formats."""

RUNNING: weakref.WeakSet[Replicas] = weakref.WeakSet()

_runner: EstimatorRunner | None = None
"""On a worker, once it has been built."""


class Replicas:
    """After a failure, the next call finds the model as it was when the last whole epoch ended."""

    def __init__(self, executor: Executor, blueprint: Blueprint) -> None:
        self.executor, self.blueprint = executor, blueprint
        self._checkpoint: Checkpoint | None = None
        self._parcel: Any = None
        executor.start()
        RUNNING.add(self)
        # One that is dropped without `shutdown` must not hold its place on the cluster.
        weakref.finalize(self, executor.group.shutdown).atexit = False
        try:
            self._keep(self.run(_snapshot)[0])
        except BaseException:
            self.shutdown()
            raise
        self.size = len(executor.group)

    @property
    def checkpoint(self) -> Checkpoint:
        assert self._checkpoint
        return self._checkpoint

    def run(self, action: Callable[[EstimatorRunner], T], listener: Listener | None = None) -> list[T]:
        """Call `action` with each worker's runner."""
        self.check_running()

        def hear(rank: int, message: Any) -> None:
            if isinstance(message, EpochDone | Checkpoint):
                self._keep(message.checkpoint if isinstance(message, EpochDone) else message)
            elif isinstance(message, SaveFile):
                Location.of(message.path).write_bytes(message.data)
            if listener:
                listener(rank, message)

        return self.executor.run(lambda: partial(_with_runner, self._packed(), action), hear)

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

    def save(self, file: Location) -> None:
        file.write_bytes(encode_state(self.checkpoint.state(allow_pickle=True)))

    def load(self, file: Location, *, allow_pickle: bool) -> None:
        origin = f"The checkpoint {file}"
        try:
            data = file.read_bytes()
        except FileNotFoundError:
            raise SourceNotFoundError(f"There is no checkpoint at {file}.") from None
        if data.startswith(_PICKLE_STARTS):
            state = _read_pickled(file, allow_pickle)
        else:
            state = decode_state(data, origin, allow_pickle=allow_pickle)
        if not (isinstance(state, Mapping) and {"model", "epochs", "global_step"} <= state.keys()):
            raise CacheError(f"{origin} was not saved by an estimator or a TorchTrainer.")
        self.restore(state, origin)

    def restore(self, state: Mapping[str, Any], origin: str) -> None:
        checkpoint = Checkpoint(encode_state(state, allow_pickle=True), {}, origin)
        self.change(partial(_restore, checkpoint))

    def change(self, action: Callable[[EstimatorRunner], None]) -> None:
        """Run something that changes the runners' state, and keep the result."""
        self._keep(self.run(partial(_snapshot, after=action))[0])

    def shutdown(self) -> None:
        RUNNING.discard(self)
        self._parcel = None
        self.executor.shutdown()

    def _keep(self, checkpoint: Checkpoint | None) -> None:
        self._checkpoint, self._parcel = checkpoint, None

    def _packed(self) -> Any:
        """By reference, since only a new worker opens it."""
        if self._parcel is None:
            try:
                self._parcel = require("ray", "ray").put((self.blueprint, self._checkpoint))
            except (TypeError, pickle.PicklingError) as error:
                raise ConfigError(
                    f"The creators and config cannot be sent to the workers: {error.__cause__ or error}. "
                    "Create open files, locks and connections inside the function that uses them."
                ) from error
        return self._parcel


def checked_path(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> Location:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"A checkpoint is named by a path or URL, not by a {type(path).__name__}.")
    return Location.of(path, storage_options)


def _with_runner(parcel: Any, action: Callable[[EstimatorRunner], T]) -> T:
    global _runner
    if _runner is None:
        from feedline.train._estimator._runner import EstimatorRunner

        blueprint, checkpoint = require("ray", "ray").get(parcel)
        logging.basicConfig()
        logging.getLogger().setLevel(blueprint.log_level)
        _runner = EstimatorRunner(blueprint)
        if checkpoint:
            _runner.restore(checkpoint)
    return action(_runner)


def _snapshot(runner: EstimatorRunner, after: Callable[[EstimatorRunner], None] | None = None) -> Checkpoint | None:
    if after:
        after(runner)
    return runner.snapshot()


def _restore(checkpoint: Checkpoint, runner: EstimatorRunner) -> None:
    runner.restore(checkpoint)


def _read_pickled(file: Location, allow_pickle: bool) -> dict[str, Any]:
    """What Orca and RaySGD saved, or a bare `state_dict`."""
    if not allow_pickle:
        raise ConfigError(f"{file} is a pickle, and loading one runs code. If you trust it, pass allow_pickle=True.")
    with file.open() as source:
        saved = require("torch", "torch").load(source, map_location="cpu", weights_only=False)
    if "models" not in saved:
        saved = {"models": [saved]}
    parts = {name: saved[f"{name}s"][0] for name in ("model", "optimizer", "scheduler") if saved.get(f"{name}s")}
    return parts | {"epochs": saved.get("epoch", 0), "global_step": 0}
