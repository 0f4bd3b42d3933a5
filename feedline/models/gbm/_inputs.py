"""The input tensors as plain columns: numbers, with NaN for the missing ones, and categories' indexes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.preprocessing import FEATURES, Feature

_MOST_TOKENS = 512
"""Of a set or a bag, the commonest."""
_DATE_FIELDS = (1, 2, 3, 4, 8)
"""Month, day, weekday, day of the year and second of the day."""


class Inputs:
    def __init__(self, features: Sequence[Feature]) -> None:
        self.unusable = [each for each in features if _is_unusable(each)]
        """Sequences of tokens, images and sounds, in which no one position means anything."""
        names = {each.name for each in self.unusable}
        self._categories = [each for each in features if _is(each, "category")]
        self._numbers = [each for each in features if each.name not in names and not _is(each, "category")]
        self.category_sizes: list[int] = [each.metadata["vocab_size"] for each in self._categories]
        self._readers = [(each.name, _reader(each)) for each in self._numbers]

    @property
    def width(self) -> int:
        """About how many columns there are."""
        return len(self._categories) + sum(int(np.prod(each.spec.shape)) for each in self._numbers)

    def numbers(self, batch: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return [column for name, read in self._readers for column in read(batch[name])]

    def categories(self, batch: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return [batch[each.name] for each in self._categories]


def _is(feature: Feature, kind: str) -> bool:
    return isinstance(feature, FEATURES[kind])


def _is_unusable(feature: Feature) -> bool:
    return len(feature.spec.shape) > 1 or (_is(feature, "sequence") and feature.spec.dtype == "int64")


def _reader(feature: Any) -> Callable[[np.ndarray], Iterable[np.ndarray]]:
    if _is(feature, "number"):
        return lambda tensor: [feature.with_nan(tensor)]
    if _is(feature, "date"):
        return lambda tensor: [feature.days(tensor), *tensor[:, _DATE_FIELDS].T]
    if _is(feature, "bag"):
        return lambda tensor: tensor[:, :_MOST_TOKENS].T
    return lambda tensor: tensor.T if tensor.ndim > 1 else [tensor]
