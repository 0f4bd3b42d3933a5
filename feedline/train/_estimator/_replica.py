"""A worker's side of an estimator or a `TorchTrainer`. The driver calls `Replica`'s methods by name."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from feedline._support import randomness
from feedline._support.hashing import derive_key
from feedline._support.torch import Tensor, torch
from feedline.errors import ConfigError, DataError
from feedline.metrics import MetricSet
from feedline.models import reader_for, translate_load_errors
from feedline.runs import Checkpoint
from feedline.train._callbacks import Hooks
from feedline.train._estimator._batches import fit_target, spread
from feedline.train._estimator._blueprint import Blueprint
from feedline.train._estimator._feeds import Feed
from feedline.train._estimator._runner import EstimatorRunner
from feedline.train._loop import TrainingLoop
from feedline.train._messages import EpochEnded, Progress, Round, Schedule
from feedline.train._runner import EpochTotals

Figures = tuple[dict[str, Any], Round]
"""Over all workers, and by rank."""

_ALWAYS_OWN = ("num_samples", "batch_count", "profile")


class Replica:
    """Every worker's copy is called at once, with the same arguments."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.runner = blueprint, EstimatorRunner(blueprint)

    def fit(
        self, training: Feed, validation: Feed | None, hooks: Hooks, schedule: Schedule, first_epoch: int, profile: bool
    ) -> None:
        runner = self.runner
        runner.num_epochs = schedule.last_epoch and schedule.last_epoch - first_epoch
        # It tells one fit from the last, and is the same after a restart.
        batches = training.open(runner, "train", first_epoch if schedule.last_epoch else schedule.last_step or 0)
        held_out = validation.open(runner, "val") if validation else None
        runner.reset_totals()
        _EstimatorLoop(self, hooks, schedule, batches, held_out, profile).run()
        if hooks.any_given and (checkpoint := self.snapshot()):  # `after_run` may have changed the model.
            runner.send(checkpoint)

    def evaluate(self, data: Feed, hooks: Hooks, steps: int | None = None, profile: bool = False) -> Figures:
        self.runner.hooks = hooks
        self.runner.reset_totals()
        return self.gathered(*self.validate(data.open(self.runner, "val"), steps), profile)

    def predict(self, batches: Iterable[Any], hooks: Hooks, keep: Callable[[Any], None]) -> None:
        """Hand `keep` each batch's predictions: an array, or a list of them for a model with several outputs."""
        runner = self.runner

        def collect() -> None:
            arrays = [_as_predictions(each, runner.rows) for each in spread(runner.output)]
            keep(arrays if isinstance(runner.output, list | tuple) else arrays[0])

        runner.hooks = hooks
        runner.infer("pred", batches, collect, describe=partial(Progress, "Predicting", unit="steps"))

    def validate(self, batches: Iterable[Any], steps: int | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The figures over all workers, and this worker's."""
        runner, counts = self.runner, EpochTotals()
        metrics = MetricSet(reader_for(runner.criterion), self.blueprint.metrics)

        def collect() -> None:
            counts.add(runner.rows, 0)
            if runner.loss is not None:
                metrics.add_loss(float(runner.loss), runner.weight)
            if self.blueprint.metrics:
                output, target = runner.output, runner.target
                target = fit_target(runner.batch[-1], output, runner.criterion) if target is None else target
                metrics.add(output, target, rows=runner.rows)

        def record(metrics: MetricSet, rows: int, batch_count: int) -> dict[str, Any]:
            results = metrics.result()
            return {"val_loss": results.pop("loss")} | results | {"num_samples": rows, "batch_count": batch_count}

        began = time.perf_counter()
        runner.infer("val", batches, collect, steps, partial(Progress, "Evaluating", unit="steps"))
        runner.timers.add("validation", time.perf_counter() - began)
        shares, rows, batch_counts = zip(*runner.collectives.gather((metrics, counts.rows, counts.steps)), strict=True)
        if not sum(rows):
            raise DataError("The data to evaluate on has no rows.")
        return record(MetricSet.merge(shares), sum(rows), max(batch_counts)), record(metrics, counts.rows, counts.steps)

    def gathered(self, overall: dict[str, Any], own: dict[str, Any], profile: bool) -> Figures:
        if self.blueprint.sync_stats:
            own = own | {name: value for name, value in overall.items() if name not in _ALWAYS_OWN}
        by_rank = self.runner.collectives.gather(own | {"profile": self.runner.timers.summary()} if profile else own)
        if profile:
            times = [each["profile"] for each in by_rank]
            names = dict.fromkeys(itertools.chain(*times))
            means = {name: float(np.mean([each[name] for each in times if name in each])) for name in names}
            overall = overall | {"profile": means}
        return overall, by_rank

    def snapshot(self) -> Checkpoint | None:
        """Rank 0's state, for the driver's memory only: so it may hold whatever a scheduler keeps."""
        runner = self.runner
        info = {"epochs": runner.epochs, "step": runner.global_step}
        return None if runner.rank else Checkpoint.of(runner.state_dict(), info, allow_pickle=True)

    def restore(self, checkpoint: Checkpoint) -> Checkpoint | None:
        state = checkpoint.state(allow_pickle=True)
        with translate_load_errors(checkpoint.origin):
            self.runner.load_state_dict(state)
        return self.snapshot()

    def step_scheduler(self, metric: float) -> Checkpoint | None:
        self.runner.step_scheduler(metric)
        return self.snapshot()


class _EstimatorLoop(TrainingLoop):
    def __init__(
        self,
        replica: Replica,
        hooks: Hooks,
        schedule: Schedule,
        training: Iterable[Any],
        validation: Iterable[Any] | None,
        profile: bool,
    ) -> None:
        super().__init__(replica.runner, hooks, schedule)
        self._replica, self._training, self._validation, self._profile = replica, training, validation, profile

    def begin_epoch(self) -> None:
        # Seeded by the epoch, so that one which is redone after a restart draws the same numbers.
        seed = self._replica.blueprint.seed
        randomness.seed_everything(derive_key("epoch", seed, self.runner.rank, self.runner.epochs))
        self._began = time.perf_counter()

    def batches(self) -> Iterable[Any]:
        return self._training

    def progress(self, steps: int, total: int | None) -> Progress:
        note = f"loss {self.runner.totals.loss:.4g}" if self.runner.totals.rows else ""
        return Progress(f"Epoch {self.runner.epochs + 1}", steps, total, "steps", note)

    def validate_and_summarize(self) -> EpochEnded:
        runner, totals = self.runner, self.runner.totals
        runner.timers.add("data", totals.data_seconds, totals.steps)
        records = [
            {"epoch": runner.epochs + 1, "batch_count": totals.steps, "num_samples": rows}
            | {"train_loss": part.loss, "last_train_loss": part.last_loss}
            for rows, part in ((totals.rows, totals), (runner.own_rows, runner.own_totals))
        ]
        if self._validation is not None:
            for record, figures in zip(records, self._replica.validate(self._validation), strict=True):
                record |= {f"val_{name.lower().removeprefix('val_')}": value for name, value in figures.items()}
        return EpochEnded(*self._replica.gathered(records[0], records[1], self._profile))

    def report(self, ended: EpochEnded) -> None:
        seconds = time.perf_counter() - self._began
        super().report(EpochEnded(ended.record, ended.by_rank, seconds, self._replica.snapshot()))


def _as_predictions(output: Any, rows: int) -> np.ndarray:
    if isinstance(output, Tensor):
        output = (output.float() if output.dtype == torch.bfloat16 else output).cpu().numpy()
    if (array := np.asarray(output)).shape[:1] != (rows,):
        found = f"shape {array.shape}" if array.ndim else f"a {type(output).__name__}"
        raise ConfigError(
            f"Predictions must be a tensor with a row for each of the batch's {rows}, or a list of such, not {found}. "
            "Pass a MainCallback whose on_pred_forward sets runner.output to that."
        )
    return array
