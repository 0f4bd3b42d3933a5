"""What the driver tells about a run as it goes."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any


class TrainingCallback:
    """Hears about a run, in the process that started it. Override what you need."""

    def start_training(self, logdir: str, config: dict[str, Any], **info: Any) -> None:
        """Called once, before the first step. `logdir` is the run's folder."""

    def handle_result(self, results: list[dict[str, Any]], **info: Any) -> None:
        """Called with each round of reports, as a list by rank."""

    def finish_training(self, error: bool = False, **info: Any) -> None:
        """Called once, however the run ends."""


@contextlib.contextmanager
def notifying(callbacks: Sequence[TrainingCallback], logdir: str, config: dict[str, Any]) -> Iterator[None]:
    """Start each callback, and finish every one that started."""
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
