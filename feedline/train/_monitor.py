"""The driver's side of `ModelTrainer.train`: it shows progress, calls callbacks and keeps checkpoints."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any, Self

from feedline._support.progress import Stage, stage
from feedline._workers import WorkerGroup
from feedline.runs import Checkpoint, RunWriter
from feedline.train._callback import Note, TrainingCallback, stamp
from feedline.train._job import Advanced, EpochEnded
from feedline.train._signals import SignalGuard

logger = logging.getLogger("feedline")


class Monitor:
    def __init__(
        self,
        group: WorkerGroup,
        *,
        rows: int,
        callbacks: Sequence[TrainingCallback],
        writer: RunWriter | None,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.checkpoint = checkpoint
        """The latest, from which a restart goes on."""
        self.signals = SignalGuard(group.interrupt)
        self._group, self._rows, self._callbacks, self._writer = group, rows, callbacks, writer
        self._open_stage = contextlib.ExitStack()
        self._stage: Stage | None = None
        self._announced_epoch = 0

    def __call__(self, _rank: int, message: object) -> None:
        if isinstance(message, Advanced):
            if self._writer:  # From here on there is something to save, and somewhere to save it.
                self.signals.arm()
            self._show(message.epoch, message.rows)
        elif isinstance(message, EpochEnded):
            self._announce(message.record)
        elif isinstance(message, Note):
            message.deliver(self._callbacks)
        elif isinstance(message, Checkpoint):
            if self._writer:
                self._writer.save_checkpoint(message)
            self.checkpoint = message

    def _show(self, epoch: int, rows: int, note: str | None = None) -> None:
        if self._stage is None or self._stage.name != f"Epoch {epoch}":
            self._open_stage.close()
            self._stage = self._open_stage.enter_context(stage(f"Epoch {epoch}", self._rows))
        self._stage.advance(max(0, rows - self._stage.done), note)

    def _announce(self, record: dict[str, Any]) -> None:
        note = f"loss {record['train_loss']:.4g}"
        if "validation_loss" in record:
            note += f", validation loss {record['validation_loss']:.4g}"
        self._show(record["epoch"], record["rows"], note)
        self._open_stage.close()
        self._stage = None
        if record["epoch"] <= self._announced_epoch:  # Redone after a restart.
            return
        self._announced_epoch = record["epoch"]
        logger.debug("Epoch %d: %s", record["epoch"], note)
        stamped = record | stamp(record["epoch"], record["seconds"])
        for callback in self._callbacks:
            callback.handle_result([dict(stamped) for _ in range(len(self._group))])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.signals.disarm()
        self._open_stage.close()
