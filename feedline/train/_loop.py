"""The one training loop: epochs, steps, validation, checkpoints and stopping."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from feedline.errors import DataError
from feedline.train._callbacks import Hooks
from feedline.train._messages import EpochEnded, Progress, Schedule
from feedline.train._runner import Runner


class TrainingLoop(ABC):
    """Every worker runs it. A front supplies the batches, the epoch's figures and the checkpoint."""

    def __init__(self, runner: Runner, hooks: Hooks, schedule: Schedule) -> None:
        self.runner, self.schedule = runner, schedule
        runner.hooks, runner.stop = hooks, False

    def run(self) -> bool:
        """Train from where the runner stands. Returns False if the driver interrupted it, after a checkpoint."""
        runner, schedule, every = self.runner, self.schedule, self.schedule.checkpoint_every
        runner.call_hooks("before_run")
        # A resumed run may have nothing left to do but to judge a last, short epoch.
        while not runner.anyone_stops() and (runner.totals.steps or not self.finished()):
            self.begin_epoch()
            runner.call_hooks("before_train_epoch")
            if runner.anyone_stops():
                break

            began = time.perf_counter()
            with contextlib.closing(runner.train(self.batches(), self._steps_left(), self.progress)) as steps:
                for _ in steps:
                    if every and runner.global_step % every == 0 and runner.totals.steps < schedule.steps_per_epoch:
                        self.save()
            runner.timers.add("train_epoch", time.perf_counter() - began)
            if not runner.totals.steps:
                raise DataError("The training data gave no batches. Check that it has more rows than drop_last drops.")
            runner.check_weights()

            interrupted = runner.anyone(runner.context.interrupted)
            if runner.totals.steps < schedule.steps_per_epoch:
                self.save()  # Before a part of an epoch is judged, so that a longer run can go on as if unbroken.
                if interrupted and not self.finished():
                    return False

            ended = self.validate_and_summarize()
            runner.epoch_stats = dict(ended.record)
            runner.hooks.main.on_lr_adjust(runner)
            runner.epochs += 1
            runner.call_hooks("after_train_epoch")
            runner.reset_totals()
            self.report(ended)

            ending = runner.anyone_stops() or interrupted or self.finished()
            if ending or not every or runner.global_step % every == 0:
                self.save()
            if interrupted and not self.finished():
                return False
        runner.call_hooks("after_run")
        return True

    def finished(self) -> bool:
        runner, schedule = self.runner, self.schedule
        ends = ((runner.epochs, schedule.last_epoch), (runner.global_step, schedule.last_step))
        return any(last is not None and done >= last for done, last in ends)

    def begin_epoch(self) -> None:  # noqa: B027
        """Before the epoch's hooks."""

    @abstractmethod
    def batches(self) -> Iterable[Any]:
        """This worker's batches for what is left of the epoch."""

    @abstractmethod
    def progress(self, steps: int, total: int | None) -> Progress: ...

    @abstractmethod
    def validate_and_summarize(self) -> EpochEnded: ...

    def report(self, ended: EpochEnded) -> None:
        self.runner.send(ended)

    def save(self) -> None:  # noqa: B027
        """Send the driver a checkpoint of this step. Every worker is called."""

    def _steps_left(self) -> int | None:
        last = self.schedule.last_step
        return 0 if self.finished() else None if last is None else last - self.runner.global_step
