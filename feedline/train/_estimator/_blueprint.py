"""What a worker needs to build its copy of the model. None of it needs torch on the driver."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from feedline import metrics
from feedline.errors import ConfigError
from feedline.models import checked_module
from feedline.train._recipe import Recipe, required_arguments


@dataclass(frozen=True)
class Blueprint:
    model_creator: Callable[..., Any]
    recipe: Recipe
    config: dict[Any, Any]
    metrics: Mapping[str, Any] = field(default_factory=dict)
    scheduler_step_freq: str = "epoch"
    log_level: int = logging.WARNING
    sync_stats: bool = False
    """Whether each worker reports the losses and metrics over all of them."""

    @property
    def seed(self) -> int:
        seed = self.config.get("seed")
        return seed if isinstance(seed, int) and seed >= 0 else 0

    def make_model(self) -> Any:
        return checked_module(self.model_creator(self.config))

    def make_optimizer(self, model: Any) -> Any:
        return self.recipe.users_optimizer(model, self.config)

    def make_loss(self) -> Any:
        """A class of one argument takes the config."""
        given = self.recipe.loss_creator
        takes_config = isinstance(given, type) and required_arguments(given) == 1
        return given(self.config) if takes_config else self.recipe.make_loss(self.config)

    def make_scheduler(self, optimizer: Any) -> Any:
        creator = self.recipe.scheduler_creator
        return creator(optimizer, self.config) if creator and optimizer else None


def checked_recipe(model_creator: Any, optimizer_creator: Any, loss_creator: Any, scheduler_creator: Any) -> Recipe:
    if not callable(model_creator) or (hasattr(model_creator, "state_dict") and not isinstance(model_creator, type)):
        raise ConfigError(
            "model_creator must be a function that takes the config and returns the model, since each worker builds "
            f"its own, but it is a {type(model_creator).__name__}."
        )
    return Recipe(optimizer_creator, loss_creator, scheduler_creator)


def named_metrics(given: Any) -> dict[str, Any]:
    """The metrics by name. They are reported in lower case, in which no two may be alike."""
    named, taken = metrics.named_metrics(given), {"loss"}
    for name in map(str.lower, named):
        if name in taken:
            raise ConfigError(f"Two metrics would be reported as val_{name}. Pass them as a dict by name.")
        taken.add(name)
    return named
