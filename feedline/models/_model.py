"""The contract of a model type, and what it is given to train with.

The trainer, the predictor, the run and the report know nothing else of a model.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash
from feedline._support.options import Options
from feedline.errors import ConfigError, TrainingError
from feedline.loader import Dataset
from feedline.metrics import Decoder, Detail, Scores, including
from feedline.models._settings import TrainerSettings
from feedline.models._standings import Criterion, Standings
from feedline.models._worker import StopTraining, Worker
from feedline.preprocessing import ROW, Preprocessor

Batch = Mapping[str, np.ndarray]

_EVALUATION_ROWS = 4096
_CALIBRATION_ROWS = 1 << 20


class ModelOptions(Options):
    """The base of a model type's options: a frozen pydantic model that refuses unknown keys."""


class Model(ABC):
    """A kind of model. Write `fit`, `score`, `save` and `load`, and name the class with `feedline.register_model`.

    Feedline makes the instances. An unfitted one is pickled for the training workers, and a fitted one for the workers
    that predict; a run stores only what `save` gives.

    Args:
        type: The name under which the class is registered.
        options: An instance of the class's `Options`.
        preprocessor: The fitted features: `inputs` to score, and `outputs` to predict.
    """

    Options: ClassVar[type[ModelOptions]] = ModelOptions
    """What may stand beside `type` in a config's `model` section."""
    version: ClassVar[int] = 1
    """Raised, in a new class, whenever saved state would no longer fit or would mean something else."""
    earlier_versions: ClassVar[tuple[type[Model], ...]] = ()
    """The classes that still open and resume what they saved."""
    requires: ClassVar[Mapping[str, str]] = {}
    """The modules that `fit` needs, each with the extra that installs it. Without torch, workers take no GPU."""
    supports_start_from: ClassVar[bool] = False
    """Whether `fit` goes on from `Training.start_from`."""
    calibrates_itself: ClassVar[bool] = False
    """Whether `fit` calls `calibrate`, as a type must that learns from the validation rows."""
    preferred_split: ClassVar[tuple[float, float, float] | None] = None
    """The shares of train, validation and test that `feedline train` takes if the user chooses no split."""
    explained_rows: ClassVar[int | None] = None
    """For a type that is slow to score: how many rows the report's importances sample, each once for every input."""

    def __init__(self, type: str, options: Any, preprocessor: Preprocessor) -> None:
        self.type = type
        self.options = options
        self.preprocessor = preprocessor
        self.metadata: dict[str, Any] = {}
        """Small JSON facts that `fit` may note. They stand in `run.json`, and are back before `load` is called."""

    def prepare(self, training_set: Dataset) -> None:  # noqa: B027 (few types need it)
        """Take from the data what only the driver can reach, before this model goes to the workers.

        Args:
            training_set: With its `lineage`.
        """

    @abstractmethod
    def fit(self, training: Training) -> None:
        """Learn from `training.training_set`. Every worker calls this at once, and all must end with the same model."""

    @abstractmethod
    def score(self, batch: Batch) -> Mapping[str, np.ndarray]:
        """Each output's raw values for a batch of input tensors: logits for classes, and normalised values for numbers.

        Several threads may call this at once. A row's values must not depend on the other rows.
        """

    @abstractmethod
    def save(self) -> Any:
        """All that was learned: arrays, tensors, bytes and plain values, in any nesting of lists and dicts."""

    @abstractmethod
    def load(self, state: Any) -> None:
        """Become the model whose `save` gave `state`. It may come from a stranger, so never run it as code."""

    def export(self) -> Model:
        """A model that scores as this one does, and needs no torch to load: itself, or one of another type."""
        if "torch" in self.requires:
            raise ConfigError(f"The model type {self.type!r} cannot be exported.")
        return self

    def concerns(self) -> list[str]:
        """What the user is warned of before training, such as inputs that this type does without."""
        return []

    def preferred_settings(self, *, rows: int, validated: bool) -> Mapping[str, int | None]:
        """This type's own defaults for `batch_size` (None if it has no batches), `epochs` and `early_stop`.

        Args:
            rows: How many training rows there are.
            validated: Whether there are validation rows.
        """
        return {}

    def decoder(self) -> Decoder:
        """What reads the result of `score` as predictions and losses."""
        return Decoder(self.preprocessor.outputs, calibration=self.metadata.get("calibration"))

    def calibrate(self, outputs: Mapping[str, np.ndarray], batch: Batch) -> None:
        """Settle `threshold: best_f1` and the widths of intervals. Training does so on the validation rows.

        Args:
            outputs: What `score` gives for rows that the model has not learned from.
            batch: The same rows' output tensors, and their weights if they have any.
        """
        self.metadata = self.metadata | {"calibration": self.decoder().calibrate(outputs, batch)}

    def evaluate(self, batches: Iterable[Batch], metrics: Any = None, *, detail: Detail = False) -> Scores:
        """The mergeable scores of some rows.

        Args:
            batches: They hold the outputs' tensors too.
            metrics: The user's own, if any.
            detail: As for `Scores`.
        """
        scores = Scores(self.decoder(), metrics, detail=detail)
        for batch in batches:
            scores.add(self.score(self.inputs_of(batch)), batch)
        return scores

    def inputs_of(self, batch: Batch) -> dict[str, np.ndarray]:
        """The tensors of `batch` that `score` may see."""
        return {feature.name: batch[feature.name] for feature in self.preprocessor.inputs}

    def unwrap(self) -> Any:
        """What users get from `trainer.get_model()` and `predictor.model`."""
        return self

    def describe(self) -> dict[str, Any]:
        """The `type`, `version` and `options`, as JSON data."""
        return {"type": self.type, "version": self.version, "options": self.options.model_dump(mode="json")}

    def __repr__(self) -> str:
        return f"<Model {self.type}, version {self.version}: {self.options!r}>"


