"""What a batch means: which of its items the model takes, and how its labels meet the model's output."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from feedline._support.nested import is_sequence, map_leaves
from feedline._support.torch import Tensor, nn, torch
from feedline.errors import ConfigError

_CLASS_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss)


def call_model(model: nn.Module, features: Sequence[Any], arguments: int | None) -> Any:
    """A batch may also hold all the model's arguments in one list or dict."""
    if len(features) == 1 and arguments != 1:
        if is_sequence(features[0]):
            return model(*features[0])
        if isinstance(features[0], Mapping):
            return model(**features[0])
    return model(*features)


def split_batch(batch: Any) -> tuple[Sequence[Any], Any]:
    """The model's arguments, and the target."""
    if not isinstance(batch, list | tuple) or len(batch) < 2:
        raise ConfigError(
            f"A batch must be a list or tuple of the model's arguments and then the target, but this one is a "
            f"{type(batch).__name__}{' of one item' if isinstance(batch, list | tuple) else ''}. "
            "For another layout, pass a MainCallback with its own on_iter_forward."
        )
    return batch[:-1], batch[-1]


def fit_target(target: Any, output: Any, criterion: Any) -> Any:
    """The target in the output's shape and type where their sizes agree, or else as class numbers."""
    if is_sequence(target):
        if isinstance(output, list | tuple) and len(output) == len(target):
            return [fit_target(*pair, criterion) for pair in zip(target, output, strict=True)]
        if isinstance(output, Tensor) and _elements(target) == output.numel():
            return fit_target(torch.cat([each.reshape(len(each), -1) for each in target], 1), output, criterion)
    if not (isinstance(target, Tensor) and isinstance(output, Tensor)):
        return target
    if target.numel() == output.numel():
        return target.reshape(output.shape).to(output.dtype if output.is_floating_point() else target.dtype)
    if isinstance(criterion, _CLASS_LOSSES) and target.numel() == len(output):
        return target.reshape(-1).long()
    return target


def mean_loss(criterion: Any, output: Any, target: Any) -> Tensor:
    """Several outputs or targets are handed over one by one: the outputs, then the targets."""
    loss = criterion(*spread(output), *spread(target))
    return loss.mean() if loss.ndim else loss


def spread(value: Any) -> list[Any]:
    return list(value) if is_sequence(value) else [value]


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    return map_leaves(lambda leaf: change(leaf) if isinstance(leaf, Tensor) else leaf, value)


def float_type(model: nn.Module) -> torch.dtype:
    return next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.get_default_dtype())


def as_floats(batch: Any, dtype: torch.dtype) -> Any:
    """NumPy's and Python's floats are wider than most models'."""
    return map_tensors(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, batch)


def _elements(tensors: Sequence[Any]) -> int | None:
    return sum(map(torch.numel, tensors)) if all(isinstance(each, Tensor) for each in tensors) else None
