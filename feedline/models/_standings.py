"""Which epoch is the best so far."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from feedline._support.messages import unknown
from feedline.errors import ConfigError
from feedline.metrics import Decoder, named_metrics

Results = Mapping[str, Mapping[str, float | None]]


@dataclass
class Standings:
    """The finished epochs, and the best of them. The fields' names are those in a checkpoint."""

    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_loss: float = math.inf
    """The validation metric, negated if higher is better."""
    best_weights: Any = None


@dataclass(frozen=True)
class Criterion:
    """The validation metric, summed over the outputs that have it, as a number to bring down."""

    metric: str = "loss"
    sign: int = 1

    @classmethod
    def of(cls, metric: str | None, decoder: Decoder, own_metrics: Any) -> "Criterion":
        if metric in (None, "loss"):
            return cls()
        offered = {name: each for task in decoder.tasks.values() for name, each in task.metrics().items()}
        own = named_metrics(own_metrics, {"loss", metric, *offered})
        offered |= {name: offered.get(each) if isinstance(each, str) else each for name, each in own.items()}
        if offered.get(metric) is None:
            known = sorted({"loss", *offered} - {metric})
            raise ConfigError(f"trainer.validation_metric: {unknown('metric', metric, known)}")
        higher = getattr(offered[metric], "higher_is_better", None)
        if higher is None:
            raise ConfigError(f"To stop early by {metric!r}, give that metric the attribute `higher_is_better`.")
        return cls(metric, -1 if higher else 1)

    def __call__(self, results: Results) -> float:
        values = [value for output in results.values() if (value := output.get(self.metric)) is not None]
        if not values and self.metric != "loss":
            raise ConfigError(
                f"The validation rows have no {self.metric}, as when they hold one class only. "
                "Choose another validation_metric, or a stratified split."
            )
        return self.sign * sum(values) if values else math.nan
