"""What a training function may call. Outside a worker, these act as rank 0 of 1 with nobody listening."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from feedline._support.messages import listed, unknown
from feedline._workers import current, rejoin_if_left
from feedline.errors import TrainingError
from feedline.runs import Checkpoint
from feedline.train._callback import stamp
from feedline.train._functions._keeping import CheckpointStrategy
from feedline.train._functions._stragglers import refusing_lone_collectives
from feedline.train._nested import map_leaves
from feedline.train._shards import Shard, SharedTable

_PATIENCE_SECONDS = 5.0
"""How long a call waits for the other ranks' same call. Not for ever: they may be in a collective, waiting for us."""


@dataclass(frozen=True)
class Reported:
    metrics: dict[str, Any]


@dataclass(frozen=True)
class Saved:
    checkpoint: Checkpoint | None
    """Only from rank 0."""


@dataclass(frozen=True)
class WentOn:
    """Rank 0 has stopped waiting for the others to save."""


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
        rejoin_if_left()
        try:
            with refusing_lone_collectives():
                return _unwrapped(self.function())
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
    calls: Counter[type] = field(default_factory=Counter)
    _matched: Counter[type] = field(default_factory=Counter)
    _changed: threading.Condition = field(default_factory=threading.Condition)

    def send_together(self, message: Reported | Saved) -> bool:
        """Send, and keep in step with the other ranks, so that a restart finds them all at one place."""
        kind = type(message)
        self.calls[kind] = number = self.calls[kind] + 1
        current().send(message, wait=True)
        with self._changed:
            # A rank that is already a whole call ahead does not wait again.
            patience = _PATIENCE_SECONDS if self._matched[kind] >= number - 1 else 0
            return self._changed.wait_for(lambda: self._matched[kind] >= number, patience)

    def release(self, kind: type, number: int) -> None:
        with self._changed:
            if number <= self.calls[kind]:  # Otherwise it was meant for an earlier run.
                self._matched[kind] = max(self._matched[kind], number)
                self._changed.notify_all()


_session = Session()


def session() -> Session:
    return _session


def release(kind: type, number: int) -> None:
    """The driver's word that it has every rank's `number`-th message of this kind."""
    _session.release(kind, number)


def report(**metrics: Any) -> None:
    """Pass results to the callbacks, or to the iterator. Every worker must call this equally often."""
    if _session.job is None:
        return
    iteration = _session.job.rounds_done + _session.calls[Reported] + 1
    added = stamp(iteration, time.monotonic() - _session.reported_at)
    _session.send_together(Reported(added | map_leaves(_on_cpu, metrics)))
    _session.reported_at = time.monotonic()


def save_checkpoint(*, allow_pickle: bool = False, **state: Any) -> None:
    """Keep rank 0's `state`, for `load_checkpoint` after a restart and for the trainer."""
    if (job := _session.job) is None:
        return
    state = {name: _unwrapped(value) for name, value in state.items()} | {"_timestamp": time.time()}
    leads = current().rank == 0
    info = {"score": job.strategy.score(state)} if leads else {}
    _session.checkpoint = Checkpoint.of(state, info, allow_pickle=allow_pickle or job.allow_pickle)
    if not _session.send_together(Saved(_session.checkpoint if leads else None)) and leads:
        current().send(WentOn(), wait=True)


def load_checkpoint() -> dict[str, Any] | None:
    """What this worker saved last; before that, the checkpoint that it was started or restarted from, or None."""
    # Whatever came from a file was checked against `allow_pickle` on the driver.
    return _session.checkpoint.state(allow_pickle=True) if _session.checkpoint else None


def get_dataset_shard(dataset_name: str | None = None) -> Shard | None:
    """This worker's rows of the run's `dataset`, or None if it has none."""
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


def _on_cpu(value: Any) -> Any:
    """The driver may have no GPU, and no use for a tensor's graph."""
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return value.detach().cpu()
    return _unwrapped(value)


def _unwrapped(value: Any) -> Any:
    """A DistributedDataParallel model cannot be loaded outside its group."""
    torch = sys.modules.get("torch")
    return value.module if torch and isinstance(value, torch.nn.parallel.DistributedDataParallel) else value
