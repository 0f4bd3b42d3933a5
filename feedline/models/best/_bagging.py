"""Carries out a plan on all the workers' slots. They meet several times a second, so that none waits for another."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from feedline._support.extras import installed
from feedline.models._model import Training
from feedline.models.best._members import Task
from feedline.models.best._plan import Plan
from feedline.models.best._pool import Pool
from feedline.models.best._slots import Key, Slots, worker_cores

_CHECKPOINT_SHARE = 0.05
"""Of the time. Each checkpoint holds all the fits so far."""
_WORTH_A_PROCESS = 10.0
"""Seconds of work. A process takes a few to start."""
_SLOT_BYTES = 4 << 30
"""Of the pool, times the slots: each keeps its own bins."""
_CLOSING_SHARE, _CLOSING_SECONDS = 0.02, 0.3
"""For blending and saving."""


class Bagging:
    def __init__(self, training: Training, pool: Pool, plan: Plan, state: Callable[[], dict[str, Any]]) -> None:
        """`state` gives a checkpoint's content."""
        self._training, self._pool, self._plan, self._state = training, pool, plan, state
        self._saved, self._checkpoint_due = len(plan.fits), 0.0
        pool_bytes = len(pool.rows) * pool.rows.stored.layout.row_bytes
        tasks = math.ceil(len(plan.members) * plan.folds / training.worker.world_size)
        self._most_slots = max(1, min(worker_cores(), tasks, _SLOT_BYTES // pool_bytes)) if installed("loky") else 1

    def run(self) -> None:
        training, plan, worker = self._training, self._plan, self._training.worker
        with Slots({each.type for each in plan.members}, training.settings.max_retries) as slots:
            finished: dict[Key, Any] = {}
            while True:
                if self._is_worth_more_processes():
                    slots.grow(self._most_slots)
                reports = worker.gather((finished, slots.free, len(slots), self._seconds_left()))
                all_finished, free, sizes, lefts = zip(*reports, strict=True)
                for key, fit in (each for own in all_finished for each in own.items()):
                    del plan.running[key]
                    plan.fits |= {key: fit} if fit else {}
                left = min(lefts) - plan.reserve
                # In turn, so that every worker has a task before any has two.
                for _, rank in sorted((turn, rank) for rank, count in enumerate(free) for turn in range(count)):
                    if (begun := plan.begin(left, sum(sizes))) and rank == worker.rank:
                        slots.begin(begun[0], self._task(*begun, len(slots)))
                over = not plan.running or (left <= 0 and bool(plan.result()[0]))
                worker.show_progress("Fitting members", len(plan.fits), len(plan.members) * plan.folds, "folds")
                self._save(now=over)
                if over:
                    return
                finished = slots.finished()

    def _seconds_left(self) -> float:
        limit = self._training.settings.time_limit or 0
        return self._training.seconds_left - _CLOSING_SHARE * limit - _CLOSING_SECONDS

    def _is_worth_more_processes(self) -> bool:
        training = self._training
        if training.settings.time_limit is not None and not (training.settings.epochs or self._plan.fits):
            return training.seconds_left > _WORTH_A_PROCESS
        work = self._plan.seconds_of_work / training.worker.world_size
        return min(work, training.seconds_left) > _WORTH_A_PROCESS

    def _task(self, key: Key, seconds: float, slots: int) -> Task:
        (member, number), training, pool = key, self._training, self._pool
        fold = pool.fold(number, self._plan.dealing(member))
        lean = replace(training, training_set=pool.rows, validation_set=None, checkpoint=None)
        # A network's rounding depends on its threads, and only a plan without a limit promises one answer.
        threads, deadline = (1, None) if seconds == math.inf else (worker_cores() // slots, time.time() + seconds)
        return Task(lean, self._plan.members[member], number, fold, pool.predicts(number), max(threads, 1), deadline)

    def _save(self, *, now: bool) -> None:
        training, worker, fits, began = self._training, self._training.worker, len(self._plan.fits), time.monotonic()
        due = fits > self._saved and (now or worker.gather(began >= self._checkpoint_due)[0])
        if due or worker.interrupted():
            training.save_checkpoint(fits, self._state())
            self._saved, self._checkpoint_due = fits, began + (time.monotonic() - began) / _CHECKPOINT_SHARE
