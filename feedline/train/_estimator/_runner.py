"""What a batch means to the estimator: the model's arguments, and then the target."""

from collections.abc import Mapping
from typing import Any

from feedline._support import randomness
from feedline._support.torch import Tensor
from feedline.errors import ConfigError
from feedline.models import weight_of
from feedline.train._devices import to_device, worker_device
from feedline.train._estimator import _batches
from feedline.train._estimator._blueprint import Blueprint
from feedline.train._recipe import required_arguments
from feedline.train._runner import Runner, is_lazy


class EstimatorRunner(Runner):
    def __init__(self, blueprint: Blueprint) -> None:
        randomness.seed_everything(blueprint.seed)
        model = blueprint.make_model().to(worker_device())
        if is_lazy(model):
            raise ConfigError("The model has lazy layers. Call it once in model_creator, so that they have shapes.")
        criterion = to_device(blueprint.make_loss(), worker_device())
        optimizer = blueprint.make_optimizer(model)
        super().__init__(
            model,
            optimizer,
            criterion=criterion,
            scheduler=blueprint.make_scheduler(optimizer),
            scheduler_step_freq=blueprint.scheduler_step_freq,
            config=blueprint.config,
        )
        self.seed = blueprint.seed
        self.arity = required_arguments(model.forward) or None
        """How many arguments the model must be given, or None if it does not say."""
        self.train_loader: Any = None
        self.val_loader: Any = None

    def compute_loss(self) -> None:
        if self.criterion is None:
            raise ConfigError("There is no loss. Pass loss_creator, or a MainCallback whose on_iter_forward sets one.")
        features, target = _batches.split_batch(self.batch)
        self.output = _batches.call_model(self.model, features, self.arity)
        self.target = _batches.fit_target(target, self.output, self.criterion)
        self.loss = _batches.mean_loss(self.criterion, self.output, self.target)
        self.weight = weight_of(self.criterion, self.target, self.rows)

    def compute_prediction(self) -> None:
        output = _batches.call_model(self.model, self.batch, self.arity)
        self.output = _batches.map_tensors(_without_single_axes, output)

    def _count_rows(self, batch: Any) -> int:
        rows = super()._count_rows(batch)
        if isinstance(batch, list | tuple) and len(batch) > 1:
            first, target = (list(getattr(each, "shape", ())) for each in (batch[0], batch[-1]))
            if len(first) > 1 and target and target[0] == first[1]:  # A recurrent network's (time, rows, ...).
                return target[0]
        return rows

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"epochs": self.epochs}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.epochs = state["epochs"]


def _without_single_axes(output: Tensor) -> Tensor:
    return output.reshape(-1) if output.ndim == 0 else output.squeeze(tuple(range(1, output.ndim)))
