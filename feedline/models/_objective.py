"""From a network's output to a loss and to predictions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._support.messages import listed, unknown
from feedline._support.torch import Tensor, torch
from feedline.errors import ConfigError
from feedline.models._list_tasks import SequenceTask, SetTask, TensorTask
from feedline.models._losses import takes_probabilities, weighs_classes, weight_of
from feedline.models._tasks import BinaryTask, CategoryTask, NumberTask, Task
from feedline.preprocessing import FEATURES, Feature

Loss = Callable[[Tensor, Tensor], Tensor]

_TASKS: dict[str, type[Task]] = {
    "binary": BinaryTask,
    "category": CategoryTask,
    "number": NumberTask,
    "set": SetTask,
    "sequence": SequenceTask,
}


def task_for(feature: Feature) -> Task:
    """The task of the built-in type that `feature` is or extends, else regression on its tensor."""
    if type(feature).decode is Feature.decode:
        raise ConfigError(f"{feature.name!r} is a {feature.type} feature, which cannot be an output.")
    return next((task for name, task in _TASKS.items() if isinstance(feature, FEATURES[name])), TensorTask)(feature)


class Objective:
    """What a network must return for `outputs`, and what that is worth.

    `loss` is one callable for all outputs or a dict of them by name, each giving a mean over rows. An output without
    one gets the loss that fits its type.
    """

    def __init__(self, outputs: Sequence[Feature], loss: Loss | Mapping[str, Loss] | None = None) -> None:
        if not outputs:
            raise ConfigError("There is nothing to predict: the config has no output_features.")
        self.tasks = {feature.name: task_for(feature) for feature in outputs}
        self._losses: dict[str, Loss] = {name: task.loss for name, task in self.tasks.items()}
        if loss is None:
            return
        for name, given in (loss if isinstance(loss, Mapping) else dict.fromkeys(self.tasks, loss)).items():
            if name not in self.tasks:
                raise ConfigError(f"In the losses: {unknown('output', name, self.tasks)}")
            if not callable(given):
                raise ConfigError(f"The loss for {name!r} must be a callable of (output, target), not {given!r}.")
            self._losses[name] = given

    def outputs(self, model_output: Any) -> dict[str, Tensor]:
        """What a network returned, checked, by output name."""
        if isinstance(model_output, Tensor) and len(self.tasks) == 1:
            model_output = dict.fromkeys(self.tasks, model_output)
        if not isinstance(model_output, Mapping):
            raise ConfigError(
                f"The model must return a dict with a tensor for each of {listed(self.tasks)} (or, for one output, "
                f"just its tensor), but it returned a {type(model_output).__name__}."
            )
        if missing := [name for name in self.tasks if not isinstance(model_output.get(name), Tensor)]:
            raise ConfigError(
                f"The model returned no tensor for the output {listed(missing)}; its keys are {listed(model_output)}."
            )
        return {name: self._shaped(name, model_output[name]) for name in self.tasks}

    def _shaped(self, name: str, output: Tensor) -> Tensor:
        task = self.tasks[name]
        # A bare `.squeeze()` in the model also removes the rows' axis from a batch of one.
        if not task.shape and (output.ndim == 0 or output.shape[1:] == (1,)):
            output = output.reshape(-1)
        if output.shape[1:] != task.shape:
            wanted = ", ".join(["rows", *map(str, task.shape)]) if task.shape else "rows,"
            raise ConfigError(
                f"The model's output for the {task.feature.type} feature {name!r} must have shape ({wanted}), "
                f"but it has {tuple(output.shape)}."
            )
        return output.float() if output.dtype in (torch.float16, torch.bfloat16) else output

    def target(self, name: str, output: Tensor, batch: Mapping[str, Any]) -> Tensor:
        """The true values for one output, in the type that a loss receives."""
        target = self.tasks[name].target(torch.as_tensor(batch[name], device=output.device))
        if len(target) != len(output):
            raise ConfigError(f"The model returned {len(output)} rows of {name!r} for a batch of {len(target)}.")
        return target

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

    def _weight_of(self, name: str, batch: Mapping[str, Any]) -> float:
        loss = self._losses[name]
        return weight_of(loss, torch.as_tensor(batch[name]), len(batch[name]))

    @property
    def _weighted(self) -> list[str]:
        return [name for name, loss in self._losses.items() if weighs_classes(loss)]

    @property
    def _probabilities(self) -> list[str]:
        """The outputs for which the network ends in a sigmoid."""
        return [name for name, loss in self._losses.items() if takes_probabilities(loss)]

    def readable(self, name: str, output: Tensor) -> Tensor:
        """One output as its task reads it: on the CPU, and with classes as logits."""
        output = output.detach().cpu()
        return output.logit() if takes_probabilities(self._losses[name]) else output

    def predictions(self, model_output: Any) -> dict[str, pa.Array]:
        """`<name>_predictions` in the user's own labels and units, and `<name>_probability` for classes."""
        return {
            f"{name}_{suffix}": _unless_nan(column, output)
            for name, output in self.outputs(model_output).items()
            for suffix, column in self.tasks[name].predictions(self.readable(name, output)).items()
        }


def _unless_nan(column: pa.Array, output: Tensor) -> pa.Array:
    """No class is the largest of NaN scores."""
    if not (nan := output.isnan()).any():
        return column
    return column.take(pa.array(np.arange(len(column)), mask=nan.reshape(len(column), -1).any(dim=1).cpu().numpy()))
