"""A plain function as a metric. Nothing is known of it, so its rows are kept and it is called once, on them all."""

from __future__ import annotations

import copy
import math
import pickle
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline._support.extras import require
from feedline._support.messages import warn
from feedline.errors import ConfigError
from feedline.metrics._accumulators import Mean, Weights
from feedline.metrics._readers import as_array, is_tensor

MOST_BYTES = 256 << 20
"""Of outputs and targets, that one tally keeps."""

_MERGEABLE = (
    "Subclass feedline.train.metrics.Metric, whose `values` gives a value for each row, or pass an object whose "
    "`new_tally()` has `add`, `merge` and `result`."
)


class _Tensor(NamedTuple):
    """Kept as an array, which is smaller to hold and quicker to send."""

    array: np.ndarray


class Kept(NamedTuple):
    """A copy of one batch, since a loader may use its buffers again."""

    arguments: Any
    """The output and the target, each an array or a nest of them."""
    weights: Weights
    rows: int
    nbytes: int

    @classmethod
    def of(cls, output: Any, target: Any, weights: Weights, rows: int) -> Kept:
        def keep(value: Any) -> Any:
            if is_tensor(value):
                return _Tensor(as_array(value).copy())
            return value.copy() if isinstance(value, np.ndarray) else value

        arguments = _zip_leaves(keep, (output, target))
        return cls(arguments, weights, rows, sum(array.nbytes for array in _arrays(arguments)))


class AllRows:
    """Past `MOST_BYTES`, a function that has proved to be a mean over rows goes on as one. Any other is refused."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        self._batches: list[Kept] = []
        self._bytes = 0
        self._mean: Mean | None = None

    def __getstate__(self) -> dict[str, Any]:
        # It is often a lambda, which pickle refuses.
        return vars(self) | {"_function": require("cloudpickle", "dask").dumps(self._function)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _function=pickle.loads(state["_function"]))

    def __deepcopy__(self, _: object) -> AllRows:
        twin = AllRows(self._name, self._function)
        twin._batches, twin._bytes, twin._mean = list(self._batches), self._bytes, copy.copy(self._mean)
        return twin

    def add(self, batch: Kept) -> None:
        if self._mean is not None:
            self._add_to_mean(self._mean, batch)
            return
        self._batches.append(batch)
        self._bytes += batch.nbytes
        if self._bytes > MOST_BYTES and len(self._batches) > 1:
            self._become_mean()

    def merge(self, other: AllRows) -> None:
        if other._mean is not None:
            if self._mean is None:
                self._mean, self._batches = self._mean_of_batches(), []
            self._mean.merge(other._mean)
        for batch in other._batches:
            self.add(batch)

    def result(self) -> float | None:
        if self._mean is not None:
            return self._mean.result()
        if not self._batches:
            return None
        if (whole := _joined(self._batches)) is not None:
            return self._value(whole)
        self._warn_of_shapes()
        return self._mean_of_batches().result()

    def _become_mean(self) -> None:
        mean, whole = self._mean_of_batches(), _joined(self._batches)
        if whole is None:
            self._warn_of_shapes()
        elif not math.isclose(mean.result() or 0, self._value(whole) or 0, rel_tol=1e-5, abs_tol=1e-9):
            raise ConfigError(
                f"The metric {self._name!r} is a plain function and no mean over rows, so it needs all the rows at "
                f"once, and they take more than {MOST_BYTES >> 20} MiB. {_MERGEABLE}"
            )
        self._mean, self._batches = mean, []

    def _warn_of_shapes(self) -> None:
        warn(
            f"The batches cannot be joined for the metric {self._name!r}, since their shapes differ. What is reported "
            f"is the mean of its values on them, which is right only if it is a mean over rows. {_MERGEABLE}"
        )

    def _mean_of_batches(self) -> Mean:
        mean = Mean()
        for batch in self._batches:
            self._add_to_mean(mean, batch)
        return mean

    def _add_to_mean(self, mean: Mean, batch: Kept) -> None:
        weight = batch.rows if batch.weights is None else float(batch.weights.sum())
        if weight and (value := self._value(batch)) is not None:
            mean.add_mean(value, weight)

    def _value(self, batch: Kept) -> float | None:
        def restore(value: Any) -> Any:
            return require("torch", "torch").from_numpy(value.array) if isinstance(value, _Tensor) else value

        output, target = _zip_leaves(restore, batch.arguments)
        value = self._function(output, target, **sample_weight(batch.weights, output))
        return None if value is None else float(value.detach() if is_tensor(value) else value)


def sample_weight(weights: Weights, output: Any) -> dict[str, Any]:
    """The keyword for a user's own code, of the same kind as the output that goes with it."""
    if weights is None:
        return {}
    return {"sample_weight": output.new_tensor(weights) if is_tensor(output) else weights}


def _joined(batches: list[Kept]) -> Kept | None:
    """One batch of all the rows, or None if the batches are not alike."""

    def join(*leaves: Any) -> Any:
        if isinstance(leaves[0], _Tensor):
            return _Tensor(np.concatenate([leaf.array for leaf in leaves]))
        return None if leaves[0] is None else np.concatenate(leaves)

    if len(batches) == 1:
        return batches[0]
    # An output of (time, rows, ...) beside a target of (rows,) would be joined along the wrong axis.
    if any(len({array.shape[:1] for array in _arrays(batch.arguments)}) > 1 for batch in batches):
        return None
    try:
        arguments = _zip_leaves(join, *(batch.arguments for batch in batches))
    except (ValueError, KeyError):
        return None
    return Kept(arguments, join(*(batch.weights for batch in batches)), sum(batch.rows for batch in batches), 0)


def _zip_leaves(combine: Callable[..., Any], *nests: Any) -> Any:
    """A nest of dicts, lists and tuples like each of these, with `combine` of their leaves."""
    first = nests[0]
    if isinstance(first, Mapping):
        return {key: _zip_leaves(combine, *(nest[key] for nest in nests)) for key in first}
    if isinstance(first, list | tuple) and not isinstance(first, _Tensor):
        items = [_zip_leaves(combine, *each) for each in zip(*nests, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)
    return combine(*nests)


def _arrays(nest: Any) -> list[np.ndarray]:
    leaves: list[Any] = []
    _zip_leaves(lambda leaf: leaves.append(leaf.array if isinstance(leaf, _Tensor) else leaf), nest)
    return [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
