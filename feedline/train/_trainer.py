"""The trainer that `backend.create_trainer` returns."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from feedline import models
from feedline._storage import Location
from feedline._support.extras import installed, missing_extra
from feedline._support.messages import listed, unknown
from feedline._support.progress import stage
from feedline._workers import Executor, Scaling, TrainingInterrupted, WorkersLostError
from feedline.errors import ConfigError, DataError, FeedlineWarning, TrainingError
from feedline.loader import Dataset
from feedline.runs import WEIGHTS, Checkpoint, RunWriter
from feedline.train._callbacks import Callback, Callbacks, TrainingCallback
from feedline.train._job import Job, Outcome
from feedline.train._monitor import Monitor
from feedline.train._recipe import Recipe
from feedline.train._run import giving_probabilities, rebuild_model
from feedline.train._settings import TrainerSettings, left_out_of, storable_config

_CREATORS = [field.name for field in dataclasses.fields(Recipe)]


class ModelTrainer:
    """Trains a torch model on prepared data: in the calling process, or with `scaling` on Ray workers.

    An argument that is left out or None takes its value from the config's `trainer` section, or else its default.
    """

    def __init__(
        self,
        scaling: Scaling | None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        worker_setup: Callable[[], None] | None = None,
        callbacks: Sequence[TrainingCallback | Callback] | None = None,
        **arguments: Any,
    ) -> None:
        known = [*_CREATORS, "callbacks", *TrainerSettings.model_fields]
        if strangers := [name for name in arguments if name not in known]:
            raise ConfigError(unknown("trainer argument", strangers[0], known))
        for module in ("torch", "safetensors"):
            if not installed(module):
                raise missing_extra(module, "torch")
        self._recipe = Recipe(**{name: arguments.pop(name, None) for name in _CREATORS})
        self._arguments = {name: value for name, value in arguments.items() if value is not None}
        TrainerSettings.parse(self._arguments, "trainer")
        self._callbacks = Callbacks(callbacks, storage_options)
        self._scaling, self._storage_options, self._worker_setup = scaling, storage_options, worker_setup
        self._executor: Executor | None = None
        self._finished: tuple[Job, Outcome] | None = None
        self._model: Any = None
        self.resumed_from_step = 0
        """The step of the checkpoint from which the last `train` began."""
        self.test_metrics: dict[str, Any] | None = None
        """Of the kept weights on `test_set`, as `{output: {metric: value}}`."""

    def train(
        self,
        training_set: Dataset,
        validation_set: Dataset | None = None,
        test_set: Dataset | None = None,
        save_path: str | os.PathLike[str] | Location | RunWriter | None = None,
        resume: bool = False,
    ) -> list[dict[str, Any]]:
        """Train a new model, or with `resume` the one that was last checkpointed in `save_path`.

        Returns a dict for each epoch, those before a resume included.
        """
        began = time.perf_counter()
        job = self._plan(training_set, validation_set, test_set, saving=save_path is not None)
        with self._run_writer(save_path, resume) as writer:
            checkpoint = (
                writer.begin(job.identity(), keep_checkpoints=job.settings.keep_checkpoints) if writer else None
            )
            return self._train(job, writer, checkpoint, began)

    def _train(
        self, job: Job, writer: RunWriter | None, checkpoint: Checkpoint | None, began: float
    ) -> list[dict[str, Any]]:
        training_set = job.training_set
        self.resumed_from_step = checkpoint.info["step"] if checkpoint else 0
        self._finished = self._model = self.test_metrics = None
        self._executor = executor = Executor(
            self._scaling, max_retries=job.settings.max_retries, setup=self._worker_setup
        )
        described = storable_config(job.settings.config) | job.settings.recorded()
        with self._callbacks.running(writer.folder if writer else None, described):
            with self:
                outcome, workers = self._supervise(executor, job, writer, checkpoint)
            if outcome.test_metrics:
                outcome.history[-1]["test"] = self.test_metrics = outcome.test_metrics
            self._finished, self._model = (job, outcome), outcome.model
            if outcome.weighted and workers > 1 and len(training_set.preprocessor.outputs) > 1:
                message = f"With several outputs, the weighted loss of {listed(outcome.weighted)} is a mean on each "
                warnings.warn(f"{message}worker, so the model depends on their number.", FeedlineWarning, stacklevel=2)
            if writer:
                facts = {"workers": workers, "restarts": executor.restarts, "seconds": time.perf_counter() - began}
                writer.finish(training_set.preprocessor, {WEIGHTS: outcome.weights}, self._record(job, outcome) | facts)
        return outcome.history

    def get_model(self) -> Any:
        """The model with the best validation loss, or without validation the last: on the CPU, in evaluation mode."""
        if self._finished is None:
            raise TrainingError("There is no model yet. Call train first.")
        job, outcome = self._finished
        if self._model is None:
            settings, preprocessor = job.settings, job.training_set.preprocessor
            self._model = rebuild_model(
                job.recipe, preprocessor, settings.config, settings.seed, outcome.weights, "The trained model"
            )
        return giving_probabilities(self._model, outcome.probabilities)

    def shutdown(self) -> None:
        """Release the workers, which `train` also does when it ends. The model stays."""
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _plan(self, training_set: Any, validation_set: Any, test_set: Any, *, saving: bool) -> Job:
        for name, given in (("training_set", training_set), ("validation_set", validation_set), ("test_set", test_set)):
            if not isinstance(given, Dataset) and (given is not None or name == "training_set"):
                raise ConfigError(
                    f"{name} must be a prepared data set, such as backend.preprocess(...).train, "
                    f"not a {type(given).__name__}."
                )
            if given is not None and given.preprocessor.digest != training_set.preprocessor.digest:
                raise ConfigError(
                    f"{name} was prepared with other statistics than training_set. Prepare them in one call: "
                    "preprocess(config=..., training_set=..., validation_set=..., test_set=...)."
                )
        if not len(training_set):
            raise DataError("The training set has no rows. Check the split and the sampling.")
        settings = TrainerSettings.parse({**training_set.trainer_defaults, **self._arguments}, "trainer")
        settings = settings.settled(rows=len(training_set), validated=bool(validation_set))
        # Without a folder, checkpoints are still worth keeping in memory if workers can be restarted from them.
        checkpointing = saving or (self._scaling is not None and settings.max_retries != 0)
        sets = training_set, validation_set or None, test_set or None
        return Job(self._recipe, settings, *sets, checkpointing, hooks=self._callbacks.hooks)

    def _run_writer(self, save_path: Any, resume: bool) -> contextlib.AbstractContextManager[RunWriter | None]:
        if save_path is None:
            if resume:
                raise ConfigError("resume=True needs the save_path of the run to resume.")
            return contextlib.nullcontext()
        if isinstance(save_path, RunWriter):  # The command line holds the folder from before it reads the data.
            return save_path
        return RunWriter(Location.of(save_path, self._storage_options), resuming=resume)

    def _supervise(
        self, executor: Executor, job: Job, writer: RunWriter | None, checkpoint: Checkpoint | None
    ) -> tuple[Outcome, int]:
        with stage("Starting workers") if self._scaling else contextlib.nullcontext():
            executor.start()
        keep, outcome = writer.save_checkpoint if writer else None, None
        with Monitor(
            executor.group, self._callbacks, checkpoint=checkpoint, keep=keep, defer_signals=bool(writer)
        ) as monitor:
            try:
                outcome = executor.run(lambda: partial(_fit, job, monitor.checkpoint), monitor)[0]
            except WorkersLostError:
                if not monitor.signals.received:  # A signal to the whole process group also ends the workers.
                    raise
        if outcome:
            return outcome, len(executor.group)
        number = monitor.signals.received or signal.SIGINT
        step = monitor.checkpoint.info["step"] if monitor.checkpoint else 0
        raise TrainingInterrupted(
            f"Training was interrupted by {signal.Signals(number).name}. It is saved up to step {step} in "
            f"{writer.folder if writer else 'memory'}: to go on, run it again with resume=True (or --resume).",
            number,
        )

    def _record(self, job: Job, outcome: Outcome) -> dict[str, Any]:
        sets = {"train": job.training_set, "validation": job.validation_set, "test": job.test_set}
        return {
            "network": models.DefaultNetwork.version if job.recipe.default_network else None,
            "settings": job.settings.recorded(),
            "config": storable_config(job.settings.config),
            "config_left_out": left_out_of(job.settings.config),
            "probabilities": outcome.probabilities,
            "strategy": self._scaling.chosen_strategy() if self._scaling else None,
            "digest": job.training_set.digest,
            "rows": {name: len(dataset or ()) for name, dataset in sets.items()},
            "resumed_from_step": self.resumed_from_step,
            "best_epoch": outcome.best_epoch,
            "history": outcome.history,
            "test": outcome.test_metrics,
            "test_details": outcome.test_details,
        }


def _fit(job: Job, checkpoint: Checkpoint | None) -> Outcome | None:
    """On every worker. Rank 0 returns the outcome, or None if it was interrupted."""
    from feedline.train._fit import fit

    return fit(dataclasses.replace(job, checkpoint=checkpoint))
