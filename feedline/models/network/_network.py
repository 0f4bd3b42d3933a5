"""Version 1 of the network."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from feedline._support.torch import Tensor, nn, torch
from feedline.errors import ConfigError
from feedline.metrics import task_for
from feedline.models.network._encoders import encoder_for
from feedline.models.network._table import TableEncoder
from feedline.preprocessing import FEATURES, Feature

_HIDDEN = 128
_POSITION_WIDTH = 32


class DefaultNetwork(nn.Module):
    """An encoder for each input, two hidden layers over them all, and a linear head for each output.

    A row's output depends on that row alone, in training too: there are no batch statistics and no dropout.

    Args:
        preprocessor: The fitted features, which fix the encoders and the heads.
    """

    version: ClassVar[int] = 1
    """Raised whenever saved weights would no longer fit, or would mean something else."""

    def __init__(self, preprocessor: Any) -> None:
        super().__init__()
        if not preprocessor.inputs:
            raise ConfigError("The default network needs at least one input feature.")
        # Modules are held by position, since a column's name need not be one that torch accepts.
        others = [feature for feature in preprocessor.inputs if not TableEncoder.takes(feature)]
        self._other_names = [feature.name for feature in others]
        self._output_names = [feature.name for feature in preprocessor.outputs]
        encoders = [encoder_for(feature) for feature in others]
        self.table = TableEncoder(preprocessor.inputs)
        self.encoders = nn.ModuleList(encoders)
        self.first = nn.Linear(self.table.width + sum(encoder.width for encoder in encoders), _HIDDEN)
        self.second = nn.Linear(_HIDDEN, _HIDDEN)
        self.heads = nn.ModuleList(
            _SequenceHead(feature) if isinstance(feature, FEATURES["sequence"]) else _Head(feature)
            for feature in preprocessor.outputs
        )

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From the `inputs` by name, each output by name: logits for classes, and normalised values for numbers."""
        parts = self.table(inputs)
        parts += [encoder(inputs[name]) for name, encoder in zip(self._other_names, self.encoders, strict=True)]
        hidden = self.first(torch.cat(parts, dim=1)).relu_()
        hidden = hidden + self.second(hidden).relu_()
        return {name: head(hidden) for name, head in zip(self._output_names, self.heads, strict=True)}


class _Head(nn.Linear):
    """Learns in standard units whatever a number's normalisation is."""

    def __init__(self, feature: Feature) -> None:
        shape = task_for(feature).shape
        super().__init__(_HIDDEN, math.prod(shape))
        self._shape = shape
        self._center = feature.metadata.get("encoded_mean", 0.0)
        self._scale = feature.metadata.get("encoded_std") or 1.0

    def forward(self, hidden: Tensor) -> Tensor:
        output = super().forward(hidden).view(hidden.shape[0], *self._shape)
        return output if (self._center, self._scale) == (0, 1) else output * self._scale + self._center


class _SequenceHead(nn.Module):
    """Predicts all positions at once, each from its own view of the hidden layer."""

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        self._length, tokens = task_for(feature).shape
        self.views = nn.Linear(_HIDDEN, self._length * _POSITION_WIDTH)
        self.tokens = nn.Linear(_POSITION_WIDTH, tokens)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.tokens(self.views(hidden).view(hidden.shape[0], self._length, _POSITION_WIDTH))
