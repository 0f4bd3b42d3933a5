"""The reasons for a row's prediction: how far it lies from what it would be if one input had typical values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from feedline._table import cut
from feedline.metrics import Decoder, Task
from feedline.models import Model
from feedline.predict._typical import typical_values
from feedline.preprocessing import Preprocessor

_ROUNDING = 1e-5
"""A model's sums round differently in batches of other sizes. A change below this is no reason."""
_SUREST = 40.0
"""The log-odds that stand for a probability of exactly one."""


class _Swap(NamedTuple):
    column: int
    feature: str
    value: Any
    share: float


@dataclass(frozen=True)
class Reasons:
    """Gives the `count` input columns with the largest effects, for each row and output."""

    columns: pa.Array
    swaps: tuple[_Swap, ...]
    count: int = 0

    @classmethod
    def of(cls, preprocessor: Preprocessor) -> Self:
        places = {name: at for at, name in enumerate(dict.fromkeys(each.column for each in preprocessor.inputs))}
        swaps = tuple(
            _Swap(places[feature.column], feature.name, value, share)
            for feature in preprocessor.inputs
            for value, share in typical_values(feature, preprocessor)
        )
        return cls(pa.array(list(places), pa.large_string()), swaps)

    def names(self, output: str) -> list[str]:
        return [f"{output}_reason_{place}{end}" for place in range(1, self.count + 1) for end in ("", "_effect")]

    def find(
        self, model: Model, decoder: Decoder, inputs: Mapping[str, np.ndarray], outputs: Any, batch_size: int
    ) -> dict[str, pa.Array]:
        """The columns of reasons for a batch of `inputs`, for which the model has given `outputs`."""
        own = raw_outputs(decoder, outputs)
        rows = len(next(iter(own.values())))
        effects = {name: np.zeros((rows, len(self.columns))) for name in own}
        for swaps, stacked in self._swapped(inputs, rows, batch_size):
            for name, others in raw_outputs(decoder, model.score(stacked)).items():
                changes = _changes(decoder.tasks[name], own[name], others.reshape(len(swaps), *own[name].shape))
                for swap, change in zip(swaps, changes, strict=True):
                    effects[name][:, swap.column] += swap.share * change
        found: dict[str, pa.Array] = {}
        for name, each in effects.items():
            found |= zip(self.names(name), self._largest(each, np.isnan(own[name]).reshape(rows, -1)), strict=True)
        return found

    def _swapped(
        self, inputs: Mapping[str, np.ndarray], rows: int, batch_size: int
    ) -> Iterator[tuple[tuple[_Swap, ...], dict[str, np.ndarray]]]:
        """A copy of the rows for each swap, stacked into full batches, so that one record takes one call."""
        for start, stop in cut(0, len(self.swaps), max(1, batch_size // rows)):
            swaps = self.swaps[start:stop]
            stacked = {name: each.take(np.arange(len(swaps) * rows) % rows, axis=0) for name, each in inputs.items()}
            for at, swap in enumerate(swaps):
                stacked[swap.feature][at * rows : (at + 1) * rows] = swap.value
            yield swaps, stacked

    def _largest(self, effects: np.ndarray, nan: np.ndarray) -> Iterator[pa.Array]:
        unscored = nan.any(axis=1)
        for places in np.argsort(-np.abs(effects), axis=1, kind="stable")[:, : self.count].T:
            yield self.columns.take(pa.array(places, mask=unscored))
            yield pa.array(effects[np.arange(len(places)), places], mask=unscored)


def raw_outputs(decoder: Decoder, outputs: Any) -> dict[str, np.ndarray]:
    """What a model has returned, by output, with finite logits for classes."""
    raw = {name: decoder.raw(name, output) for name, output in decoder.outputs(outputs).items()}
    return {
        name: each
        if decoder.tasks[name].criterion == "squared"
        else np.nan_to_num(each, True, np.nan, _SUREST, -_SUREST)
        for name, each in raw.items()
    }


def _changes(task: Task, own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """By swap and row: the output as it is, less what it is under the swap. A swap that scores NaN says nothing."""
    swaps, rows = others.shape[:2]
    unit = task.feature.metadata.get("encoded_std") or 1.0
    moved = (np.abs(own - others) > _ROUNDING * (np.abs(own) + unit)).reshape(swaps, rows, -1).any(axis=2)
    if task.criterion == "softmax" and task.classes():
        first = task.shape[0] - len(task.classes())
        chosen = own[:, first:].argmax(axis=1)
        changes = _log_odds(own[:, first:], chosen) - _log_odds(others[..., first:], chosen)
    elif task.shape:  # A list or a vector moves in no one direction.
        changes = np.linalg.norm((own - others).reshape(swaps, rows, -1), axis=2)
    elif task.criterion == "squared" and pa.types.is_floating((values := task.feature.decode(own)).type):
        changes = np.asarray(values) - np.asarray(task.feature.decode(others.reshape(-1))).reshape(swaps, rows)
    else:
        changes = np.subtract(own, others, dtype=np.float64)
    return np.where(moved & ~np.isnan(changes), changes, 0)


def _log_odds(logits: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Of each row's `chosen` class, against all the others."""
    rest, rows = logits.astype(np.float64), np.arange(len(chosen))
    own = rest[..., rows, chosen]
    if logits.shape[-1] == 1:
        return np.zeros_like(own)
    rest[..., rows, chosen] = -np.inf
    largest = rest.max(axis=-1, keepdims=True)
    return own - largest[..., 0] - np.log(np.exp(rest - largest).sum(axis=-1))
