"""Version 2 of the network: several small networks that share nearly all their weights, as in TabM."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline._support.torch import Tensor, functional, nn, torch
from feedline.errors import ConfigError
from feedline.metrics import task_for
from feedline.models._trend import of_type
from feedline.models.network._columns import ColumnEncoder
from feedline.models.network._dropout import no_dropout
from feedline.models.network._encoders import encoder_for
from feedline.models.network._text import SentenceEncoder, WordEncoder, text_encoder_for
from feedline.models.network._trend import TrendTerm
from feedline.preprocessing import FEATURES, Feature

_POSITION_WIDTH = 32
_NEVER = -16.0
"""The logit of a class that no training row had."""


class EnsembleNetwork(nn.Module):
    """An encoder for each input, hidden layers over them all, and a head for each output.

    Each member sees the encoded inputs through signs and scales of its own, and has its own loss. The prediction is
    their mean. A row's output depends on that row alone.
    """

    def __init__(self, preprocessor: Any, *, members: int, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        if not preprocessor.inputs:
            raise ConfigError("The default network needs at least one input feature.")
        self.members, self._dropout = members, dropout
        # Modules are held by position, since a column's name need not be one that torch accepts.
        others = [feature for feature in preprocessor.inputs if not ColumnEncoder.takes(feature)]
        self._other_names = [feature.name for feature in others]
        self._output_names = [feature.name for feature in preprocessor.outputs]
        encoders = [text_encoder_for(each) or encoder_for(each) for each in others]
        self.columns = ColumnEncoder(preprocessor.inputs)
        self.encoders = nn.ModuleList(encoders)
        encoded = self.columns.width + sum(encoder.width for encoder in encoders)
        self.views = nn.Parameter(torch.randn(members, 1, encoded).sign())
        self.layers = nn.ModuleList(nn.Linear(width if at else encoded, width) for at in range(depth))
        self.head_views = nn.Parameter(torch.ones(members, 1, width))
        self.heads = nn.ModuleList(_Head(feature, width) for feature in preprocessor.outputs)
        dates, numbers = of_type(preprocessor.inputs, "date"), of_type(preprocessor.outputs, "number")
        self.trend = TrendTerm(dates, numbers) if dates and numbers else None

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """By output name: logits for classes, and normalised values for numbers."""
        return self._heads(self._hidden(inputs, no_dropout).mean(dim=0), inputs, 1)  # The heads are linear.

    def each_member(
        self, inputs: Mapping[str, Tensor], dropout: Callable[[Tensor, float], Tensor]
    ) -> dict[str, Tensor]:
        """The outputs for all the rows, of one member after another."""
        return self._heads(self._hidden(inputs, dropout).flatten(0, 1), inputs, self.members)

    def _hidden(self, inputs: Mapping[str, Tensor], dropout: Callable[[Tensor, float], Tensor]) -> Tensor:
        parts = self.columns(inputs)
        for name, encoder in zip(self._other_names, self.encoders, strict=True):
            is_text = isinstance(encoder, WordEncoder | SentenceEncoder)
            parts.append(encoder(inputs[name], dropout) if is_text else encoder(inputs[name]))
        first: Any
        first, *later = self.layers
        encoded = torch.cat(parts, dim=1)
        if self.members == 1:  # Scaling the weights is the same, and there are fewer of them.
            hidden = functional.linear(encoded, first.weight * self.views[0], first.bias)[None]
        else:
            hidden = first(encoded * self.views)
        hidden = dropout(hidden.relu_(), self._dropout)
        for layer in later:
            hidden = hidden + dropout(layer(hidden).relu_(), self._dropout)
        return hidden * self.head_views

    def _heads(self, hidden: Tensor, inputs: Mapping[str, Tensor], members: int) -> dict[str, Tensor]:
        outputs = {name: head(hidden) for name, head in zip(self._output_names, self.heads, strict=True)}
        levels = self.trend(inputs) if self.trend else {}
        return outputs | {name: outputs[name] + torch.cat([level] * members) for name, level in levels.items()}


class _Head(nn.Module):
    """Begins at the baseline's answer, and learns in standard units whatever a number's normalisation is."""

    start: Tensor

    def __init__(self, feature: Feature, width: int) -> None:
        super().__init__()
        self._shape, self._scale = task_for(feature).shape, feature.metadata.get("encoded_std") or 1.0
        self.register_buffer("start", torch.tensor(_starting_output(feature), dtype=torch.float32), persistent=False)
        self.linear: nn.Module
        if isinstance(feature, FEATURES["sequence"]):  # All positions at once, each from its own view.
            length, tokens = self._shape
            views = nn.Linear(width, length * _POSITION_WIDTH), nn.Unflatten(1, (length, _POSITION_WIDTH))
            self.linear = nn.Sequential(*views, nn.Linear(_POSITION_WIDTH, tokens))
        else:
            self.linear = nn.Linear(width, math.prod(self._shape))

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.add(self.start, self.linear(hidden).view(hidden.shape[0], *self._shape), alpha=self._scale)


def _starting_output(feature: Feature) -> Any:
    task: Any = task_for(feature)
    if isinstance(feature, FEATURES["category"]):
        return np.where(np.arange(*task.shape) < task.first_answer, _NEVER, 0)
    if task.criterion in ("binary", "multilabel") and task.class_weights is None:
        return task.naive_output()
    return feature.metadata.get("encoded_mean", 0.0)
