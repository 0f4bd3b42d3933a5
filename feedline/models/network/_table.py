"""The encoder of a table's numbers, categories and flags: a handful of operations, however many columns there are."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from feedline._support.torch import Tensor, functional, nn, torch
from feedline.models.network._embeddings import Fields
from feedline.preprocessing import FEATURES, Feature

_BINS = (16, 256)
"""Coarse bins pool their rows' evidence; fine ones tell apart the exact values at which a column spikes."""
_MOST_DEVIATIONS = 50.0


class TableEncoder(nn.Module):
    """One embedding table holds every category and every number's bins. Numbers also pass through as they are."""

    center: Tensor
    scale: Tensor
    half_bins: Tensor

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__()
        numbers, flags, categories = (
            [feature for feature in features if isinstance(feature, FEATURES[name])]
            for name in ("number", "binary", "category")
        )
        self._numbers, self._flags, self._categories = (
            [feature.name for feature in group] for group in (numbers, flags, categories)
        )
        counts = [[feature.metadata["count"] / bins] * bins for bins in _BINS for feature in numbers]
        counts += map(_rows_by_category, categories)
        constants = {
            "center": torch.tensor([float(feature.metadata["encoded_mean"]) for feature in numbers]),
            "scale": torch.tensor([1 / (feature.metadata["encoded_std"] or 1.0) for feature in numbers]),
            "half_bins": torch.tensor(_BINS)[:, None] / 2,
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)
        self.embeddings = Fields(counts) if counts else None
        self.width = (self.embeddings.width if self.embeddings else 0) + 2 * len(numbers) + len(flags)

    @staticmethod
    def takes(feature: Feature) -> bool:
        return isinstance(feature, (FEATURES["number"], FEATURES["binary"], FEATURES["category"]))

    def forward(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        parts, indexes = [], []
        if self._numbers:
            standard = (_columns(inputs, self._numbers) - self.center) * self.scale
            standard = standard.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
            # Within (-1, 1) however heavy the tails, and rounded alike on every device, so no value changes bins.
            squashed = functional.softsign(standard)
            parts += [standard, squashed]
            indexes.append(((squashed + 1)[:, None] * self.half_bins).long().flatten(1))
        if self._flags:
            parts.append(_columns(inputs, self._flags).to(self.center.dtype))
        if self._categories:
            indexes.append(_columns(inputs, self._categories))
        if self.embeddings is not None:
            parts.append(self.embeddings(torch.cat(indexes, dim=1)))
        return parts


def _rows_by_category(feature: Feature) -> list[float]:
    if "counts" not in feature.metadata:  # hashed
        return [math.inf] * feature.metadata["vocab_size"]
    unknown, *known = feature.metadata["counts"]
    return [unknown + feature.metadata["missing"], *known]


def _columns(inputs: Mapping[str, Tensor], names: Sequence[str]) -> Tensor:
    # Stacking whole columns and transposing copies memory in order, unlike stacking along the second axis.
    return torch.stack([inputs[name] for name in names]).T
