"""A torch model type's `fit`: the one loop, over prepared data."""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline._support import randomness
from feedline._support.ahead import prefetch_first
from feedline._support.hashing import derive_key
from feedline._support.torch import nn, torch
from feedline.loader import Dataset
from feedline.loader.torch import tensor_views
from feedline.metrics import Scores
from feedline.models import StopTraining, TorchModel, TrainerSettings, Training, translate_load_errors
from feedline.preprocessing import ROW
from feedline.train._average import WeightAverage
from feedline.train._callbacks import Hooks
from feedline.train._devices import to_device, worker_device
from feedline.train._gradients import StepTotals, copy_from_rank_zero
from feedline.train._loop import TrainingLoop
from feedline.train._messages import EpochEnded, Progress, Schedule
from feedline.train._recipe import Recipe
from feedline.train._runner import EpochTotals, Runner, is_lazy


def fit_module(model: TorchModel, training: Training, recipe: Recipe, hooks: Hooks, *, saving: bool) -> None:
    with randomness.seeded(training.settings.seed), contextlib.ExitStack() as reading:
        loop = _PreparedDataLoop(model, training, recipe, hooks, reading, saving=saving)
        if not loop.run():
            raise StopTraining
    if loop.runner.average:
        loop.runner.average.swap()
    copy_from_rank_zero(model.module.buffers(), loop.runner.collectives, loop.runner.size)
    model.module.eval()
    model.module.zero_grad()


class _PreparedDataRunner(Runner):
    """A batch has a tensor for each feature, and the rows' ids."""

    def __init__(self, model: TorchModel, settings: TrainerSettings, **parts: Any) -> None:
        super().__init__(model.module, **parts)
        self._type, self._objective, self._settings = model, model.objective(), settings
        self._labels = [feature.name for feature in (*model.preprocessor.outputs, *model.preprocessor.weights)]
        self.average = WeightAverage(self.model) if model.averages_weights else None

    def compute_loss(self) -> None:
        inputs, mixed = self._type.inputs_of(self.batch), self._settings.use_mixed_precision
        # bfloat16 has float32's range, so the loss needs no scaling. It stays outside: autocast refuses BCELoss.
        with torch.autocast(self.device.type, torch.bfloat16) if mixed else contextlib.nullcontext():
            if self.model.training:
                key = derive_key("step", self._settings.seed, self.global_step)
                self.output, members = self._type.training_outputs(inputs, self.batch[ROW], key)
            else:
                self.output, members = self.model(inputs), 1
        if torch.is_grad_enabled() or self.hooks.any_given:  # In validation the scores have their own.
            labels = {name: torch.cat([self.batch[name]] * members) for name in self._labels} if members > 1 else {}
            self.loss = self._objective.loss(self.output, self.batch | labels)
            self.weight = self._objective.loss_weight(self.batch)
        if members > 1 and self.hooks.any_given:
            self.output = {name: each.unflatten(0, (members, -1)).mean(dim=0) for name, each in self.output.items()}

    def stateful_parts(self) -> dict[str, Any]:
        return super().stateful_parts() | ({"average": self.average} if self.average else {})

    def _step(self, update: Callable[[Runner], None]) -> StepTotals:
        step = super()._step(update)
        if self.average and step.rows:
            self.average.update(self.global_step + 1)
        return step


