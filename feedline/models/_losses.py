"""The default losses, and what must be known of torch's own: what they take, and what their means are over."""

import copy
import inspect
from functools import partial
from typing import Any

from feedline._support.torch import Tensor, functional, nn
from feedline.metrics import Reader

_CLASS_FUNCTIONS = (functional.cross_entropy, functional.nll_loss)
_IGNORED = -100
_OF_VALUES = (nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss)
_OF_VALUES_FUNCTIONS = (functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss)


def _binary(output: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return functional.binary_cross_entropy_with_logits(output, target.to(output.dtype), reduction=reduction)


def _multilabel(output: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return (
        _binary(output, target, "sum") / len(target) if reduction == "mean" else _binary(output, target, "none").sum(1)
    )


def _softmax(output: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    if output.ndim == 2:
        return functional.cross_entropy(output, target, reduction=reduction)
    losses = functional.cross_entropy(output.flatten(0, 1), target.flatten(), reduction=reduction)
    return losses.view(target.shape) if losses.ndim else losses


def _squared(output: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return functional.mse_loss(output, target.to(output.dtype), reduction=reduction)


DEFAULT_LOSSES = {"binary": _binary, "multilabel": _multilabel, "softmax": _softmax, "squared": _squared}
"""By a task's `criterion`: its `losses`, with gradients."""


def reader_for(loss: Any) -> Reader:
    """What a model's output means, as far as the loss that it trains with says."""
    if isinstance(loss, nn.BCEWithLogitsLoss) or loss is functional.binary_cross_entropy_with_logits:
        return Reader("sigmoid")
    if takes_probabilities(loss) or isinstance(loss, _OF_VALUES) or any(loss is each for each in _OF_VALUES_FUNCTIONS):
        return Reader()
    # Models often end in a softmax although their loss applies another.
    over_classes = isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) or any(loss is each for each in _CLASS_FUNCTIONS)
    return Reader("softmax" if over_classes else "either", certain=False)


def without_reduction(loss: Any) -> Any:
    """The same loss, giving a value for each row or element if it can be asked to."""
    if hasattr(loss, "reduction"):
        loss = copy.copy(loss)
        loss.reduction = "none"
        return loss
    return partial(loss, reduction="none") if "reduction" in inspect.signature(loss).parameters else loss


def takes_probabilities(loss: Any) -> bool:
    return isinstance(loss, nn.BCELoss) or loss is functional.binary_cross_entropy


def weighs_classes(loss: Any) -> bool:
    """Whether a loss counts some of a feature's classes for more than others."""
    return _is_class_mean(loss) and (loss.weight is not None or loss.ignore_index >= 0)


def weight_of(loss: Any, target: Any, rows: int) -> float:
    """What a batch's mean loss counts for beside another's: its rows, unless classes are weighted or ignored."""
    by_class = _is_class_mean(loss) or any(loss is function for function in _CLASS_FUNCTIONS)
    if not by_class or not isinstance(target, Tensor) or target.is_floating_point():
        return rows
    counted = target[target != getattr(loss, "ignore_index", _IGNORED)]
    weights = getattr(loss, "weight", None)
    return len(counted) if weights is None else float(weights.to(counted.device)[counted].sum())


def _is_class_mean(loss: Any) -> bool:
    # A subclass may take its mean some other way.
    return type(loss) in (nn.CrossEntropyLoss, nn.NLLLoss) and loss.reduction == "mean"
