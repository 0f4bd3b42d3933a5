"""What must be known of torch's own losses: which take probabilities, and what their means are over."""

from typing import Any

from feedline._support.torch import Tensor, functional, nn

_CLASS_FUNCTIONS = (functional.cross_entropy, functional.nll_loss)
_IGNORED = -100


def takes_probabilities(loss: Any) -> bool:
    return isinstance(loss, nn.BCELoss) or loss is functional.binary_cross_entropy


def takes_binary_logits(loss: Any) -> bool:
    return isinstance(loss, nn.BCEWithLogitsLoss) or loss is functional.binary_cross_entropy_with_logits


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
