"""A worker's copy of the model, as callbacks see it. The loop is `Runner`'s."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from feedline._support import randomness
from feedline._support.torch import Tensor, nn, torch
from feedline.errors import ConfigError
from feedline.models import translate_load_errors, weight_of
from feedline.runs import Checkpoint, encode_state
from feedline.train._estimator import _batches
from feedline.train._estimator._blueprint import Blueprint
from feedline.train._estimator._jobs import SaveFile
from feedline.train._loop import Runner, is_lazy, worker_device
from feedline.train._recipe import required_arguments


class EstimatorRunner(Runner):
    def __init__(self, blueprint: Blueprint) -> None:
        randomness.seed_everything(blueprint.seed)
        model = blueprint.make_model().to(worker_device())
        if is_lazy(model):
            raise ConfigError("The model has lazy layers. Call it once in model_creator, so that they have shapes.")
        criterion = blueprint.make_loss()
        optimizer = blueprint.make_optimizer(model)
        super().__init__(
            model,
            optimizer,
            forward=lambda _: self.compute_loss(),
            criterion=criterion.to(worker_device()) if isinstance(criterion, nn.Module) else criterion,
            scheduler=blueprint.make_scheduler(optimizer),
            step_scheduler_each_batch=blueprint.scheduler_step_freq == "batch",
        )
        self.blueprint, self.config = blueprint, blueprint.config
        self.rank, self.size = self.context.rank, self.context.world_size
        self.arity = required_arguments(model.forward) or None
        """How many arguments the model must be given, or None if it does not say."""
        self.epochs = 0
        """Completed, over every `fit` so far."""
        self.num_epochs: int | None = None
        """That the current `fit` was asked for."""
        self.draw = 0
        """Tells one `fit` from the last, and is the same after a restart."""
        self.batch_idx = -1
        self.epoch_stats: dict[str, Any] = {}
        self.train_loader: Any = None
        self.val_loader: Any = None
        self._pocket: dict[Any, Any] = {}

    def put(self, key: Any, value: Any) -> None:
        """Keep a value for a later hook on this worker."""
        self._pocket[key] = value

    update = put

    def get(self, key: Any) -> Any:
        return self._pocket.get(key)

    def remove(self, key: Any) -> None:
        self._pocket.pop(key, None)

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

    def end_schedule_epoch(self) -> None:
        if self.blueprint.scheduler_step_freq == "epoch":
            loss = self.epoch_stats.get("val_loss")
            self.step_scheduler(self.epoch_stats["train_loss"] if loss is None else loss)

    def follow(self) -> None:
        """A user's own update must happen here too, or the workers' weights would drift apart."""
        shared = self.share_gradients()
        self.output, self.target = torch.empty(0), torch.empty(0)
        self.loss = torch.tensor(shared.loss, device=self.device, requires_grad=True)
        gradients = {each: None if each.grad is None else each.grad.clone() for each in self.parameters()}

        def hand_over(_: Tensor) -> None:
            for parameter, gradient in gradients.items():
                parameter.grad = gradient

        self.loss.register_hook(hand_over)
        self.backward(self)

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

    def snapshot(self) -> Checkpoint | None:
        """Rank 0's state, for the driver's memory only: so it may hold whatever a scheduler keeps."""
        if self.rank:
            return None
        return Checkpoint.of(self.state_dict(), {"epochs": self.epochs, "step": self.global_step}, allow_pickle=True)

    def restore(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.state(allow_pickle=True)
        with translate_load_errors(checkpoint.origin):
            self.load_state_dict(state)

    def save_checkpoint(self, filepath: str, save_weights_only: bool = False) -> None:
        """Have the driver write a file that `load` reads. Only rank 0's call counts."""
        if self.rank == 0:
            state = self.state_dict()
            kept = ("model", "epochs", "global_step") if save_weights_only else state
            self.context.send(SaveFile(filepath, encode_state({name: state[name] for name in kept})), wait=True)


def _without_single_axes(output: Tensor) -> Tensor:
    return output.reshape(-1) if output.ndim == 0 else output.squeeze(tuple(range(1, output.ndim)))
