"""The trainer that `backend.create_trainer` returns."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from feedline._storage import Location
from feedline._support.messages import listed, unknown, warn
from feedline._support.progress import stage
from feedline._workers import Executor, RelayConfig, Scaling, TrainingInterrupted, WorkersLostError
from feedline.errors import ConfigError, DataError, TrainingError
from feedline.loader import Dataset
from feedline.models import Model, TorchModel, TrainerSettings
from feedline.runs import WEIGHTS, Checkpoint, RunWriter, SeenRows, StoredRun, model_keys, restore
from feedline.train._callbacks import Callback, Callbacks, TrainingCallback
from feedline.train._choice import ModelChoice
from feedline.train._job import Job, Outcome
from feedline.train._monitor import Monitor
from feedline.train._recipe import Recipe
from feedline.train._settings import left_out_of, storable_config

_CREATORS = [field.name for field in dataclasses.fields(Recipe)]
_Sets = tuple[Dataset, Dataset | None, Dataset | None]


class ModelTrainer:
    """Trains a model on prepared data. It comes from `backend.create_trainer`, whose help lists the `arguments`.

    Args:
        scaling: How many Ray workers train, and on what. With None, the calling process trains.
        storage_options: For fsspec, to reach the run.
        worker_setup: Is called on each worker as it starts.
        callbacks: Are told of each epoch.
        start_from: A run's folder or URL, whose model this one begins as.
        **arguments: One that is left out or None takes its value from the config, or else its default.
    """

    def __init__(
        self,
        scaling: Scaling | None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        worker_setup: Callable[[], None] | None = None,
        callbacks: Sequence[TrainingCallback | Callback] | None = None,
        start_from: str | os.PathLike[str] | Location | None = None,
        **arguments: Any,
    ) -> None:
        known = [*_CREATORS, "model_creator", "callbacks", "start_from", *TrainerSettings.model_fields]
        if strangers := [name for name in arguments if name not in known]:
            raise ConfigError(unknown("trainer argument", strangers[0], known))
        self._choice = ModelChoice.of(arguments.pop("model", None), arguments.pop("model_creator", None))
        self._recipe = Recipe(**{name: arguments.pop(name, None) for name in _CREATORS})
        self._arguments = {name: value for name, value in arguments.items() if value is not None}
        TrainerSettings.parse(self._arguments, "trainer")
        self._start_from = None if start_from is None else StoredRun.read(Location.of(start_from, storage_options))
        self._callbacks = Callbacks(callbacks, storage_options)
        self._scaling, self._storage_options, self._worker_setup = scaling, storage_options, worker_setup
        self._executor: Executor | None = None
        self._finished: tuple[Job, Outcome] | None = None
        self._model: Model | None = None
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
        """Train a model, and return a dict for each epoch, those before a resume included.

        Args:
            training_set: The rows to learn from, such as `data.train`.
            validation_set: The rows that stop training early, and choose the epoch that is kept.
            test_set: The rows on which the kept model is scored, for `test_metrics`.
            save_path: The folder or URL for the run and its checkpoints. By default nothing is written.
            resume: Whether to go on from the last checkpoint in `save_path`, if there is one.
        """
        began = time.perf_counter()
        sets = _checked_sets(training_set, validation_set, test_set)
        settings = TrainerSettings.parse({**training_set.trainer_defaults, **self._arguments}, "trainer")
        with self._run_writer(save_path, resume) as writer:
            return self._train(self._plan(settings, sets, writer), writer, began)

    def _train(self, job: Job, writer: RunWriter | None, began: float) -> list[dict[str, Any]]:
        self.resumed_from_step = job.checkpoint.info["step"] if job.checkpoint else 0
        self._finished = self._model = self.test_metrics = None
        lineage = job.training_set.lineage
        origins = {"data": lineage.record(job.training_set.preprocessor)} if writer and lineage else {}
        if writer:
            origins["seen_rows"] = SeenRows.of(list(filter(None, (job.training_set, job.validation_set)))).to_json()
        uses_torch = "torch" in job.model.requires
        self._executor = executor = Executor(
            self._scaling,
            None if uses_torch else RelayConfig(),
            max_retries=job.settings.max_retries,
            setup=self._worker_setup,
            use_gpu=uses_torch and job.settings.device != "cpu",
        )
        described = storable_config(job.settings.config) | job.settings.recorded()
        with self._callbacks.running(writer.folder if writer else None, described):
            with self:
                outcome, workers = self._supervise(executor, job, writer, began)
            if outcome.test_metrics:
                outcome.history[-1]["test"] = self.test_metrics = outcome.test_metrics
            self._finished, self._model = (job, outcome), outcome.model
            if outcome.weighted and workers > 1 and len(job.model.preprocessor.outputs) > 1:
                message = f"With several outputs, the weighted loss of {listed(outcome.weighted)} is a mean on each "
                warn(f"{message}worker, so the model depends on their number.")
            if writer:
                facts = {"workers": workers, "restarts": executor.restarts, "seconds": time.perf_counter() - began}
                record = self._record(job, outcome) | {"strategy": executor.strategy} | facts | origins
                writer.finish(job.model.preprocessor, {WEIGHTS: outcome.weights}, record)
        for concern in outcome.test_concerns:
            warn(concern)
        return outcome.history

    def get_model(self) -> Any:
        """The model with the best validation score, or without validation the last.

        A network comes as its torch module, on the CPU and in evaluation mode. Other types come as a `feedline.Model`.
        """
        if self._finished is None:
            raise TrainingError("There is no model yet. Call train first.")
        job, outcome = self._finished
        if self._model is None:
            self._model = restore(copy.copy(job.model), outcome.metadata, outcome.weights, "The trained model")
        return self._model.unwrap()

    def shutdown(self) -> None:
        """Release the workers, which `train` also does when it ends. The model stays."""
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _plan(self, settings: TrainerSettings, sets: _Sets, writer: RunWriter | None) -> Job:
        training_set, validation_set, _ = sets
        # What decides the batches and the choice of weights may not change on a resume.
        identity = {
            "training data": training_set.digest,
            "validation data": validation_set.digest if validation_set else None,
            "seed": settings.seed,
        }
        checkpoint = writer.begin(identity, keep_checkpoints=settings.keep_checkpoints) if writer else None
        model = self._choice.create(settings, training_set.preprocessor, self._start_from, checkpoint)
        self._assert_arguments_suit(model)
        model.prepare(training_set)
        if not (validation_set or model.calibrates_itself):
            _assert_needs_no_validation(model)
        for concern in model.concerns():
            warn(concern)
        sizes: dict[str, Any] = {"rows": len(training_set), "validated": bool(validation_set)}
        settings = settings.settled(**sizes, preferred=model.preferred_settings(**sizes))
        if writer and checkpoint:
            writer.assert_resumable(checkpoint, {"batch_size": settings.batch_size})
            settings = _keeping_metric(settings, checkpoint)
        info = identity | settings.model_dump(include={"batch_size", "validation_metric"}) | {"model": model.describe()}
        info |= {"types": training_set.lineage.types()} if training_set.lineage else {}
        # Without a folder, checkpoints are still worth keeping in memory if workers can be restarted from them.
        saving = writer or (self._scaling is not None and settings.max_retries != 0)
        start = self._start_from.files[WEIGHTS] if self._start_from else None
        return Job(
            model, self._recipe, settings, *sets, info if saving else None, self._callbacks.hooks, start, checkpoint
        )

    def _assert_arguments_suit(self, model: Model) -> None:
        given = [name for name, creator in vars(self._recipe).items() if creator is not None]
        given += ["a Callback, which runs inside torch's loop"] if self._callbacks.hooks.any_given else []
        if given and not isinstance(model, TorchModel):
            raise ConfigError(f"The model type {model.type!r} is not one torch module, so it cannot use {given[0]}.")

    def _run_writer(self, save_path: Any, resume: bool) -> contextlib.AbstractContextManager[RunWriter | None]:
        if save_path is None:
            if resume:
                raise ConfigError("resume=True needs the save_path of the run to resume.")
            return contextlib.nullcontext()
        if isinstance(save_path, RunWriter):  # The command line holds the folder from before it reads the data.
            return save_path
        return RunWriter(Location.of(save_path, self._storage_options), resuming=resume)

    def _supervise(self, executor: Executor, job: Job, writer: RunWriter | None, began: float) -> tuple[Outcome, int]:
        with stage("Starting workers") if self._scaling else contextlib.nullcontext():
            executor.start()
        keep, outcome = writer.save_checkpoint if writer else None, None
        with Monitor(
            executor.group, self._callbacks, checkpoint=job.checkpoint, keep=keep, defer_signals=bool(writer)
        ) as monitor:

            def attempt() -> Job:
                return dataclasses.replace(job, checkpoint=monitor.checkpoint, seconds_used=time.perf_counter() - began)

            try:
                outcome = executor.run(attempt, monitor)[0]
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
            **model_keys(job.model, outcome.metadata),
            "settings": job.settings.recorded(),
            "config": storable_config(job.settings.config),
            "config_left_out": left_out_of(job.settings.config),
            "digest": job.training_set.digest,
            "rows": {name: len(dataset or ()) for name, dataset in sets.items()},
            "resumed_from_step": self.resumed_from_step,
            "best_epoch": outcome.best_epoch,
            "history": outcome.history,
            "test": outcome.test_metrics,
            "test_details": outcome.test_details,
        }


def _assert_needs_no_validation(model: Model) -> None:
    for output in model.preprocessor.outputs:
        if output.output_options.threshold == "best_f1":
            raise ConfigError(
                f"`threshold: best_f1` of {output.name!r} is chosen on validation rows. Give some, or give a number."
            )


def _checked_sets(training_set: Any, validation_set: Any, test_set: Any) -> _Sets:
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
    return training_set, validation_set or None, test_set or None


def _keeping_metric(settings: TrainerSettings, checkpoint: Checkpoint) -> TrainerSettings:
    """The best epoch so far was chosen by one metric, and the models of the other epochs are gone."""
    metric = checkpoint.info.get("validation_metric")
    if (metric or "loss") == (settings.validation_metric or "loss"):
        return settings
    message = f"The resumed run goes on with the validation metric that it began with: {metric or 'loss'}."
    warn(message)
    return settings.model_copy(update={"validation_metric": metric})
