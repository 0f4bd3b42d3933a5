"""A training function as a trainable for Ray Tune."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline._execution import ray_cluster
from feedline._storage import Location
from feedline._support.extras import require
from feedline._workers import Executor, Scaling, check_feasible
from feedline.runs import Checkpoint
from feedline.train._functions._keeping import CheckpointStrategy, as_checkpoint
from feedline.train._functions._run import FunctionRun, bound, sharing
from feedline.train._functions._worker import Job
from feedline.train._messages import Round
from feedline.train._monitor import Monitor
from feedline.train.callbacks._values import plain

_KEPT_BY_TUNE = CheckpointStrategy(num_to_keep=0)


def trainable(
    new_executor: Callable[[], Executor],
    scaling: Scaling,
    train_func: Callable[..., Any],
    dataset: Any,
    allow_pickle: bool,
    held: contextlib.ExitStack,
) -> Any:
    """`held` takes the connection and the data, which must outlast the trials."""
    tune = require("ray.tune", "tune")
    bound(train_func, None)
    # Left to itself, Tune would start a Ray that listens on every interface.
    held.enter_context(ray_cluster.connect())
    check_feasible(scaling, scaling.worker_count())
    tables = held.enter_context(sharing(dataset))

    def trial(config: dict[str, Any], tables: Any) -> None:
        job = Job(bound(train_func, config), tables, _KEPT_BY_TUNE, allow_pickle)
        _run_trial(new_executor(), job)

    trial.__name__ = getattr(train_func, "__name__", "train_func")
    # The first bundle is for the trial's own process, which only passes messages on.
    bundles = [{}, *[scaling.worker_resources()] * scaling.worker_count()] if scaling.worker_resources() else None
    function = tune.with_parameters(trial, tables=tables)
    return tune.with_resources(function, tune.PlacementGroupFactory(bundles)) if bundles else function


def _run_trial(executor: Executor, job: Job) -> None:
    tune, first = require("ray.tune", "tune"), None
    if restored := tune.get_checkpoint():
        with restored.as_directory() as folder:
            first = as_checkpoint(folder, allow_pickle=job.allow_pickle)
    run = FunctionRun(executor, job, Monitor(executor.group, checkpoint=first))
    with executor, contextlib.closing(run.events()) as events:
        for metrics, checkpoint in paired(events):
            if checkpoint is None:
                tune.report(plain(metrics))
                continue
            with tempfile.TemporaryDirectory() as scratch:
                checkpoint.write(folder := Location.of(scratch) / "checkpoint")
                tune.report(plain(metrics), checkpoint=tune.Checkpoint.from_directory(folder.path))


def paired(events: Iterable[Round | Checkpoint]) -> Iterator[tuple[dict[str, Any], Checkpoint | None]]:
    """Rank 0's reports, each with the checkpoint saved just before or after it. Tune takes them only together."""
    metrics: dict[str, Any] = {}
    checkpoint, waiting, saves, saves_first = None, False, False, False
    for index, event in enumerate(events):
        if isinstance(event, Checkpoint):
            checkpoint, saves, saves_first = event, True, saves_first or not index
        else:
            if waiting:
                yield metrics, None
            metrics, waiting = event[0], True
        # A report waits for a checkpoint to follow, unless the function has shown that it saves none, or first.
        if waiting and (checkpoint or saves_first or (index and not saves)):
            yield metrics, checkpoint
            checkpoint, waiting = None, False
    if waiting or checkpoint:
        yield metrics, checkpoint
