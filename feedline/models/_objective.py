"""From a network's output to a loss that can be differentiated."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from feedline._support.messages import unknown
from feedline._support.torch import Tensor, torch
from feedline.errors import ConfigError
from feedline.metrics import Decoder
from feedline.models._losses import DEFAULT_LOSSES, takes_probabilities, weighs_classes, weight_of
from feedline.preprocessing import Feature

Loss = Callable[[Tensor, Tensor], Tensor]


class Objective(Decoder):
    """What a network must return for `outputs`, and what that is worth.

    Args:
        outputs: The fitted output features, such as `preprocessor.outputs`.
        loss: A callable of (output, target) that gives the mean over rows: one for all outputs, or a dict by name. An
            output without one gets the loss that fits its type. With `BCELoss` the output is read as a probability.
    """

    def __init__(self, outputs: Sequence[Feature], loss: Loss | Mapping[str, Loss] | None = None) -> None:
        super().__init__(outputs)
        self._losses: dict[str, Loss] = {name: DEFAULT_LOSSES[task.criterion] for name, task in self.tasks.items()}
        own = {} if loss is None else loss if isinstance(loss, Mapping) else dict.fromkeys(self.tasks, loss)
        for name, given in own.items():
            if name not in self.tasks:
                raise ConfigError(f"In the losses: {unknown('output', name, self.tasks)}")
            if not callable(given):
                raise ConfigError(f"The loss for {name!r} must be a callable of (output, target), not {given!r}.")
            self._losses[name] = given
        self.probabilities = [name for name, each in self._losses.items() if takes_probabilities(each)]
        self.weighted_losses = [name for name, each in self._losses.items() if weighs_classes(each)]
        """The outputs whose loss is a mean over something other than the rows."""

    def loss_of(self, name: str, output: Tensor, target: Tensor) -> Tensor:
        """One output's mean loss. With no rows it is zero, and so are its gradients."""
        if not len(target):
            return output.sum()
        loss = self._losses[name](output, target)
        return loss.mean() if loss.ndim else loss

    def loss(self, model_output: Any, batch: Mapping[str, Any]) -> Tensor:
        """The mean over rows, summed over outputs."""
        first, *others = (
            self.loss_of(name, output, self.target(name, output, batch))
            for name, output in self.outputs(model_output).items()
        )
        return sum(others, first)

    def loss_weight(self, batch: Mapping[str, Any]) -> float:
        """What `loss` is a mean over: the rows, unless a lone output's loss weights or ignores classes."""
        name, *others = self.tasks
        rows = len(batch[name])
        return rows if others else weight_of(self._losses[name], torch.as_tensor(batch[name]), rows)

    def mean_loss(self, name: str, output: Tensor, target: Tensor, batch: Mapping[str, Any]) -> tuple[float, float]:
        with torch.no_grad():
            return float(self.loss_of(name, output, target)), weight_of(self._losses[name], target, len(target))

    def readable(self, name: str, output: Tensor) -> Tensor:
        """One output as its task reads it: on the CPU, and with classes as logits."""
        return torch.from_numpy(self.raw(name, output))

    def _is_array(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def _as_target(self, name: str, output: Tensor, given: Any) -> Tensor:
        target = torch.as_tensor(given, device=output.device)
        return target.long() if self.tasks[name].criterion == "softmax" else target.float()

    def _shaped(self, name: str, output: Tensor) -> Tensor:
        output = super()._shaped(name, output)
        return output.float() if output.dtype in (torch.float16, torch.bfloat16) else output
