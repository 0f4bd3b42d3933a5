"""What passes between the driver and the workers' runners."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from feedline.runs import Checkpoint
from feedline.train._estimator._callbacks import Hooks

if TYPE_CHECKING:
    from feedline.train._estimator._runner import EstimatorRunner

Phase = Literal["train", "val", "pred"]


class Feed(Protocol):
    """Data on its way to the workers."""

    def open(self, runner: EstimatorRunner, phase: Phase) -> Iterable[Any]:
        """This worker's batches, to be iterated once an epoch. Every worker calls it at once."""


@dataclass(frozen=True)
class Figures:
    """What a pass over the data measured."""

    overall: dict[str, Any]
    by_rank: list[dict[str, Any]]

    def of_each(self, *, synced: bool) -> list[dict[str, Any]]:
        """Counts and times are always a worker's own."""
        own = ("num_samples", "batch_count", "profile")
        shared = {name: value for name, value in self.overall.items() if synced and name not in own}
        return [each | shared for each in self.by_rank]


@dataclass(frozen=True)
class Stepped:
    """Progress of the epoch or pass under way, as rank 0 sees it."""

    name: str
    steps: int
    total: int | None
    loss: float | None = None


@dataclass(frozen=True)
class EpochDone:
    figures: Figures
    seconds: float
    checkpoint: Checkpoint


@dataclass(frozen=True)
class SaveFile:
    path: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class Fit:
    """Its ends count from the model's first step, so that a restarted run stops at the same place."""

    training: Feed
    validation: Feed | None
    hooks: Hooks
    epochs: range | None
    last_step: int | None = None
    profile: bool = False

    def __call__(self, runner: EstimatorRunner) -> None:
        from feedline.train._estimator._passes import fit

        fit(runner, self)


@dataclass(frozen=True)
class Evaluate:
    data: Feed
    hooks: Hooks
    steps: int | None = None
    profile: bool = False

    def __call__(self, runner: EstimatorRunner) -> Figures:
        from feedline.train._estimator._passes import evaluate

        return evaluate(runner, self)
