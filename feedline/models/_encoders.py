"""Encoders for the features that are more than one value a row. Each gives (rows, `width`)."""

from __future__ import annotations

import math

from feedline.models._torch import Tensor, nn
from feedline.preprocessing.features._base import Feature

_WIDTH = 64


class Encoder(nn.Module):
    width: int = _WIDTH


class FlatEncoder(Encoder):
    """For any tensor at all."""

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        self.linear = nn.Linear(math.prod(feature.spec.shape), self.width)

    def forward(self, values: Tensor) -> Tensor:
        return self.linear(values.reshape(len(values), self.linear.in_features).to(self.linear.weight.dtype))


def encoder_for(feature: Feature) -> Encoder:
    return FlatEncoder(feature)
