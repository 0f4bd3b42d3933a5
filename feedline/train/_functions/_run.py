"""The driver's side of one run of a training function."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Any, Self

from feedline._workers import Executor
from feedline.errors import ConfigError, TrainingError
from feedline.loader import Dataset, PreparedData, SharedTable, share
from feedline.runs import Checkpoint
from feedline.train._functions._worker import Job
from feedline.train._messages import Round
from feedline.train._monitor import Monitor


def bound(train_func: Callable[..., Any], config: Any) -> Callable[[], Any]:
    """The training function with its config, if it takes one."""
    if not callable(train_func):
        raise ConfigError(f"train_func must be a function, not a {type(train_func).__name__}.")
    signature = inspect.signature(train_func)
    for arguments in ([{} if config is None else config], []):
        with contextlib.suppress(TypeError):
            signature.bind(*arguments)
            return partial(train_func, *arguments)
    raise ConfigError(f"train_func must take one argument, config, or none, but its signature is {signature}.")


@contextlib.contextmanager
def sharing(dataset: Any, before_tasks: Callable[[], None] | None = None) -> Iterator[dict[str | None, SharedTable]]:
    """A run's `dataset` argument, as the tables that `get_dataset_shard` looks up."""
    default: str | None
    if isinstance(dataset, PreparedData):
        named, default = {part.name: part for part in (dataset.train, dataset.validation, dataset.test)}, "train"
    elif isinstance(dataset, Mapping):
        named, default = dict(dataset), next(iter(dataset)) if len(dataset) == 1 else None
    else:
        default = dataset.name if isinstance(dataset, Dataset) else "train"
        named = {default: dataset}
    with contextlib.ExitStack() as held:
        tables: dict[str | None, SharedTable] = {
            name: held.enter_context(share(data, before_tasks=before_tasks))
            for name, data in named.items()
            if data is not None
        }
        yield tables | ({None: tables[default]} if default in tables else {})


@dataclasses.dataclass(frozen=True)
class FunctionRun:
    executor: Executor
    job: Job
    monitor: Monitor

    def events(self) -> Generator[Round | Checkpoint, None, None]:
        """The workers wait while the caller holds a round or a checkpoint, and stop if it closes the generator."""
        with contextlib.closing(self.executor.stream(self._attempt)) as stream:
            for rank, message in stream:
                yield from self.monitor.handle(rank, message)

    def _attempt(self) -> Job:
        return dataclasses.replace(self.job, checkpoint=self.monitor.checkpoint, rounds_done=self.monitor.rounds)


class TrainingIterator:
    """Yields each round of reports, as a list by rank. Training waits for the next round to be asked for.

    Args:
        run: What `Trainer.run_iterator` has set up.
        held: Closed when the run ends.
    """

    def __init__(self, run: FunctionRun, held: contextlib.ExitStack) -> None:
        self._monitor, self._held = run.monitor, held
        self._events = held.enter_context(contextlib.closing(run.events()))
        self._finished = self._succeeded = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Round:
        if not self._finished:
            try:
                for event in self._events:
                    if not isinstance(event, Checkpoint):
                        return event
            except BaseException:
                self.close()
                raise
            self._succeeded = True
            self.close()
        raise StopIteration

    def is_finished(self) -> bool:
        return self._finished

    def get_final_results(self, force: bool = False) -> list[Any] | None:
        """The workers' return values, or None while they run.

        Args:
            force: Whether to run them to the end first, passing over their reports.
        """
        if force:
            deque(self, maxlen=0)
        if self._finished and not self._succeeded:
            raise TrainingError("The run failed or was stopped, so it has no results.")
        return [value for _, value in sorted(self._monitor.lockstep.returned.items())] if self._finished else None

    def close(self) -> None:
        """Stop the run, if it has not ended."""
        self._finished = True
        self._held.close()


SGDIterator = TrainingIterator
