"""What a training function may call. Outside a worker, these act as rank 0 of 1 with nobody listening."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from feedline._support.extras import loaded
from feedline._support.messages import listed, unknown
from feedline._support.nested import map_leaves
from feedline._workers import current, rejoin_if_left
from feedline.errors import TrainingError
from feedline.loader import Shard, SharedTable
from feedline.runs import Checkpoint
from feedline.train._devices import for_driver
from feedline.train._functions._keeping import CheckpointStrategy
from feedline.train._functions._lockstep import reset_lockstep, send_in_step
from feedline.train._functions._stragglers import refusing_lone_collectives
from feedline.train._messages import Reported, Saved, SavedAlone, stamp


class UnknownShardError(TrainingError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(frozen=True)
class Job:
    """Call it on every worker."""

    function: Callable[[], Any]
    tables: Mapping[str | None, SharedTable]
    """By name. The one under None is what is meant when no name is given."""
    strategy: CheckpointStrategy
    allow_pickle: bool
    checkpoint: Checkpoint | None = None
    rounds_done: int = 0
    """Before a restart."""

    def __call__(self) -> Any:
        global _session
        _session = Session(self, self.checkpoint)
        reset_lockstep()
        rejoin_if_left()
        try:
            with refusing_lone_collectives():
                return for_driver(_unwrapped(self.function()))
        finally:
            _session = Session()


@dataclass(eq=False)
class Session:
    """One call of a training function."""

    job: Job | None = None
    checkpoint: Checkpoint | None = None
    amp: bool | None = None
    """Whether torch models use mixed precision; None until that is settled."""
    reported_at: float = field(default_factory=time.monotonic)
    reports: int = 0


_session = Session()


def session() -> Session:
    return _session


def report(**metrics: Any) -> None:
    """Pass results to the callbacks, or to the iterator. Every worker must call this equally often.

    Args:
        **metrics: Any values, by name.
    """
    if _session.job is None:
        return
    _session.reports += 1
    added = stamp(_session.job.rounds_done + _session.reports, time.monotonic() - _session.reported_at)
    send_in_step(Reported(added | for_driver(map_leaves(_detached, metrics))))
    _session.reported_at = time.monotonic()


def save_checkpoint(*, allow_pickle: bool = False, **state: Any) -> None:
    """Keep rank 0's `state`, for `load_checkpoint` after a restart and for the trainer.

    Args:
        allow_pickle: Whether the state may hold any object.
        **state: Tensors, arrays and plain values, in any nesting.
    """
    if (job := _session.job) is None:
        return
    state = {name: _unwrapped(value) for name, value in state.items()} | {"_timestamp": time.time()}
    leads = current().rank == 0
    info = {"score": job.strategy.score(state)} if leads else {}
    allow_pickle = allow_pickle or job.allow_pickle
    _session.checkpoint = Checkpoint.of(for_driver(state) if allow_pickle else state, info, allow_pickle=allow_pickle)
    if not send_in_step(Saved(_session.checkpoint if leads else None)) and leads:
        current().send(SavedAlone(), wait=True)


def load_checkpoint() -> dict[str, Any] | None:
    """What this worker saved last; before that, the checkpoint that it was started or restarted from, or None."""
    # Whatever came from a file was checked against `allow_pickle` on the driver.
    return _session.checkpoint.state(allow_pickle=True) if _session.checkpoint else None


def get_dataset_shard(dataset_name: str | None = None) -> Shard | None:
    """This worker's rows of the run's `dataset`, or None if it has none.

    Args:
        dataset_name: Its key, if `dataset` is a dict of several.
    """
    if _session.job is None or not (tables := _session.job.tables):
        return None
    if dataset_name not in tables:
        names = [name for name in tables if name is not None]
        raise UnknownShardError(
            f"The run has several data sets. Give get_dataset_shard one of: {listed(names)}."
            if dataset_name is None
            else unknown("data set", dataset_name, names)
        )
    return Shard(tables[dataset_name], world_rank(), world_size())


def world_rank() -> int:
    return current().rank


def local_rank() -> int:
    """This worker's rank among those on its node."""
    return current().local_rank


def world_size() -> int:
    return current().world_size


def _detached(value: Any) -> Any:
    """The driver has no use for a tensor's graph."""
    if (torch := loaded("torch")) and isinstance(value, torch.Tensor):
        return value.detach()
    return _unwrapped(value)


def _unwrapped(value: Any) -> Any:
    """A DistributedDataParallel model cannot be loaded outside its group."""
    torch = loaded("torch")
    return value.module if torch and isinstance(value, torch.nn.parallel.DistributedDataParallel) else value
