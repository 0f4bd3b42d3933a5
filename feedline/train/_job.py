"""What passes between `ModelTrainer` and its workers. None of it needs torch on the driver."""

from dataclasses import dataclass, field
from typing import Any

from feedline.loader import Dataset
from feedline.runs import Checkpoint
from feedline.train._callbacks import Hooks
from feedline.train._recipe import Recipe
from feedline.train._settings import TrainerSettings


@dataclass(frozen=True)
class Outcome:
    history: list[dict[str, Any]]
    best_epoch: int
    """The one whose weights were kept."""
    weights: bytes
    test_metrics: dict[str, Any] | None
    test_details: dict[str, Any] | None
    probabilities: list[str]
    """The outputs that the model gives as probabilities, not logits."""
    weighted: list[str]
    """The outputs whose loss weighs their classes."""
    model: Any
    """Only from the calling process."""


@dataclass(frozen=True)
class Job:
    """What every worker is given."""

    recipe: Recipe
    settings: TrainerSettings
    training_set: Dataset
    validation_set: Dataset | None
    test_set: Dataset | None
    checkpointing: bool
    checkpoint: Checkpoint | None = None
    hooks: Hooks = field(default_factory=Hooks)

    def identity(self) -> dict[str, Any]:
        """What decides the batches and the choice of weights, and so may not change on a resume."""
        return {
            "training data": self.training_set.digest,
            "validation data": self.validation_set.digest if self.validation_set else None,
            "batch_size": self.settings.batch_size,
            "seed": self.settings.seed,
        }
