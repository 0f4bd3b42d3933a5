"""From what a model returns to predictions and a loss, without torch."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._support.messages import listed
from feedline.errors import ConfigError
from feedline.metrics._accumulators import Mean
from feedline.metrics._list_tasks import SequenceTask, SetTask
from feedline.metrics._readers import as_array, logit
from feedline.metrics._tasks import BinaryTask, CategoryTask, NumberTask, Task, TensorTask
from feedline.preprocessing import FEATURES, Feature

Calibrated = Mapping[str, Mapping[str, Any]]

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


class Decoder:
    """Reads what a model returns: by output name, logits for classes and normalised values for numbers.

    Args:
        outputs: The fitted output features, such as `preprocessor.outputs`.
        probabilities: The outputs for which the model ends in a sigmoid. By default, none.
        calibration: What `calibrate` gave. By default, nothing.
    """

    def __init__(
        self, outputs: Sequence[Feature], probabilities: Collection[str] = (), calibration: Calibrated | None = None
    ) -> None:
        if not outputs:
            raise ConfigError("There is nothing to predict: the config has no output_features.")
        self.tasks = {feature.name: task_for(feature) for feature in outputs}
        self.probabilities = list(probabilities)
        self.calibration = calibration or {}
        for name, settled in self.calibration.items():
            if self.tasks[name].needs_calibration:  # A number in the config comes first.
                self.tasks[name].threshold = settled.get("threshold")

    @property
    def to_calibrate(self) -> list[str]:
        """The outputs of which held-out rows settle something."""
        return [name for name, task in self.tasks.items() if task.needs_calibration]

    def calibrate(self, outputs: Mapping[str, Any], batch: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Thresholds and interval widths, as JSON data by output.

        Args:
            outputs: What a model returned for rows that it has not learned from, by name.
            batch: The same rows' targets, and their weights if they have any.
        """
        settled = {}
        for name in self.to_calibrate:
            task, output = self.tasks[name], self.raw(name, outputs[name]).reshape(-1)
            scored, weights = ~np.isnan(output), task.row_weights(batch)
            target = as_array(batch[name])[scored]
            settled[name] = task.calibrate(output[scored], target, None if weights is None else weights[scored])
        return settled

    def outputs(self, model_output: Any) -> dict[str, Any]:
        """`model_output`, which is what a model returned, checked and by output name."""
        if self._is_array(model_output) and len(self.tasks) == 1:
            model_output = dict.fromkeys(self.tasks, model_output)
        if not isinstance(model_output, Mapping):
            raise ConfigError(
                f"The model must return a dict with a tensor for each of {listed(self.tasks)} (or, for one output, "
                f"just its tensor), but it returned a {type(model_output).__name__}."
            )
        if missing := [name for name in self.tasks if not self._is_array(model_output.get(name))]:
            raise ConfigError(
                f"The model returned no tensor for the output {listed(missing)}; its keys are {listed(model_output)}."
            )
        return {name: self._shaped(name, model_output[name]) for name in self.tasks}

    def target(self, name: str, output: Any, batch: Mapping[str, Any]) -> Any:
        """The true values of the output `name` in `batch`, in the type that a loss receives beside `output`."""
        target = self._as_target(name, output, batch[name])
        if len(target) != len(output):
            raise ConfigError(f"The model returned {len(output)} rows of {name!r} for a batch of {len(target)}.")
        return target

    def raw(self, name: str, output: Any) -> np.ndarray:
        """The `output` called `name` as its task reads it: an array of floats, with classes as logits."""
        array = as_array(output)
        array = array if array.dtype.kind == "f" else array.astype(np.float32)
        return logit(array) if name in self.probabilities else array

    def predictions(self, model_output: Any) -> dict[str, pa.Array]:
        """From `model_output`: `<name>_predictions` in the user's units, and `<name>_probability` for classes."""
        raw = {name: self.raw(name, output) for name, output in self.outputs(model_output).items()}
        return {
            f"{name}_{suffix}": _unless_nan(column, output)
            for name, output in raw.items()
            for suffix, column in self.tasks[name].predictions(output).items()
        }

    def mean_loss(self, name: str, output: Any, target: Any, batch: Mapping[str, Any]) -> tuple[float, float]:
        """The loss of the `output` called `name` against `target`, and what that is a mean over in `batch`."""
        mean, task = Mean(), self.tasks[name]
        mean.add(task.losses(self.raw(name, output), target), weights=task.loss_weights(batch))
        return mean.result() or 0.0, mean.count

    def _is_array(self, value: Any) -> bool:
        return hasattr(value, "shape") and hasattr(value, "reshape")

    def _as_target(self, name: str, output: Any, given: Any) -> Any:
        return as_array(given)

    def _shaped(self, name: str, output: Any) -> Any:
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
        return output


def _unless_nan(column: pa.Array, output: np.ndarray) -> pa.Array:
    """No class is the largest of NaN scores."""
    if not (nan := np.isnan(output)).any():
        return column
    return column.take(pa.array(np.arange(len(column)), mask=nan.reshape(len(column), -1).any(axis=1)))
