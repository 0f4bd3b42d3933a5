"""The driver's side of a call: progress, the log, and each epoch's figures for the caller and its callbacks."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence
from typing import Any, Self

from feedline._support.extras import require
from feedline._support.progress import Stage, listening, stage
from feedline.train._callback import Note, TrainingCallback, stamp
from feedline.train._estimator._jobs import EpochDone, Figures, Stepped

logger = logging.getLogger("feedline.estimator")


class Reporter:
    def __init__(
        self, *, use_tqdm: bool = False, sync_stats: bool = True, callbacks: Sequence[TrainingCallback] = ()
    ) -> None:
        self.epochs: list[Figures] = []
        self._tqdm = require("tqdm.auto", "torch").tqdm if use_tqdm else None
        self._sync_stats, self._callbacks = sync_stats, callbacks
        self._open_stage = contextlib.ExitStack()
        self._stage: Stage | None = None

    def __call__(self, _rank: int, message: object) -> None:
        if isinstance(message, Stepped):
            self._show(message)
        elif isinstance(message, Note):
            message.deliver(self._callbacks)
        elif isinstance(message, EpochDone):
            self._close_stage()
            self.epochs.append(message.figures)
            logger.info("Finished epoch %d: %s", message.figures.overall["epoch"], message.figures.overall)
            added = stamp(len(self.epochs), message.seconds)
            for callback in self._callbacks:
                callback.handle_result([each | added for each in message.figures.of_each(synced=self._sync_stats)])

    def _show(self, progress: Stepped) -> None:
        if self._stage is None or self._stage.name != progress.name or progress.steps < self._stage.done:
            self._close_stage()
            if self._tqdm:
                bar = self._open_stage.enter_context(self._tqdm(desc=progress.name, total=progress.total, unit="step"))
                self._open_stage.enter_context(listening(lambda shown: _move(bar, shown)))
            self._stage = self._open_stage.enter_context(stage(progress.name, progress.total, "steps"))
        note = "" if progress.loss is None else f"loss {progress.loss:.4g}"
        self._stage.advance(progress.steps - self._stage.done, note)

    def _close_stage(self) -> None:
        self._open_stage.close()
        self._stage = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_stage()


def _move(bar: Any, shown: Stage) -> None:
    bar.set_postfix_str(shown.note, refresh=False)
    bar.update(shown.done - bar.n)