@dataclass
class Training:
    """What `Model.fit` is given. Every worker must call the methods together, but for `scan`.

    Attributes:
        training_set: All the training rows. `scan`, or its own `batches`, gives this worker's share.
        validation_set: The validation rows, if there are any. A model never sees the test rows.
        settings: The trainer's arguments, with `batch_size`, `epochs` and `early_stop` filled in.
        worker: Has `rank`, `world_size`, `gather` and `show_progress`.
        checkpoint: What `save_checkpoint` was last given, if this is a resume.
        start_from: What an earlier run's model saved, if this one is to go on from it.
        standings: The epochs so far, those before a resume included.
        began: When `settings.time_limit` began to count, by `time.monotonic`.
    """

    training_set: Dataset
    validation_set: Dataset | None
    settings: TrainerSettings
    worker: Worker
    checkpoint: dict[str, Any] | None = None
    start_from: Any = None
    standings: Standings = field(default_factory=Standings)
    began: float = field(default_factory=time.monotonic)
    _epoch_began: float = field(default_factory=time.monotonic, init=False)

    def __post_init__(self) -> None:
        metrics = including(self.settings.metrics, self.settings.validation_metric)
        self.settings = self.settings.model_copy(update={"metrics": metrics})

    @property
    def epochs_done(self) -> int:
        """How often `end_epoch` has been called."""
        return len(self.standings.history)

    @property
    def stalled(self) -> bool:
        """Whether `early_stop` epochs have passed without a better validation score."""
        return 0 < (self.settings.early_stop or 0) <= self.epochs_done - self.standings.best_epoch

    @property
    def seconds_left(self) -> float:
        """Of the time limit, by this worker's clock. To stop together, ask `out_of_time`."""
        return (self.settings.time_limit or math.inf) - (time.monotonic() - self.began)

    def out_of_time(self) -> bool:
        """Whether the time limit has passed on any worker."""
        return self.settings.time_limit is not None and any(self.worker.gather(self.seconds_left <= 0))

    def scan(self, dataset: Dataset, rows: int | None = None) -> Generator[dict[str, np.ndarray], None, None]:
        """This worker's share of `dataset`, in source order and in batches of `rows`. It may be empty."""
        # Without gradients to keep, a batch four times the size of a training share fits in the same memory.
        share = math.ceil((self.settings.batch_size or _EVALUATION_ROWS) / self.worker.world_size)
        rows = rows or max(share, min(4 * share, _EVALUATION_ROWS))
        with contextlib.closing(dataset.scan(rows, self.worker.rank, self.worker.world_size)) as batches:
            for batch in batches:
                self.worker.keep_alive()
                yield batch

    def evaluate(self, model: Model, dataset: Dataset, *, detail: bool = False) -> Scores:
        """The scores of `model` on all of `dataset`, to which each worker adds its share. `detail` is for a report."""
        own = model.evaluate(self.scan(dataset), self.settings.metrics, detail=detail)
        return Scores.merge(self.worker.gather(own))

    def calibrate(self, model: Model) -> None:
        """Calibrate `model` on the validation rows, or on a million of them that their ids choose."""
        names, dataset = model.decoder().to_calibrate, self.validation_set
        if not names or not dataset:
            return
        labels = [*names, *(each.name for each in model.preprocessor.weights)]
        one_in = np.uint64(math.ceil(len(dataset) / _CALIBRATION_ROWS))
        own = []
        for batch in self.scan(dataset):
            if len(rows := np.flatnonzero(keyed_hash(batch[ROW], derive_key("calibration")) % one_in == 0)):
                outputs = model.score({name: each[rows] for name, each in model.inputs_of(batch).items()})
                own.append(({name: outputs[name] for name in names}, {name: batch[name][rows] for name in labels}))
        outputs, targets = (
            {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
            for pieces in zip(*itertools.chain(*self.worker.gather(own)), strict=True)
        )
        model.calibrate(outputs, targets)

    def end_epoch(
        self, model: Model, *, step: int, train_loss: float, validation: Scores | None = None, **facts: Any
    ) -> dict[str, Any]:
        """Score the validation rows, add an epoch to the history, tell the callbacks, and return its record.

        The model of the best epoch is kept, and is loaded again when `fit` returns.

        Args:
            model: As it is now.
            step: How many steps have been done in all.
            train_loss: The mean over the epoch's rows.
            validation: All workers' merged scores, if the model has them already.
            **facts: More JSON values for the record, such as `learning_rate`.
        """
        record = self.record_epoch(model, validation, step=step, train_loss=train_loss, **facts)
        self.worker.announce(record)
        return record

    def end_only_epoch(self, *, step: int, train_loss: float, validation: Scores, rows: int) -> None:
        """`end_epoch`, for a type that learns in one go and from the validation rows too.

        Args:
            step: How many steps it took.
            train_loss: The mean over the rows.
            validation: The scores of rows that were held out of the parts that scored them.
            rows: How many it learned from.
        """
        results = validation.result()
        record: dict[str, Any] = {"epoch": 1, "step": step, "rows": rows, "train_loss": train_loss}
        record |= {"validation_loss": Criterion()(results), "validation": results}
        record |= {"seconds": time.monotonic() - self._epoch_began, "data_seconds": 0.0}
        self.standings = Standings([record], best_epoch=1)
        self.worker.announce(record)

    def record_epoch(self, model: Model, validation: Scores | None, **facts: Any) -> dict[str, Any]:
        """`end_epoch` with the same `model`, `validation` and `facts`, for a loop that tells the callbacks itself."""
        standings, epoch = self.standings, self.epochs_done + 1
        record = {"epoch": epoch, "step": facts["step"], "rows": len(self.training_set), **facts}
        if self.validation_set:
            results = (validation or self.evaluate(model, self.validation_set)).result()
            if not math.isfinite(loss := Criterion()(results)):
                raise TrainingError(f"The validation loss is {loss} after step {facts['step']}. Check the model.")
            record |= {"validation_loss": loss, "validation": results}
            if (score := self._criterion(model)(results)) < standings.best_loss:
                standings.best_epoch, standings.best_loss = epoch, score
                standings.best_weights = copy.deepcopy(model.save())
        else:
            standings.best_epoch = epoch
        record.setdefault("seconds", time.monotonic() - self._epoch_began)
        record.setdefault("data_seconds", 0.0)
        self._epoch_began = time.monotonic()
        standings.history.append(record)
        return record

    def save_checkpoint(self, step: int, state: Mapping[str, Any]) -> None:
        """Keep rank 0's `state`, which a resume finds in `checkpoint`. If the user has interrupted, `fit` ends here.

        Args:
            step: How many steps have been done in all.
            state: Values of the kinds that `Model.save` may give, by name. The history is saved beside them.
        """
        self.worker.store(step, lambda: {**state, "standing": vars(self.standings)})
        if self.worker.interrupted():
            raise StopTraining

    def run(self, model: Model) -> None:
        """Fit `model`, and leave it as it was after its best epoch."""
        self._criterion(model)  # Refuses a bad metric now, not an epoch later.
        model.fit(self)
        if not self.epochs_done:  # A type that learns in one go still has a history.
            self.end_epoch(model, step=1, train_loss=Criterion()(self.evaluate(model, self.training_set).result()))
        if self.standings.best_weights is not None:
            model.load(self.standings.best_weights)

    def fit_member(
        self,
        member: Model,
        training_set: Dataset,
        validation_set: Dataset | None,
        *,
        alone: bool = False,
        on_step: Callable[[], None] | None = None,
        **settings: Any,
    ) -> Standings:
        """Fit a model that is a part of another, and return its epochs. It saves no checkpoint and tells no callback.

        Args:
            member: An unfitted model, from `create_model`.
            training_set: The rows that it learns from.
            validation_set: The rows that stop it early, if any.
            alone: Whether this worker fits it by itself, so that the others can fit other members meanwhile.
            on_step: Is called at each of its steps, and may raise to abandon it.
            **settings: Trainer arguments, such as `seed` and `time_limit`. The rest are the member's own defaults,
                with this run's `seed`, `metrics` and `validation_metric`.
        """
        inherited = {name: getattr(self.settings, name) for name in ("seed", "metrics", "validation_metric")}
        sizes: dict[str, Any] = {"rows": len(training_set), "validated": bool(validation_set)}
        own = TrainerSettings.parse(inherited | settings, "trainer")
        own = own.settled(**sizes, preferred=member.preferred_settings(**sizes))
        with self.worker.for_member(alone=alone, on_step=on_step) as worker:
            training = Training(training_set, validation_set or None, own, worker)
            training.run(member)
        return replace(training.standings, best_weights=None)

    def _criterion(self, model: Model) -> Criterion:
        return Criterion.of(self.settings.validation_metric, model.decoder(), self.settings.metrics)


@contextlib.contextmanager
def translate_load_errors(origin: object) -> Iterator[None]:
    """Explain a model's or an optimizer's refusal of the state that was saved in `origin`."""
    try:
        yield
    except ConfigError:
        raise
    except (RuntimeError, ValueError, KeyError) as error:
        raise ConfigError(f"{origin} was saved from another model or optimizer than this one: {error}") from error
