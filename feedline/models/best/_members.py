"""The members, in the order in which they are worth their time, and the fitting of one on one fold."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline._support.extras import installed, missing_extra, require
from feedline._support.hashing import derive_key
from feedline.errors import ConfigError, FeedlineError
from feedline.loader import subset
from feedline.models._model import Training
from feedline.models._registry import create_model, pack
from feedline.models.best._pool import SCANNED_ROWS, Fold
from feedline.preprocessing import Preprocessor


@dataclass(frozen=True)
class Member:
    name: str
    type: str
    options: dict[str, Any]
    learning_rate: float | None = None
    cost: float = 1.0
    """Its time, roughly, over that of the first member of its type."""


MEMBERS = (
    Member("trees", "gbm", {"members": 2}),
    Member("network", "network", {"members": 4}),
    Member("shallow trees", "gbm", {"members": 1, "max_depth": 3, "colsample": 0.3}, 0.05, cost=0.5),
    Member("deep trees", "gbm", {"members": 1, "max_depth": 10, "colsample": 0.25, "l2": 5, "subsample": 0.6}, 0.03),
    Member("deep network", "network", {"members": 2, "width": 256, "depth": 3, "dropout": 0.15}, 4e-3, cost=1.4),
    Member("shallow network", "network", {"members": 2, "depth": 1, "dropout": 0.3}, cost=0.9),
    Member("additive trees", "gbm", {"members": 1, "max_depth": 1, "colsample": 0.5}, 0.15, cost=0.5),
    Member("greedy trees", "gbm", {"members": 1, "max_depth": 7, "colsample": 0.9, "min_child_weight": 4}, 0.04),
    Member("wide network", "network", {"members": 4, "width": 384, "dropout": 0.3}, 3e-3, cost=2),
)
_LIBRARIES = {"gbm": "xgboost", "network": "torch"}
_MANY_ROWS = 100_000
"""From here on, a model that averages several of its own costs much and gains little."""


def reasons_against(preprocessor: Preprocessor) -> dict[str, FeedlineError]:
    """For each type of member that cannot be fitted, why not."""
    reasons: dict[str, FeedlineError] = {}
    for name, library in _LIBRARIES.items():
        try:
            create_model(name, preprocessor)
        except ConfigError as error:
            reasons[name] = error
        else:
            reasons |= {} if installed(library) else {name: missing_extra(library, "best")}
    return reasons


def suitable_members(types: Collection[str], rows: int) -> list[Member]:
    lean = {"members": 1} if rows > _MANY_ROWS else {}
    return [replace(each, options=each.options | lean) for each in MEMBERS if each.type in types]


@dataclass(frozen=True)
class Fit:
    """A member on one fold, as plain data for a checkpoint."""

    model: dict[str, Any] | None
    """Packed. None if it is only there to be scored."""
    outputs: dict[str, np.ndarray]
    """For the fold's scored rows."""
    train_loss: float
    seconds: float
    scoring_seconds: float


@dataclass(frozen=True)
class Task:
    """It can be sent to another process."""

    training: Training
    """Its training set is the pool."""
    member: Member
    number: int
    fold: Fold
    predicts: bool
    threads: int
    deadline: float | None
    """By `time.time`, which the processes of one machine share."""

    def __call__(self, on_step: Callable[[], None] | None = None) -> Fit:
        import_libraries([self.member.type])
        training, member, began = self.training, self.member, time.monotonic()
        rows = training.training_set
        model = create_model({"type": member.type, **member.options}, rows.preprocessor)
        with _thread_limit(member.type, self.threads):
            sets = subset(rows, self.fold.learning), subset(rows, self.fold.stopping)
            standings = training.fit_member(model, *sets, alone=True, on_step=on_step, **self._settings())
            fitted = time.monotonic()
            batches = subset(rows, self.fold.scored).scan(SCANNED_ROWS)
            scored = [model.score(model.inputs_of(batch)) for batch in batches]
        names = scored[0] if scored else ()
        outputs = {name: np.concatenate([each[name] for each in scored], dtype=np.float32) for name in names}
        loss, now = standings.history[standings.best_epoch - 1]["train_loss"], time.monotonic()
        return Fit(pack(model) if self.predicts else None, outputs, loss, now - began, now - fitted)

    def _settings(self) -> dict[str, Any]:
        given = self.training.settings
        names = {"epochs", "max_steps", "early_stop"}
        names |= {"batch_size", "learning_rate", "use_mixed_precision"} if self.member.type == "network" else set()
        return {
            "learning_rate": self.member.learning_rate,
            **given.model_dump(include=names, exclude_none=True),
            "seed": derive_key(given.seed, self.member.name, self.number) >> 1,
            "time_limit": self.deadline and max(self.deadline - time.time(), 1e-3),
        }


def import_libraries(types: Iterable[str]) -> None:
    """It takes seconds, which should not count as a member's. Torch imports much when it makes its first optimizer."""
    for name in types:
        library = require(_LIBRARIES[name], "best")
        if name == "network":
            library.optim.SGD([library.zeros(1, requires_grad=True)])


@contextlib.contextmanager
def _thread_limit(type: str, threads: int) -> Iterator[None]:
    library = require(_LIBRARIES[type], "best")
    with contextlib.ExitStack() as limit:
        if type == "gbm":
            limit.enter_context(library.config_context(nthread=threads))
        else:
            limit.callback(library.set_num_threads, library.get_num_threads())
            library.set_num_threads(threads)
        yield
