"""Which of a training function's checkpoints are kept, and how one is read back."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from feedline._storage import Location
from feedline._support.messages import listed, unknown
from feedline.errors import ConfigError
from feedline.runs import Checkpoint, CheckpointStore, load_state

_NAMING: dict[str, Any] = {"prefix": "checkpoint_", "digits": 6}


@dataclass(frozen=True)
class CheckpointStrategy:
    """Which of a training function's checkpoints stay on disk.

    Args:
        num_to_keep: How many of the best. None keeps all, and 0 writes nothing.
        checkpoint_score_attribute: The keyword of `save_checkpoint` that ranks them.
        checkpoint_score_order: "max" or "min", whichever is best.
    """

    num_to_keep: int | None = None
    checkpoint_score_attribute: str = "_timestamp"
    checkpoint_score_order: str = "max"

    def __post_init__(self) -> None:
        if self.num_to_keep is not None and not (isinstance(self.num_to_keep, Integral) and self.num_to_keep >= 0):
            raise ConfigError(f"num_to_keep must be None or a whole number of at least 0, not {self.num_to_keep!r}.")
        if self.checkpoint_score_order not in ("max", "min"):
            raise ConfigError(unknown("checkpoint_score_order", self.checkpoint_score_order, ["max", "min"]))

    def score(self, state: Mapping[str, Any]) -> float | None:
        """The score among the keywords in `state`, or None if that is NaN or there is no use for one."""
        name = self.checkpoint_score_attribute
        if self.num_to_keep == 0:
            return None
        if name not in state:
            raise ConfigError(
                f"The checkpoint_score_attribute {name!r} is not among save_checkpoint's keywords: {listed(state)}."
            )
        try:
            score = float(state[name].item() if hasattr(state[name], "item") else state[name])
        except (TypeError, ValueError, RuntimeError):
            raise ConfigError(
                f"The checkpoint_score_attribute {name!r} must be a number, not {state[name]!r}."
            ) from None
        return None if math.isnan(score) else score


def new_store(folder: Location | None, strategy: CheckpointStrategy) -> CheckpointStore:
    return CheckpointStore(folder, keep=strategy.num_to_keep, **_NAMING)


def keep(store: CheckpointStore, strategy: CheckpointStrategy, checkpoint: Checkpoint) -> None:
    score, sign = checkpoint.info["score"], 1 if strategy.checkpoint_score_order == "max" else -1
    store.add(checkpoint, merit=-math.inf if score is None else sign * score)


def read_state(path: str | os.PathLike[str], *, allow_pickle: bool, storage_options: Any = None) -> dict[str, Any]:
    return load_state(Location.of(path, storage_options), allow_pickle=allow_pickle, **_NAMING)


def as_checkpoint(given: Any, *, allow_pickle: bool, storage_options: Any = None) -> Checkpoint | None:
    """A run's `checkpoint` argument."""
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        given = read_state(given, allow_pickle=allow_pickle, storage_options=storage_options)
    if not isinstance(given, Mapping):
        raise ConfigError(f"checkpoint must be a dict or a path, not a {type(given).__name__}.")
    return Checkpoint.of(given, allow_pickle=allow_pickle)
