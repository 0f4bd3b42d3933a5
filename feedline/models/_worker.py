"""What a model may ask of the worker on which it is fitted."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self, TypeVar

T = TypeVar("T")


class Worker(Protocol):
    """One worker's place in its group, and its line to the driver."""

    @property
    def rank(self) -> int:
        """From 0."""

    @property
    def world_size(self) -> int:
        """How many workers there are."""

    @property
    def address(self) -> str:
        """Where the other workers reach this one: loopback, unless the cluster has several machines."""

    def gather(self, value: T) -> list[T]:
        """Every worker's `value`, by rank. All must call this together."""

    def interrupted(self) -> bool:
        """Whether the user has asked for a checkpoint and a stop. All must call this together."""

    def keep_alive(self) -> None:
        """Say that this worker is not frozen."""

    def show_progress(self, name: str, done: int, total: int | None, unit: str) -> None:
        """Move the progress bar. From then on, Ctrl-C waits for a checkpoint, and silence counts as a freeze."""

    def announce(self, record: dict[str, Any]) -> None:
        """Hand a finished epoch to the callbacks."""

    def store(self, step: int, state: Callable[[], dict[str, Any]]) -> None:
        """Have the driver keep rank 0's `state()` as a checkpoint, if it keeps any."""

    def fit_module(self, model: Any, training: Any) -> None:
        """Run the one loop for torch modules, as `TorchModel.fit` does."""

    def for_member(self, *, alone: bool, on_step: Callable[[], None] | None = None) -> AbstractContextManager[Self]:
        """This worker with no progress bar, callbacks or checkpoints; if `alone`, as rank 0 of a group of one.

        A copy that is pickled for another process is good for this alone.
        """


class StopTraining(BaseException):
    """Ends `fit` at a checkpoint, because the user interrupted it."""