class _PreparedDataLoop(TrainingLoop):
    runner: _PreparedDataRunner

    def __init__(
        self,
        model: TorchModel,
        training: Training,
        recipe: Recipe,
        hooks: Hooks,
        reading: contextlib.ExitStack,
        *,
        saving: bool,
    ) -> None:
        self._model, self._training, self._reading, self._saving = model, training, reading, saving
        settings, state = training.settings, training.checkpoint
        assert settings.batch_size is not None  # The driver has settled it.
        self._batch_size = settings.batch_size
        self._begin_reading(training.epochs_done, state["totals"]["steps"] if state else 0)
        model.module = self._create_module()
        model.loss = loss = recipe.make_loss(settings.config)
        for each in loss.values() if isinstance(loss, dict) else [loss]:
            if isinstance(each, nn.Module):
                each.to(worker_device())
        optimizer = recipe.make_optimizer(model, settings)
        Scores(model.objective(), settings.metrics)  # Refuses a bad metric now, not an epoch later.
        runner = _PreparedDataRunner(
            model,
            settings,
            optimizer=optimizer,
            criterion=loss,
            scheduler=recipe.make_scheduler(model, optimizer, settings),
            scheduler_step_freq=settings.scheduler_step_freq,
            config=settings.config,
            global_batch_size=self._batch_size,
        )
        runner.num_epochs = settings.epochs
        steps = training.training_set.steps(self._batch_size)
        self._last_step = min(steps * (settings.epochs or 1), settings.max_steps or 2**62)
        super().__init__(runner, hooks, Schedule(None, self._last_step, steps, settings.checkpoint_every))
        if runner.rank:  # The same weights everywhere, but not the same dropout.
            randomness.seed_everything(derive_key("worker", settings.seed, runner.rank))
        if state:
            self._restore(state)
        self._saved_step = runner.global_step

    def finished(self) -> bool:
        return super().finished() or self._training.stalled

    def batches(self) -> Iterable[Any]:
        return self._batches if self._training.settings.time_limit is None else self._until_time_is_up()

    def progress(self, steps: int, total: int | None) -> Progress:
        return Progress(f"Epoch {self.runner.epochs + 1}", self.runner.totals.rows, len(self._training.training_set))

    def validate_and_summarize(self) -> EpochEnded:
        runner, training, totals = self.runner, self._training, self.runner.totals
        began = time.perf_counter()
        self._reading.close()  # The shuffled window and the validation's scores are never in memory together.
        with runner.average.applied() if runner.average else contextlib.nullcontext():
            record = training.record_epoch(
                self._model,
                self._evaluate(training.validation_set) if training.validation_set else None,
                step=runner.global_step,
                rows=totals.rows,
                train_loss=totals.loss,
                learning_rate=float(runner.optimizer.param_groups[0]["lr"]),
            )
        if runner.global_step < self._last_step:
            self._begin_reading(runner.epochs + 1, 0)
        record |= {"seconds": totals.seconds + time.perf_counter() - began, "data_seconds": totals.data_seconds}
        return EpochEnded(copy.deepcopy(record))

    def save(self) -> None:
        runner = self.runner
        if not self._saving or runner.global_step == self._saved_step:
            return
        self._saved_step = runner.global_step
        runner.check_weights()
        more = {
            "standing": vars(self._training.standings),
            "totals": dataclasses.asdict(runner.totals),
            "random": runner.collectives.gather(randomness.random_state()),
            "optimizer_type": type(runner.optimizer).__name__,
        }
        with randomness.set_aside():
            self._training.worker.store(runner.global_step, lambda: runner.state_dict() | more)

    def _create_module(self) -> nn.Module:
        """Lazy weights get their shapes before the workers' generators part ways, and before an optimizer sees them."""
        training, module = self._training, self._model.create_module().to(worker_device())
        if is_lazy(module):
            with contextlib.closing(training.training_set.scan(2)) as batches, torch.no_grad():
                module.eval()(to_device(self._model.inputs_of(next(batches)), worker_device()))
        if not training.checkpoint and training.start_from is None:
            self._model.initialize(module, training)
        elif not training.checkpoint:
            with translate_load_errors("The run to start from"):
                module.load_state_dict(training.start_from)
        return module

    def _begin_reading(self, epoch: int, start_step: int) -> None:
        """Early, so that an epoch's first batch is made while the model is, or while the last epoch is saved."""
        data, worker = self._training.training_set, self._training.worker
        steps, order = range(start_step, data.steps(self._batch_size)), (self._training.settings.seed, epoch)
        batches = data.stream(steps, self._batch_size, order, worker.rank, worker.world_size, tensor_views)
        self._batches = self._reading.enter_context(prefetch_first(batches))

    def _until_time_is_up(self) -> Iterator[Any]:
        for batch in self._batches:
            self.runner.stop |= self._training.seconds_left <= 0  # The others learn of it with this step's gradients.
            yield batch

    def _evaluate(self, dataset: Dataset) -> Scores:
        runner, scores = self.runner, Scores(self._model.objective(), self._training.settings.metrics)
        with contextlib.closing(self._training.scan(dataset)) as batches:
            runner.infer("val", batches, lambda: scores.add(runner.output, runner.batch))
        return Scores.merge(runner.collectives.gather(scores))

    def _restore(self, state: Any) -> None:
        runner, seed = self.runner, self._training.settings.seed
        with translate_load_errors("The checkpoint"):
            if (saved := state["optimizer_type"]) != type(runner.optimizer).__name__:
                raise ValueError(f"its optimizer is {saved}.")
            runner.load_state_dict(state)
        runner.totals, runner.epochs = EpochTotals(**state["totals"]), self._training.epochs_done
        if runner.rank < len(state["random"]):
            randomness.set_random_state(state["random"][runner.rank])
        else:
            randomness.seed_everything(derive_key("worker", seed, runner.rank, state["global_step"]))
