"""What a worker needs to build its copy of the model. None of it needs torch on the driver."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from feedline.errors import ConfigError
from feedline.train._recipe import Recipe, required_arguments
from feedline.train._settings import TrainerSettings


@dataclass(frozen=True)
class Blueprint:
    recipe: Recipe
    config: dict[Any, Any]
    metrics: Mapping[str, Any] = field(default_factory=dict)
    scheduler_step_freq: str = "epoch"
    log_level: int = logging.WARNING

    @property
    def seed(self) -> int:
        seed = self.config.get("seed")
        return seed if isinstance(seed, int) and seed >= 0 else 0

    def make_model(self) -> Any:
        return self.recipe.make_model(None, self.config)

    def make_optimizer(self, model: Any) -> Any:
        if self.recipe.optimizer_creator is None:
            return None
        return self.recipe.make_optimizer(model, TrainerSettings.model_construct(config=self.config))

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
    return Recipe(None, model_creator, optimizer_creator, loss_creator, scheduler_creator)


def named_metrics(metrics: Any) -> dict[str, Any]:
    """One metric, a list of them or a dict by name. A class stands for its instance."""
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        given = metrics if isinstance(metrics, list | tuple) else [] if metrics is None else [metrics]
        pairs = [(getattr(each, "__name__", type(each).__name__), each) for each in given]
    named: dict[str, Any] = {}
    for name, metric in pairs:
        if not (callable(metric) or hasattr(metric, "new_tally")):
            raise ConfigError(
                f"A metric is one of feedline.train.metrics, such as Accuracy(), or a function of the output and the "
                f"target, not {metric!r}."
            )
        if name.lower() in ("loss", *map(str.lower, named)):
            raise ConfigError(f"Two metrics would be reported as val_{name.lower()}. Pass them as a dict by name.")
        named[name] = metric() if isinstance(metric, type) else metric
    return named
