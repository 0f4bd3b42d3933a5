"""Which of a training function's checkpoints are kept, and how one is read back."""

from __future__ import annotations

import math
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from feedline._storage import Location
from feedline._support.messages import listed, unknown
from feedline.errors import CacheError, ConfigError, SourceNotFoundError
from feedline.runs import Checkpoint, CheckpointStore

_PICKLE_START = b"\x80"


@dataclass(frozen=True)
class CheckpointStrategy:
    """Keep the `num_to_keep` best checkpoints on disk, by one keyword of `save_checkpoint`. None keeps them all."""

    num_to_keep: int | None = None
    checkpoint_score_attribute: str = "_timestamp"
    checkpoint_score_order: str = "max"

    def __post_init__(self) -> None:
        if self.num_to_keep is not None and not (isinstance(self.num_to_keep, Integral) and self.num_to_keep >= 0):
            raise ConfigError(f"num_to_keep must be None or a whole number of at least 0, not {self.num_to_keep!r}.")
        if self.checkpoint_score_order not in ("max", "min"):
            raise ConfigError(unknown("checkpoint_score_order", self.checkpoint_score_order, ["max", "min"]))

    def score(self, state: Mapping[str, Any]) -> float | None:
        """The state's score, or None if that is NaN or there is no use for one."""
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


class Keeper:
    """One run's checkpoints. The latest and the best stay in memory, whatever is on disk."""

    def __init__(self, folder: Location | None, strategy: CheckpointStrategy, first: Checkpoint | None) -> None:
        self.strategy = strategy
        self.latest = first
        self.best: Checkpoint | None = None
        self.best_location: Location | None = None
        self._store = _store(folder) if folder and strategy.num_to_keep != 0 else None
        self._count = 0
        self._merits: dict[int, float] = {}

    def keep(self, checkpoint: Checkpoint) -> None:
        self.latest = checkpoint
        if self._store is None:
            return
        self._count = number = self._count + 1
        score, sign = checkpoint.info["score"], 1 if self.strategy.checkpoint_score_order == "max" else -1
        self._merits[number] = -math.inf if score is None else sign * score
        ranked = sorted(self._merits, key=lambda each: -self._merits[each])  # The earlier wins a tie.
        kept = ranked[: self.strategy.num_to_keep]
        if number in kept:
            location = self._store.save(number, checkpoint)
            if number == kept[0]:
                self.best, self.best_location = checkpoint, location
        for dropped in ranked[len(kept) :]:
            del self._merits[dropped]
            self._store.remove(dropped)


def read_state(path: str | os.PathLike[str], *, allow_pickle: bool) -> dict[str, Any]:
    """A checkpoint's folder, a folder of them (the newest counts), or a file that Ray Train 1.x wrote."""
    location = Location.of(path)
    if not location.exists():
        raise SourceNotFoundError(f"There is no checkpoint at {location}: the path does not exist.")
    if not location.fs.isfile(location.path):
        return (_store(location).latest() or Checkpoint.read(location)).state(allow_pickle=allow_pickle)
    if location.read_bytes(0, 1) != _PICKLE_START:
        raise CacheError(f"{location} is no checkpoint. Give a checkpoint's folder, such as best_checkpoint_path.")
    if not allow_pickle:
        raise ConfigError(
            f"{location} is a pickle, and loading one runs code. If you trust it, pass allow_pickle=True."
        )
    return pickle.loads(location.read_bytes())


def as_checkpoint(given: Any, *, allow_pickle: bool) -> Checkpoint | None:
    """A run's `checkpoint` argument."""
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        given = read_state(given, allow_pickle=allow_pickle)
    if not isinstance(given, Mapping):
        raise ConfigError(f"checkpoint must be a dict or a path, not a {type(given).__name__}.")
    return Checkpoint.of(given, allow_pickle=allow_pickle)


def _store(folder: Location) -> CheckpointStore:
    return CheckpointStore(folder, prefix="checkpoint_", digits=6)
