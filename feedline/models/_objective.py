"""From a network's output to a loss that can be differentiated."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline._support.messages import unknown
from feedline._support.torch import Tensor, torch
from feedline.errors import ConfigError
from feedline.metrics import Decoder
from feedline.models._losses import DEFAULT_LOSSES, takes_probabilities, weighs_classes, weight_of, without_reduction
from feedline.preprocessing import Feature

Loss = Callable[[Tensor, Tensor], Tensor]


class Objective(Decoder):
    """What a network must return for `outputs`, and what that is worth.

    Args:
        outputs: The fitted output features, such as `preprocessor.outputs`.
        loss: A callable of (output, target) that gives the mean over rows: one for all outputs, or a dict by name. An
            output without one gets the loss that fits its type. With `BCELoss` the output is read as a probability.
        calibration: What `calibrate` gave. By default, nothing.
    """

    def __init__(
        self,
        outputs: Sequence[Feature],
        loss: Loss | Mapping[str, Loss] | None = None,
        calibration: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(outputs, calibration=calibration)
        self._losses: dict[str, Loss] = {name: DEFAULT_LOSSES[task.criterion] for name, task in self.tasks.items()}
        own = {} if loss is None else loss if isinstance(loss, Mapping) else dict.fromkeys(self.tasks, loss)
        for name, given in own.items():
            if name not in self.tasks:
                raise ConfigError(f"In the losses: {unknown('output', name, self.tasks)}")
            if not callable(given):
                raise ConfigError(f"The loss for {name!r} must be a callable of (output, target), not {given!r}.")
            self._losses[name] = given
        self.probabilities = [name for name, each in self._losses.items() if takes_probabilities(each)]
        self._row_losses = {
            name: without_reduction(self._losses[name]) for name, task in self.tasks.items() if task.weighs_rows
        }
        self.weighted_losses = [
            name for name, each in self._losses.items() if weighs_classes(each) and name not in self._row_losses
        ]
        """The outputs whose loss is a mean over something other than the rows."""

    def loss_of(self, name: str, output: Tensor, target: Tensor, weights: np.ndarray | None = None) -> Tensor:
        """One output's mean loss. With no rows it is zero, and so are its gradients.

        Args:
            name: The output's.
            output: What the model returned for it.
            target: The true values.
            weights: What multiplies each row's loss. The mean is still over the rows and not over the weights, so
                a heavy row counts the same in any batch and on any worker.
        """
        if not len(target):
            return output.sum()
        if weights is None:
            loss = self._losses[name](output, target)
            return loss.mean() if loss.ndim else loss
        losses = self._row_losses[name](output, target)
        if losses.shape[:1] != target.shape[:1]:
            raise ConfigError(
                f"The rows of {name!r} have weights, so its loss must give a value for each row, or take `reduction` "
                f"as torch's losses do. It gave the shape {tuple(losses.shape)} for {len(target)} rows."
            )
        return (losses.reshape(len(target), -1).mean(1) * losses.new_tensor(weights)).mean()

    def loss(self, model_output: Any, batch: Mapping[str, Any]) -> Tensor:
        """The loss of `model_output` on `batch`: the mean over rows, summed over outputs."""
        first, *others = (
            self.loss_of(name, output, self.target(name, output, batch), self.tasks[name].loss_weights(batch))
            for name, output in self.outputs(model_output).items()
        )
        return sum(others, first)

    def loss_weight(self, batch: Mapping[str, Any]) -> float:
        """What `loss` is a mean over in `batch`: the rows, unless a lone output's loss weights or ignores classes."""
        name, *others = self.tasks
        rows = len(batch[name])
        return rows if others or self._row_losses else weight_of(self._losses[name], torch.as_tensor(batch[name]), rows)

    def mean_loss(self, name: str, output: Tensor, target: Any, batch: Mapping[str, Any]) -> tuple[float, float]:
        if self._losses[name] is DEFAULT_LOSSES["squared"]:  # In float32, one stray target's square is infinite.
            return super().mean_loss(name, output, target.numpy(force=True), batch)
        weights = self.tasks[name].loss_weights(batch)
        with torch.no_grad():
            loss = float(self.loss_of(name, output, target, weights))
        if weights is None:
            return loss, weight_of(self._losses[name], target, len(target))
        total = float(weights.sum())
        return loss * len(target) / total if total else 0.0, total

    def readable(self, name: str, output: Tensor) -> Tensor:
        """The `output` called `name` as its task reads it: on the CPU, and with classes as logits."""
        return torch.from_numpy(self.raw(name, output))

    def _is_array(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def _as_target(self, name: str, output: Tensor, given: Any) -> Tensor:
        target = torch.as_tensor(given, device=output.device)
        return target.long() if self.tasks[name].criterion == "softmax" else target.float()

    def _shaped(self, name: str, output: Tensor) -> Tensor:
        output = super()._shaped(name, output)
        return output.float() if output.dtype in (torch.float16, torch.bfloat16) else output
