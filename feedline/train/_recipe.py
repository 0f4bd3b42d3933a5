"""The user's creators, and what stands in for each that is left out."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from feedline import models
from feedline._support.extras import require
from feedline.errors import ConfigError
from feedline.train._settings import TrainerSettings

_LEARNING_RATE = 3e-3
_FINE_TUNING_RATE = 1e-3
_WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class Recipe:
    model: Any = None
    model_creator: Callable[..., Any] | None = None
    optimizer_creator: Callable[..., Any] | None = None
    loss_creator: Any = None
    scheduler_creator: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if self.model is not None and self.model_creator is not None:
            raise ConfigError("Give either model or model_creator, not both.")
        if self.model is not None and not _is_module(self.model):
            raise ConfigError(
                f"model must be a torch.nn.Module, not {self.model!r}. For a function, use model_creator."
            )
        if _is_module(self.model_creator):
            raise ConfigError("model_creator must be a function of the config. Pass an instance as model instead.")
        for name in ("model_creator", "optimizer_creator", "scheduler_creator"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise ConfigError(f"{name} must be a function, not a {type(getattr(self, name)).__name__}.")

    @property
    def default_network(self) -> bool:
        return self.model is None and self.model_creator is None

    def make_model(self, preprocessor: Any, config: Mapping[Any, Any]) -> Any:
        if self.model is not None:
            return copy.deepcopy(self.model)
        if self.model_creator is None:
            return models.DefaultNetwork(preprocessor)
        if not _is_module(model := self.model_creator(config)):
            raise ConfigError(f"model_creator must return a torch.nn.Module, not a {type(model).__name__}.")
        return model

    def make_optimizer(self, model: Any, settings: TrainerSettings) -> Any:
        optim = require("torch.optim", "torch")
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise ConfigError("The model has no parameters to train.")
        if self.optimizer_creator is None:
            rate = settings.learning_rate or (_LEARNING_RATE if self.default_network else _FINE_TUNING_RATE)
            return optim.AdamW(model.parameters(), lr=rate, weight_decay=_WEIGHT_DECAY, fused=True)
        if not hasattr(optimizer := self.optimizer_creator(model, settings.config), "param_groups"):
            raise ConfigError(f"optimizer_creator must return a torch optimizer, not a {type(optimizer).__name__}.")
        return optimizer

    def make_scheduler(self, optimizer: Any, settings: TrainerSettings) -> Any:
        if self.scheduler_creator:
            return self.scheduler_creator(optimizer, settings.config)
        if self.optimizer_creator or settings.learning_rate:
            return None
        plateau = require("torch.optim", "torch").lr_scheduler.ReduceLROnPlateau
        return plateau(optimizer, factor=0.3, patience=1, threshold=1e-3)

    def make_loss(self, config: Mapping[Any, Any]) -> Any:
        """`loss_creator` may also be a loss, a loss's class, or a dict of losses by output."""
        given = self.loss_creator
        if isinstance(given, type):
            return given()
        is_creator = callable(given) and not _is_module(given) and required_arguments(given) < 2
        return given(config) if is_creator else given


def required_arguments(function: Any) -> int:
    """How many must be given by position. With `*args` there is no telling, which counts as none."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Compiled code, such as TorchScript's.
        return 0
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return 0
    return sum(each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in parameters)


def _is_module(value: Any) -> bool:
    return value is not None and isinstance(value, require("torch", "torch").nn.Module)
