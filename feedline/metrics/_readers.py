"""What a model's raw output means, so that each metric can be handed the view of it that it is defined on."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

View = Literal["outputs", "values", "probabilities", "scores", "classes"]
"""
- `outputs`: as the loss gets them.
- `values`: as prediction gives them: numbers in the target's own units, and probabilities for classes.
- `probabilities`: logits are put through a sigmoid or a softmax.
- `scores`: anything that ranks as the probabilities do. Logits keep the order that those lose near one.
- `classes`: the predicted classes and the actual ones.
"""

Pair = tuple[np.ndarray, np.ndarray]
"""What was predicted, and the truth."""


class Reader:
    """Reads the output of a model whose target is no feature, as the estimator's is.

    Args:
        link: What makes probabilities of the output: nothing (None), `sigmoid`, `softmax`, or `either` of the two
            as its shape says.
        certain: If false, the link applies only where some output, in any batch, lies outside 0 to 1.
    """

    multiclass = False
    """Whether each row is known to be of one of several classes, none of which is the positive one."""

    def __init__(self, link: Literal["sigmoid", "softmax", "either"] | None = None, *, certain: bool = True) -> None:
        self.link, self.certain = link, certain

    def view(self, view: View, output: np.ndarray, target: np.ndarray) -> Pair:
        if self.link is None or view not in ("probabilities", "classes") or output.dtype.kind != "f":
            return output, target
        if self.link == "sigmoid" or (self.link == "either" and output.size == target.size):
            return sigmoid(output), target
        axis = class_axis(output, target) if self.link == "either" else min(1, output.ndim - 1)
        if view == "probabilities":
            return softmax(output.astype(np.float64), axis), target
        return output.argmax(axis), target.argmax(axis) if target.shape == output.shape else target

    def offers(self, view: View) -> bool:
        """Whether a metric of this view means anything here."""
        return True

    def built_in(self) -> dict[str, Any]:
        """The metrics that are always reported, by name."""
        return {}

    def detailed(self) -> dict[str, Any]:
        """The metrics that are reported on request, by name."""
        return {}

    def metrics(self) -> dict[str, Any]:
        """Every metric that can be asked for by name."""
        return self.built_in() | self.detailed()

    def figures(self, *, detail: bool) -> dict[str, Any]:
        """Metrics whose results are a chart's or a table's data."""
        return {}


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """In float64: in float32 every logit past 17 would be a probability of exactly one."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits.astype(np.float64, copy=False)))


def logit(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(probabilities / (1 - probabilities))


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    powers = np.exp(below_largest(logits, axis))
    return np.divide(powers, powers.sum(axis, keepdims=True), out=powers)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = below_largest(logits.astype(np.float64, copy=False))
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def below_largest(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        return logits - logits.max(axis, keepdims=True)


def class_axis(output: np.ndarray, target: np.ndarray) -> int:
    """Beyond two axes, torch's losses take the classes to be the second, and Keras's the last."""
    return 1 if output.ndim > 2 and target.shape[1:] == output.shape[2:] else -1


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")


def as_array(values: Any) -> np.ndarray:
    """An array, or a torch tensor on any device. Half precision is widened, since NumPy has no bfloat16."""
    if not is_tensor(values):
        return np.asarray(values)
    return (values.float() if values.element_size() < 4 and values.is_floating_point() else values).numpy(force=True)
