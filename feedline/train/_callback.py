"""What the driver tells about a run as it goes."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from feedline._storage import Location
from feedline.errors import ConfigError


class TrainingCallback:
    """Hears about a run, in the process that started it. Override what you need."""

    def start_training(self, logdir: str, config: dict[str, Any], **info: Any) -> None:
        """Called once, before the first step. `logdir` is the run's folder."""

    def handle_result(self, results: list[dict[str, Any]], **info: Any) -> None:
        """Called with each round of reports, as a list by rank."""

    def finish_training(self, error: bool = False, **info: Any) -> None:
        """Called once, however the run ends."""

    def _worker_hook(self) -> object:
        """A hook for the built-in loop, if this callback needs one there. The notes that it sends come to `_hear`."""
        return None

    def _hear(self, note: dict[str, Any]) -> None:
        pass


@dataclass(frozen=True)
class Note:
    """From a callback's hook on a worker."""

    content: dict[str, Any]

    def deliver(self, callbacks: Sequence[TrainingCallback]) -> None:
        for callback in callbacks:
            if isinstance(callback, TrainingCallback):
                callback._hear(self.content)


def worker_hooks(callbacks: Sequence[TrainingCallback]) -> list[object]:
    return [hook for each in callbacks if isinstance(each, TrainingCallback) and (hook := each._worker_hook())]


def checked_callbacks(callbacks: Any) -> list[TrainingCallback]:
    given = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks] if callbacks else []
    for callback in given:
        if isinstance(callback, type) or not hasattr(callback, "handle_result"):
            raise ConfigError(f"Each callback must be an instance of TrainingCallback, not {callback!r}.")
    return given


def stamp(iteration: int, seconds: float) -> dict[str, Any]:
    """What Ray Train adds to each report."""
    return {"_timestamp": time.time(), "_time_this_iter_s": seconds, "_training_iteration": iteration}


@contextlib.contextmanager
def notifying(callbacks: Sequence[TrainingCallback], folder: Location | None, config: dict[str, Any]) -> Iterator[None]:
    """Start each callback, and finish every one that started. Loggers write local files: in `folder` if it is local."""
    logdir = ""
    if callbacks:
        logdir = folder.path if folder and folder.is_local else tempfile.mkdtemp(prefix="feedline-logs-")
        os.makedirs(logdir, exist_ok=True)
    with contextlib.ExitStack() as started:
        for callback in callbacks:
            started.enter_context(_notifying(callback, logdir, config))
        yield


@contextlib.contextmanager
def _notifying(callback: TrainingCallback, logdir: str, config: dict[str, Any]) -> Iterator[None]:
    callback.start_training(logdir=logdir, config=config)
    try:
        yield
    except BaseException:
        callback.finish_training(error=True)
        raise
    callback.finish_training(error=False)
