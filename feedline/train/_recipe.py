"""The user's creators of an optimizer, a loss and a scheduler, which come before a model type's own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from feedline.errors import ConfigError
from feedline.models import TorchModel, TrainerSettings, is_module


@dataclass(frozen=True)
class Recipe:
    optimizer_creator: Callable[..., Any] | None = None
    loss_creator: Any = None
    scheduler_creator: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        for name in ("optimizer_creator", "scheduler_creator"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise ConfigError(f"{name} must be a function, not a {type(getattr(self, name)).__name__}.")

    def make_optimizer(self, model: TorchModel, settings: TrainerSettings) -> Any:
        if self.optimizer_creator is not None:
            return self.users_optimizer(model.module, settings.config)
        _assert_trainable(model.module)
        return model.create_optimizer(model.module, settings.learning_rate or model.learning_rate)

    def users_optimizer(self, module: Any, config: Mapping[Any, Any]) -> Any:
        if self.optimizer_creator is None:
            return None
        _assert_trainable(module)
        if not hasattr(optimizer := self.optimizer_creator(module, config), "param_groups"):
            raise ConfigError(f"optimizer_creator must return a torch optimizer, not a {type(optimizer).__name__}.")
        return optimizer

    def make_scheduler(self, model: TorchModel, optimizer: Any, settings: TrainerSettings) -> Any:
        if self.scheduler_creator:
            return self.scheduler_creator(optimizer, settings.config)
        return None if self.optimizer_creator or settings.learning_rate else model.create_scheduler(optimizer)

    def make_loss(self, config: Mapping[Any, Any]) -> Any:
        """`loss_creator` may also be a loss, a loss's class, or a dict of losses by output."""
        given = self.loss_creator
        if isinstance(given, type):
            return given()
        is_creator = callable(given) and not is_module(given) and required_arguments(given) < 2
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


def _assert_trainable(module: Any) -> None:
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ConfigError("The model has no parameters to train.")
