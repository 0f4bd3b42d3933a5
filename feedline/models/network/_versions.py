"""The versions of the model type `network`. The latest is registered, and lists the others as `earlier_versions`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

from feedline._support.extras import require
from feedline.metrics import task_for
from feedline.models._model import ModelOptions, Training
from feedline.models._registry import register_model
from feedline.models._sample import sample_rows
from feedline.models._settings import batch_size_for
from feedline.models._torch import TorchModel
from feedline.models._trend import find_trend

_SAMPLE_CELLS, _SAMPLE_ROWS = 1 << 22, (1024, 1 << 16)
_STEPS = 16
_PATIENCE, _SMALL_TABLE_PATIENCE = 6, 18
_SMALL_TABLE = 2000
"""With fewer rows, the validation score is noisy and an epoch costs next to nothing."""


class NetworkV1(TorchModel):
    """`DefaultNetwork`: two hidden layers over an encoder for each input."""

    version = 1
    learning_rate = 3e-3

    def create_module(self) -> Any:
        from feedline.models.network._network import DefaultNetwork

        return DefaultNetwork(self.preprocessor)


@register_model("network")
class Network(TorchModel):
    """Members that share their weights, over ranked and embedded inputs, with dropout and an average over steps."""

    class Options(ModelOptions):
        members: PositiveInt | None = Field(None, le=64)
        """By default, fewer the more rows there are."""
        width: PositiveInt = Field(128, le=8192)
        depth: PositiveInt = Field(2, le=16)
        dropout: float | None = Field(None, ge=0, lt=1)
        """By default, less the more rows there are."""
        weight_decay: float = Field(0.01, ge=0, allow_inf_nan=False)

    version = 2
    earlier_versions = (NetworkV1,)
    learning_rate = 1e-2
    averages_weights = True

    _plateau = _PATIENCE // 3
    """The epochs without progress that the learning rate outlasts."""

    def preferred_settings(self, *, rows: int, validated: bool) -> Mapping[str, int | None]:
        patience = _SMALL_TABLE_PATIENCE if rows < _SMALL_TABLE else _PATIENCE
        return {"batch_size": batch_size_for(rows, _STEPS), "early_stop": patience}

    def fit(self, training: Training) -> None:
        # What is saved tells its own size, so that a warm start on more rows keeps it.
        saved = training.checkpoint["model"] if training.checkpoint else training.start_from
        rows = len(training.training_set)
        members = self.options.members or (len(saved["views"]) if saved else self._members_for(rows))
        dropout = self.options.dropout if self.options.dropout is not None else 0.1 if rows < 200_000 else 0.0
        self.metadata |= {"members": members, "dropout": dropout}
        self._plateau = max(training.settings.early_stop or 0, _PATIENCE) // 3
        super().fit(training)

    def create_module(self) -> Any:
        from feedline.models.network._ensemble import EnsembleNetwork

        sizes = {name: self.metadata[name] for name in ("members", "dropout")}
        return EnsembleNetwork(self.preprocessor, width=self.options.width, depth=self.options.depth, **sizes)

    def initialize(self, module: Any, training: Training) -> None:
        if names := module.columns.measured:
            sample = sample_rows(training, names, int(np.clip(_SAMPLE_CELLS // len(names), *_SAMPLE_ROWS)))
            torch, device = require("torch", "torch"), module.views.device
            module.columns.fit({name: torch.from_numpy(tensor).to(device) for name, tensor in sample.items()})
        if trend := find_trend(training):
            module.trend.set(trend)

    def create_optimizer(self, module: Any, learning_rate: float) -> Any:
        from feedline.models.network._rowwise import create_optimizer

        return create_optimizer(module, learning_rate, self.options.weight_decay)

    def create_scheduler(self, optimizer: Any) -> Any:
        plateau = require("torch.optim", "torch").lr_scheduler.ReduceLROnPlateau
        return plateau(optimizer, factor=0.3, patience=self._plateau, threshold=1e-3)

    def training_outputs(self, inputs: Mapping[str, Any], row_ids: Any, key: int) -> tuple[Any, int]:
        from feedline.models.network._dropout import Dropout

        return self.module.each_member(inputs, Dropout(row_ids.numpy(force=True), key)), self.module.members

    def _members_for(self, rows: int) -> int:
        """A member costs nearly as much as a network, and helps less the more rows there are."""
        answers = sum(math.prod(task_for(feature).shape) for feature in self.preprocessor.outputs)
        if answers > 1000 or len(self.preprocessor.inputs) > 1000:
            return 1
        return 8 if rows < 10_000 else 4 if rows < 100_000 else 1
