"""A worker's side of `ModelTrainer.train`: epochs, validation, early stopping and checkpoints around the loop."""

import contextlib
import copy
import dataclasses
import itertools
import math
import time
from dataclasses import dataclass, field
from typing import Any

from feedline._support import randomness
from feedline._support.ahead import begun
from feedline._support.hashing import derive_key
from feedline._support.torch import nn, torch
from feedline._workers import current
from feedline.errors import TrainingError
from feedline.loader import Dataset
from feedline.loader._torch import tensor_views
from feedline.models import Objective, Scores, translate_load_errors
from feedline.runs import Checkpoint, encode_state
from feedline.train._job import Advanced, EpochEnded, Job, Outcome
from feedline.train._loop import EpochTotals, Runner, is_lazy, to_device, worker_device

_PROGRESS_SECONDS = 0.25
_EVALUATION_ROWS = 4096


@dataclass
class _Standing:
    """The finished epochs, and the best of them."""

    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_loss: float = math.inf
    best_weights: dict[str, Any] | None = None


def fit(job: Job) -> Outcome | None:
    with randomness.seeded(job.settings.seed), contextlib.ExitStack() as reading:
        return _Fit(job, reading).run()


class _Fit:
    def __init__(self, job: Job, reading: contextlib.ExitStack) -> None:
        self._job, self._settings, self._context, self._reading = job, job.settings, current(), reading
        recipe, settings, preprocessor = job.recipe, job.settings, job.training_set.preprocessor
        assert settings.batch_size is not None  # The driver has settled it.
        self._batch_size = settings.batch_size
        state = job.checkpoint.state() if job.checkpoint else None
        self._begin_reading(*((len(state["standing"]["history"]), state["totals"]["steps"]) if state else (0, 0)))
        model = recipe.make_model(preprocessor, settings.config).to(worker_device())
        self._inputs = [feature.name for feature in preprocessor.inputs]
        if is_lazy(model):
            self._give_shapes(model)
        loss = recipe.make_loss(settings.config)
        for each in loss.values() if isinstance(loss, dict) else [loss]:
            if isinstance(each, nn.Module):
                each.to(worker_device())
        optimizer = recipe.make_optimizer(model, settings)
        self._objective = Objective(preprocessor.outputs, loss)
        Scores(self._objective, settings.metrics)  # Refuses a bad metric now, not an epoch later.
        self._runner = Runner(
            model,
            optimizer,
            forward=self._forward,
            hooks=[*job.hooks, self],
            criterion=loss,
            scheduler=recipe.make_scheduler(optimizer, settings),
            step_scheduler_each_batch=settings.scheduler_step_freq == "batch",
            mixed_precision=settings.use_mixed_precision,
            global_batch_size=self._batch_size,
        )
        self._steps_per_epoch = job.training_set.steps(self._batch_size)
        self._last_step = min(self._steps_per_epoch * (settings.epochs or 1), settings.max_steps or 2**62)
        self._standing = _Standing()
        self._reported_at = 0.0
        if self._context.rank:  # The same weights everywhere, but not the same dropout.
            randomness.seed_everything(derive_key("worker", settings.seed, self._context.rank))
        if job.checkpoint:
            self._restore(job.checkpoint.origin, state)
        self._saved_step = self._runner.global_step

    def run(self) -> Outcome | None:
        runner, every = self._runner, self._settings.checkpoint_every
        while not self._finished():
            self._train_epoch()
            if runner.totals.steps < self._steps_per_epoch:
                break
            self._end_epoch()
            if runner.stop or not every or runner.global_step % every == 0:
                self._save()
            if runner.stop and not self._finished():
                return None
        # Before a part of an epoch is judged, so that a longer run can go on from here as if unbroken.
        self._save()
        if not self._finished():
            return None
        if runner.totals.steps:
            self._end_epoch()
        return self._conclude()

    def after_train_iter(self, runner: Runner) -> None:
        if time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            self._tell(Advanced(len(self._standing.history) + 1, runner.totals.rows))
        every = self._settings.checkpoint_every
        if every and runner.global_step % every == 0 and runner.totals.steps < self._steps_per_epoch:
            self._save()

    def _forward(self, runner: Runner) -> None:
        runner.output = runner.model({name: runner.batch[name] for name in self._inputs})
        runner.loss = self._objective.loss(runner.output, runner.batch)
        runner.weight = self._objective.loss_weight(runner.batch)

    def _give_shapes(self, model: nn.Module) -> None:
        """Before the workers' generators part ways, and before an optimizer sees the weights."""
        with contextlib.closing(self._job.training_set.scan(2)) as batches, torch.no_grad():
            first = to_device(next(batches), worker_device())
            model.eval()({name: first[name] for name in self._inputs})

    def _finished(self) -> bool:
        patience, standing = self._settings.early_stop or 0, self._standing
        stale = len(standing.history) - standing.best_epoch
        return self._runner.global_step >= self._last_step or 0 < patience <= stale

    def _begin_reading(self, epoch: int, start_step: int) -> None:
        """Early, so that an epoch's first batch is made while the model is, or while the last epoch is judged."""
        self._reading.close()
        data, context = self._job.training_set, self._context
        steps, order = range(start_step, data.steps(self._batch_size)), (self._settings.seed, epoch)
        batches = data.stream(steps, self._batch_size, order, context.rank, context.world_size, tensor_views)
        self._batches = self._reading.enter_context(begun(batches))

    def _train_epoch(self) -> None:
        runner, epoch = self._runner, len(self._standing.history)
        self._tell(Advanced(epoch + 1, runner.totals.rows))
        runner.train_epoch(itertools.islice(self._batches, self._last_step - runner.global_step), runner.totals)
        if runner.global_step < self._last_step and not runner.stop:
            self._begin_reading(epoch + 1, 0)

    def _end_epoch(self) -> None:
        runner, standing, totals = self._runner, self._standing, self._runner.totals
        began = time.perf_counter()
        record: dict[str, Any] = {
            "epoch": len(standing.history) + 1,
            "step": runner.global_step,
            "rows": totals.rows,
            "train_loss": totals.loss,
            "learning_rate": float(runner.optimizer.param_groups[0]["lr"]),
        }
        runner.check_weights()
        loss = totals.loss
        if self._job.validation_set:
            metrics = self._evaluate(self._job.validation_set).result()
            losses = (output["loss"] for output in metrics.values())
            loss = sum(math.nan if each is None else each for each in losses)
            if not math.isfinite(loss):
                raise TrainingError(f"The validation loss is {loss} after step {runner.global_step}. Check the model.")
            record |= {"validation_loss": loss, "validation": metrics}
            if loss < standing.best_loss:
                standing.best_epoch, standing.best_loss = record["epoch"], loss
                standing.best_weights = copy.deepcopy(runner.model.state_dict())
        else:
            standing.best_epoch = record["epoch"]
        runner.step_scheduler(loss)
        record |= {"seconds": totals.seconds + time.perf_counter() - began, "data_seconds": totals.data_seconds}
        standing.history.append(record)
        runner.totals = EpochTotals()
        self._tell(EpochEnded(copy.deepcopy(record)), wait=True)

    def _evaluate(self, dataset: Dataset) -> Scores:
        scores = Scores(self._objective, self._settings.metrics)

        def score(runner: Runner) -> None:
            scores.add(runner.model({name: runner.batch[name] for name in self._inputs}), runner.batch)

        # Without gradients to keep, a batch four times the size of a training share fits in the same memory.
        share = math.ceil(self._batch_size / self._context.world_size)
        rows = max(share, min(4 * share, _EVALUATION_ROWS))
        batches = dataset.scan(rows, rank=self._context.rank, world_size=self._context.world_size)
        with contextlib.closing(batches):
            self._runner.infer(batches, score)
        return Scores.merge(self._runner.collectives.gather(scores))

    def _conclude(self) -> Outcome | None:
        model, standing = self._runner.model, self._standing
        if standing.best_weights is not None:
            model.load_state_dict(standing.best_weights)
        scores = self._evaluate(self._job.test_set) if self._job.test_set else None
        if self._context.rank:
            return None
        model.zero_grad()
        return Outcome(
            history=standing.history,
            best_epoch=standing.best_epoch,
            weights=encode_state(model.state_dict()),
            test_metrics=scores.result() if scores else None,
            test_details=scores.details() if scores else None,
            probabilities=self._objective.probabilities,
            weighted=self._objective.weighted_losses,
            model=None if self._context.on_ray else model.cpu().eval(),
        )

    def _save(self) -> None:
        runner = self._runner
        if not self._job.checkpointing or runner.global_step == self._saved_step:
            return
        self._saved_step = runner.global_step
        runner.check_weights()
        generators = runner.collectives.gather(randomness.random_state())
        if self._context.rank == 0:
            state = runner.state_dict() | {
                "standing": vars(self._standing),
                "totals": dataclasses.asdict(runner.totals),
                "random": generators,
                "optimizer_type": type(runner.optimizer).__name__,
            }
            self._tell(Checkpoint.of(state, {"step": runner.global_step, **self._job.identity()}), wait=True)

    def _restore(self, origin: str, state: Any) -> None:
        context = self._context
        with translate_load_errors(origin):
            if (saved := state["optimizer_type"]) != type(self._runner.optimizer).__name__:
                raise ValueError(f"its optimizer is {saved}.")
            self._runner.load_state_dict(state)
        self._runner.totals = EpochTotals(**state["totals"])
        self._standing = _Standing(**state["standing"])
        if context.rank < len(state["random"]):
            randomness.set_random_state(state["random"][context.rank])
        else:
            randomness.seed_everything(derive_key("worker", self._settings.seed, context.rank, state["global_step"]))

    def _tell(self, message: object, *, wait: bool = False) -> None:
        if self._context.rank == 0:
            # Callbacks in the calling process may draw random numbers, which a resumed run would not repeat.
            state = randomness.random_state() if wait else None
            self._context.send(message, wait=wait)
            if state:
                randomness.set_random_state(state)
