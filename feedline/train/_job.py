"""What passes between `ModelTrainer` and its workers. None of it needs torch."""

from __future__ import annotations

import contextlib
import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from feedline._workers import current, host, join_collectives, silenced
from feedline.loader import Dataset
from feedline.models import Model, Standings, StopTraining, TorchModel, TrainerSettings, Training
from feedline.runs import Checkpoint, decode_state, encode_state
from feedline.train._callbacks import Hooks
from feedline.train._messages import EpochEnded, Progress
from feedline.train._recipe import Recipe

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome:
    history: list[dict[str, Any]]
    best_epoch: int
    """The one whose model was kept."""
    weights: bytes
    metadata: dict[str, Any]
    test_metrics: dict[str, Any] | None
    test_details: dict[str, Any] | None
    test_concerns: list[str]
    weighted: list[str]
    """The outputs whose loss weighs their classes."""
    model: Model | None
    """Only from the CPU of the calling process."""


@dataclass(frozen=True)
class Job:
    """Call it on every worker. Rank 0 returns the outcome, or None if it was interrupted."""

    model: Model
    """Unfitted."""
    recipe: Recipe
    settings: TrainerSettings
    training_set: Dataset
    validation_set: Dataset | None
    test_set: Dataset | None
    checkpoint_info: dict[str, Any] | None
    """What each checkpoint says of itself. None if nobody would keep one."""
    hooks: Hooks
    start_from: bytes | None = None
    checkpoint: Checkpoint | None = None
    seconds_used: float = 0.0
    """Of the time limit, before this attempt."""

    def __call__(self) -> Outcome | None:
        context, model = current(), copy.copy(self.model)
        model.metadata = {}
        state = self.checkpoint.state() if self.checkpoint else None
        training = Training(
            self.training_set,
            self.validation_set,
            self.settings,
            JobWorker(self),
            checkpoint=state,
            start_from=decode_state(self.start_from, "The run to start from") if self.start_from else None,
            standings=Standings(**state["standing"]) if state else Standings(),
            began=time.monotonic() - self.seconds_used,
        )
        try:
            training.run(model)
        except StopTraining:
            return None
        if not model.calibrates_itself:
            training.calibrate(model)
        scores = training.evaluate(model, self.test_set, detail=True) if self.test_set else None
        if context.rank:
            return None
        return Outcome(
            history=training.standings.history,
            best_epoch=training.standings.best_epoch,
            weights=encode_state(model.save()),
            metadata=model.metadata,
            test_metrics=scores.result() if scores else None,
            test_details=scores.details() if scores else None,
            test_concerns=scores.concerns() if scores else [],
            weighted=model.objective().weighted_losses if isinstance(model, TorchModel) else [],
            model=None if context.on_ray or context.gpu is not None else model,
        )


class JobWorker:
    """The `Worker` that a model is given."""

    def __init__(self, job: Job) -> None:
        self._job, self._context, self._collectives = job, current(), join_collectives()
        self.rank, self.world_size = self._context.rank, self._context.world_size

    @property
    def address(self) -> str:
        return host().address if self._context.on_ray else "127.0.0.1"

    def gather(self, value: T) -> list[T]:
        return self._collectives.gather(value)

    def interrupted(self) -> bool:
        return any(self.gather(self._context.interrupted))

    def keep_alive(self) -> None:
        if self._context.beats:  # A model that shows no progress may be busy for any time.
            self._context.beat()

    def show_progress(self, name: str, done: int, total: int | None, unit: str) -> None:
        self._context.beat()
        if not self.rank:
            self._context.send(Progress(name, done, total, unit))

    def announce(self, record: dict[str, Any]) -> None:
        if not self.rank:
            self._context.send(EpochEnded(copy.deepcopy(record)), wait=True)

    def store(self, step: int, state: Callable[[], dict[str, Any]]) -> None:
        if self._job.checkpoint_info is not None and not self.rank:
            self._context.send(Checkpoint.of(state(), {"step": step, **self._job.checkpoint_info}), wait=True)

    def fit_module(self, model: TorchModel, training: Training) -> None:
        from feedline.train._fit import fit_module

        fit_module(model, training, self._job.recipe, self._job.hooks, saving=self._job.checkpoint_info is not None)

    @contextlib.contextmanager
    def for_member(self, *, alone: bool, on_step: Callable[[], None] | None = None) -> Iterator[JobWorker]:
        with silenced(alone=alone, on_beat=on_step):
            yield JobWorker(self._member_job())

    def __reduce__(self) -> tuple[Any, ...]:
        return JobWorker, (self._member_job(),)

    def _member_job(self) -> Job:
        return replace(self._job, recipe=Recipe(), hooks=Hooks(), checkpoint_info=None, checkpoint=None)
