"""A loop's `Schedule`, and what workers tell the driver's `Monitor`, beside a `Checkpoint`. None needs torch."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from feedline.runs import Checkpoint

Round = list[dict[str, Any]]
"""One report from each worker, by rank."""


@dataclass(frozen=True)
class Schedule:
    """Ends count from the model's first step, so that a restarted run stops at the same place."""

    last_epoch: int | None = None
    last_step: int | None = None
    steps_per_epoch: int = 0
    """If this is known, a run can be resumed inside an epoch."""
    checkpoint_every: int | None = None
    """In steps. By default, after each epoch."""


@dataclass(frozen=True)
class Progress:
    """How far an epoch or another pass over the data has come."""

    name: str
    done: int
    total: int | None
    unit: str = "rows"
    note: str = ""


@dataclass(frozen=True)
class EpochEnded:
    record: dict[str, Any]
    """The figures over all workers, with `epoch` (from 1) and `train_loss`."""
    by_rank: Round | None = None
    """Each worker's own, if they differ."""
    seconds: float = 0.0
    """If the record has none."""
    checkpoint: Checkpoint | None = None
    """To be kept even if a callback fails on this epoch."""


@dataclass(frozen=True)
class SaveFile:
    """The driver writes files, so that their folder need not be shared."""

    path: str
    data: bytes = field(repr=False)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    """By default, the run's."""


@dataclass(frozen=True)
class ItemsWanted:
    """A worker is ready for more of a stream that the driver reads."""


@dataclass(frozen=True)
class Reported:
    """One worker's call of `train.report`."""

    metrics: dict[str, Any]


@dataclass(frozen=True)
class Saved:
    """One worker's call of `train.save_checkpoint`."""

    checkpoint: Checkpoint | None
    """Only from rank 0."""


@dataclass(frozen=True)
class SavedAlone:
    """Rank 0 has stopped waiting for the others to save."""


def stamp(iteration: int, seconds: float) -> dict[str, Any]:
    """What Ray Train adds to each report."""
    return {"_timestamp": time.time(), "_time_this_iter_s": seconds, "_training_iteration": iteration}
