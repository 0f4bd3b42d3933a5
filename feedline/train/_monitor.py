"""The driver's side of every kind of training: it shows progress, calls callbacks and keeps checkpoints."""

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

from feedline._storage import Location
from feedline._support.extras import require
from feedline._support.progress import Stage, listening, stage
from feedline._workers import Restarted, Returned, SignalGuard, WorkerGroup
from feedline.runs import Checkpoint
from feedline.train._callbacks import Callbacks
from feedline.train._functions._lockstep import Lockstep
from feedline.train._messages import (
    EpochEnded,
    ItemsWanted,
    Progress,
    Reported,
    Round,
    Saved,
    SavedAlone,
    SaveFile,
    stamp,
)

logger = logging.getLogger("feedline")


class Monitor:
    """The listener of one run, through any restarts.

    Args:
        group: The workers.
        callbacks: Told of each epoch, or round of reports, once.
        checkpoint: What the run starts from.
        keep: Stores each new checkpoint.
        defer_signals: Whether Ctrl-C and SIGTERM wait for a checkpoint, once training has begun.
        feeder: Answers `ItemsWanted` through `feed(rank)`, and has `restart()`.
        epochs_before: Epochs that the callbacks' `_training_iteration` does not count.
        use_tqdm: Whether to draw progress bars.
        log: Takes a line for each epoch.
    """

    def __init__(
        self,
        group: WorkerGroup,
        callbacks: Callbacks | None = None,
        *,
        checkpoint: Checkpoint | None = None,
        keep: Callable[[Checkpoint], object] | None = None,
        defer_signals: bool = False,
        feeder: Any = None,
        epochs_before: int = 0,
        use_tqdm: bool = False,
        log: Callable[..., None] = logger.debug,
    ) -> None:
        self.checkpoint = checkpoint
        """The latest, from which a restart goes on."""
        self.epochs: dict[int, EpochEnded] = {}
        self.rounds = 0
        self.lockstep = Lockstep(group)
        self.signals = SignalGuard(group.interrupt)
        self._group, self._callbacks, self._store, self._feeder = group, callbacks or Callbacks(None), keep, feeder
        self._defer_signals, self._epochs_before, self._log = defer_signals, epochs_before, log
        self._tqdm = require("tqdm.auto", "torch").tqdm if use_tqdm else None
        self._open_stage = contextlib.ExitStack()
        self._stage: Stage | None = None

    def __call__(self, rank: int, message: object) -> None:
        deque(self.handle(rank, message), maxlen=0)

    def handle(self, rank: int, message: object) -> Iterator[Round | Checkpoint]:
        """Act on a message. Yields the round of reports, or the checkpoint, that a training function's completes."""
        match message:
            case Progress():
                self._show(message)
            case EpochEnded():
                self._end_epoch(message)
            case Checkpoint():
                self._keep(message)
            case SaveFile(path, data, storage_options):
                Location.of(path, storage_options or self._callbacks.storage_options).write_bytes(data)
            case ItemsWanted():
                self._feeder.feed(rank)
            case Reported(metrics):
                yield from map(self._announce, self.lockstep.reported(rank, metrics))
            case Saved(checkpoint):
                yield from map(self._keep, self.lockstep.saved(rank, checkpoint))
            case SavedAlone():
                yield from map(self._keep, self.lockstep.unkept())
            case Returned(value):
                self.lockstep.finished(rank, value)
            case Restarted():
                self.lockstep = Lockstep(self._group)
                if self._feeder:
                    self._feeder.restart()

    def _show(self, progress: Progress) -> None:
        if self._defer_signals:  # From here on there is something to save.
            self.signals.arm()
        if self._stage is None or self._stage.name != progress.name or progress.done < self._stage.done:
            self._close_stage()
            if self._tqdm:
                bar = self._tqdm(desc=progress.name, total=progress.total, unit=progress.unit.removesuffix("s"))
                self._open_stage.enter_context(bar)
                self._open_stage.enter_context(listening(lambda shown: _move(bar, shown)))
            self._stage = self._open_stage.enter_context(stage(progress.name, progress.total, progress.unit))
        self._stage.advance(progress.done - self._stage.done, progress.note)

    def _end_epoch(self, ended: EpochEnded) -> None:
        record, epoch = ended.record, ended.record["epoch"]
        if ended.checkpoint:
            self._keep(ended.checkpoint)
        if self._stage:
            losses = {"loss": record["train_loss"], "validation loss": record.get("validation_loss")}
            self._stage.note = ", ".join(f"{name} {loss:.4g}" for name, loss in losses.items() if loss is not None)
        self._close_stage()
        redone = epoch in self.epochs  # After a restart.
        self.epochs[epoch] = EpochEnded(record, ended.by_rank)
        if not redone:
            self._log("Finished epoch %d: %s", epoch, record)
            added = stamp(epoch - self._epochs_before, record.get("seconds", ended.seconds))
            self._announce([each | added for each in ended.by_rank or [record] * len(self._group)])

    def _announce(self, reports: Round) -> Round:
        self.rounds += 1
        self._callbacks.announce(reports)
        return reports

    def _keep(self, checkpoint: Checkpoint) -> Checkpoint:
        if self._store:
            self._store(checkpoint)
        self.checkpoint = checkpoint
        return checkpoint

    def _close_stage(self) -> None:
        self._open_stage.close()
        self._stage = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.signals.disarm()
        self._close_stage()


def _move(bar: Any, shown: Stage) -> None:
    bar.set_postfix_str(shown.note, refresh=False)
    bar.update(shown.done - bar.n)
