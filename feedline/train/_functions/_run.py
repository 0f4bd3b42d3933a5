"""The driver's side of one run of a training function."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Any, Self

from feedline._workers import Executor, RayGroup, Restarted, Returned
from feedline.errors import ConfigError, TrainingError
from feedline.loader import Dataset, PreparedData
from feedline.runs import Checkpoint
from feedline.train._functions._keeping import Keeper
from feedline.train._functions._worker import Job, Reported, Saved, WentOn, release
from feedline.train._shards import SharedTable, share

Round = list[dict[str, Any]]
"""One report from each worker, by rank."""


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


class FunctionRun:
    """Turns the workers' messages into rounds of reports and kept checkpoints."""

    def __init__(self, executor: Executor, job: Job, keeper: Keeper) -> None:
        assert isinstance(executor.group, RayGroup)
        self._executor, self._group, self._job, self._keeper = executor, executor.group, job, keeper
        self._rounds_done = 0
        self._forget()

    @property
    def results(self) -> list[Any]:
        return [self._returned[rank] for rank in sorted(self._returned)]

    def events(self) -> Generator[Round | Checkpoint, None, None]:
        """Run the job. The workers wait while the caller holds an event, and stop if it closes the generator."""
        with contextlib.closing(self._executor.stream(self._attempt)) as stream:
            for rank, message in stream:
                if isinstance(message, Restarted):
                    self._forget()
                elif isinstance(message, Reported):
                    yield from self._hear_report(rank, message.metrics)
                elif isinstance(message, Saved):
                    yield from self._hear_save(rank, message.checkpoint)
                elif isinstance(message, WentOn):
                    yield from self._keep()
                elif isinstance(message, Returned):
                    self._returned[rank] = message.value
                self._check_reports()

    def _attempt(self) -> Job:
        return dataclasses.replace(self._job, checkpoint=self._keeper.latest, rounds_done=self._rounds_done)

    def _forget(self) -> None:
        self._reports: dict[int, deque[dict[str, Any]]] = {}
        self._rounds = 0
        self._saves: dict[int, int] = {}
        self._unkept: Checkpoint | None = None
        self._returned: dict[int, Any] = {}

    def _hear_report(self, rank: int, metrics: dict[str, Any]) -> Iterator[Round]:
        self._reports.setdefault(rank, deque()).append(metrics)
        ranks = range(len(self._group))
        if all(self._reports.get(each) for each in ranks):
            self._rounds += 1
            self._rounds_done += 1
            yield [self._reports[each].popleft() for each in ranks]
            self._group.tell(release, Reported, self._rounds)

    def _hear_save(self, rank: int, checkpoint: Checkpoint | None) -> Iterator[Checkpoint]:
        self._saves[rank] = number = self._saves.get(rank, 0) + 1
        self._unkept = checkpoint or self._unkept
        if all(self._saves.get(each, 0) >= number for each in range(len(self._group))):
            yield from self._keep()
            self._group.tell(release, Saved, number)

    def _keep(self) -> Iterator[Checkpoint]:
        checkpoint, self._unkept = self._unkept, None
        if checkpoint:
            self._keeper.keep(checkpoint)
            yield checkpoint

    def _check_reports(self) -> None:
        finished = [rank for rank in self._returned if not self._reports.get(rank)]
        if finished and (ahead := [rank for rank, waiting in self._reports.items() if waiting]):
            raise TrainingError(
                f"The workers called report unequally often: rank {finished[0]} returned after {self._rounds} "
                f"report(s), and rank {ahead[0]} has made more. Call report on every worker, equally often."
            )


class TrainingIterator:
    """Yields each round of reports, as a list by rank. Training waits for the next round to be asked for."""

    def __init__(self, run: FunctionRun, held: contextlib.ExitStack) -> None:
        self._run, self._held = run, held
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
        """The workers' return values, or None while they run. `force` runs them to the end, passing over reports."""
        if force:
            deque(self, maxlen=0)
        if self._finished and not self._succeeded:
            raise TrainingError("The run failed or was stopped, so it has no results.")
        return self._run.results if self._finished else None

    def close(self) -> None:
        """Stop the run, if it has not ended."""
        self._finished = True
        self._held.close()


SGDIterator = TrainingIterator
