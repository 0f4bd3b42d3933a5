"""A worker's side of `ModelTrainer.train`: epochs, validation, early stopping and checkpoints around the loop."""

import contextlib
import copy
import dataclasses
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from feedline._support import randomness
from feedline._support.ahead import begun
from feedline._support.hashing import derive_key
from feedline._support.torch import nn, torch
from feedline._workers import current
from feedline.errors import TrainingError
from feedline.loader import Dataset
from feedline.loader.torch import tensor_views
from feedline.models import Objective, Scores, translate_load_errors
from feedline.runs import Checkpoint, encode_state
from feedline.train._callbacks import Hooks
from feedline.train._devices import to_device, worker_device
from feedline.train._job import Job, Outcome
from feedline.train._loop import TrainingLoop
from feedline.train._messages import EpochEnded, Progress, Schedule
from feedline.train._runner import EpochTotals, Runner, is_lazy

_EVALUATION_ROWS = 4096


@dataclass
class _History:
    """The finished epochs, and the best of them."""

    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_loss: float = math.inf
    best_weights: dict[str, Any] | None = None


def fit(job: Job) -> Outcome | None:
    with randomness.seeded(job.settings.seed), contextlib.ExitStack() as reading:
        loop = _PreparedDataLoop(job, reading)
        return loop.conclude() if loop.run() else None


class _PreparedDataRunner(Runner):
    """A batch has a tensor for each feature, and the rows' ids."""

    def __init__(self, model: nn.Module, inputs: list[str], objective: Objective, mixed: bool, **parts: Any) -> None:
        super().__init__(model, **parts)
        self._inputs, self._objective, self._mixed_precision = inputs, objective, mixed

    def compute_loss(self) -> None:
        # bfloat16 has float32's range, so the loss needs no scaling. It stays outside: autocast refuses BCELoss.
        with torch.autocast(self.device.type, torch.bfloat16) if self._mixed_precision else contextlib.nullcontext():
            self.output = self.model({name: self.batch[name] for name in self._inputs})
        if torch.is_grad_enabled() or self.hooks.any_given:  # In validation the scores have their own.
            self.loss = self._objective.loss(self.output, self.batch)
            self.weight = self._objective.loss_weight(self.batch)


class _PreparedDataLoop(TrainingLoop):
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
        runner = _PreparedDataRunner(
            model,
            self._inputs,
            self._objective,
            settings.use_mixed_precision,
            optimizer=optimizer,
            criterion=loss,
            scheduler=recipe.make_scheduler(optimizer, settings),
            scheduler_step_freq=settings.scheduler_step_freq,
            config=settings.config,
            global_batch_size=self._batch_size,
        )
        runner.num_epochs = settings.epochs
        steps = job.training_set.steps(self._batch_size)
        self._last_step = min(steps * (settings.epochs or 1), settings.max_steps or 2**62)
        super().__init__(runner, job.hooks, Schedule(None, self._last_step, steps, settings.checkpoint_every))
        self._standing = _History()
        if self._context.rank:  # The same weights everywhere, but not the same dropout.
            randomness.seed_everything(derive_key("worker", settings.seed, self._context.rank))
        if job.checkpoint:
            self._restore(job.checkpoint.origin, state)
        self._saved_step = runner.global_step

    def finished(self) -> bool:
        stale = self.runner.epochs - self._standing.best_epoch
        return super().finished() or 0 < (self._settings.early_stop or 0) <= stale

    def batches(self) -> Iterable[Any]:
        return self._batches

    def progress(self, steps: int, total: int | None) -> Progress:
        return Progress(f"Epoch {self.runner.epochs + 1}", self.runner.totals.rows, len(self._job.training_set))

    def validate_and_summarize(self) -> EpochEnded:
        runner, standing, totals = self.runner, self._standing, self.runner.totals
        began = time.perf_counter()
        if runner.global_step < self._last_step:
            self._begin_reading(runner.epochs + 1, 0)
        record: dict[str, Any] = {
            "epoch": runner.epochs + 1,
            "step": runner.global_step,
            "rows": totals.rows,
            "train_loss": totals.loss,
            "learning_rate": float(runner.optimizer.param_groups[0]["lr"]),
        }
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
        record |= {"seconds": totals.seconds + time.perf_counter() - began, "data_seconds": totals.data_seconds}
        standing.history.append(record)
        return EpochEnded(copy.deepcopy(record))

    def _give_shapes(self, model: nn.Module) -> None:
        """Before the workers' generators part ways, and before an optimizer sees the weights."""
        with contextlib.closing(self._job.training_set.scan(2)) as batches, torch.no_grad():
            first = to_device(next(batches), worker_device())
            model.eval()({name: first[name] for name in self._inputs})

    def _begin_reading(self, epoch: int, start_step: int) -> None:
        """Early, so that an epoch's first batch is made while the model is, or while the last epoch is judged."""
        self._reading.close()
        data, context = self._job.training_set, self._context
        steps, order = range(start_step, data.steps(self._batch_size)), (self._settings.seed, epoch)
        batches = data.stream(steps, self._batch_size, order, context.rank, context.world_size, tensor_views)
        self._batches = self._reading.enter_context(begun(batches))

    def _evaluate(self, dataset: Dataset) -> Scores:
        runner, scores = self.runner, Scores(self._objective, self._settings.metrics)
        # Without gradients to keep, a batch four times the size of a training share fits in the same memory.
        share = math.ceil(self._batch_size / self._context.world_size)
        rows = max(share, min(4 * share, _EVALUATION_ROWS))
        batches = dataset.scan(rows, rank=self._context.rank, world_size=self._context.world_size)
        with contextlib.closing(batches):
            runner.infer("val", batches, lambda: scores.add(runner.output, runner.batch))
        return Scores.merge(self.runner.collectives.gather(scores))

    def conclude(self) -> Outcome | None:
        model, standing = self.runner.model, self._standing
        if standing.best_weights is not None:
            model.load_state_dict(standing.best_weights)
        self.runner.hooks = Hooks(self.runner.hooks.main)  # The test is no validation.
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

    def save(self) -> None:
        runner = self.runner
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
            runner.send(Checkpoint.of(state, {"step": runner.global_step, **self._job.identity()}))

    def _restore(self, origin: str, state: Any) -> None:
        context = self._context
        with translate_load_errors(origin):
            if (saved := state["optimizer_type"]) != type(self.runner.optimizer).__name__:
                raise ValueError(f"its optimizer is {saved}.")
            self.runner.load_state_dict(state)
        self.runner.totals = EpochTotals(**state["totals"])
        self._standing = _History(**state["standing"])
        self.runner.epochs = len(self._standing.history)
        if context.rank < len(state["random"]):
            randomness.set_random_state(state["random"][context.rank])
        else:
            randomness.seed_everything(derive_key("worker", self._settings.seed, context.rank, state["global_step"]))
