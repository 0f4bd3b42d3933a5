"""Where a worker runs its tasks side by side: a thread, and a process for each further core.

More threads would not do: on a small table, most of a member's time is Python's.
"""

import contextlib
import contextvars
import logging
import os
import signal
import threading
import time
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from typing import Any, Self

from feedline._execution import local_cpus
from feedline._support.extras import require
from feedline.errors import TrainingError
from feedline.models._worker import StopTraining
from feedline.models.best._members import Fit, Task, import_libraries

logger = logging.getLogger("feedline")

Key = tuple[int, int]
"""A member's number, and a fold's."""

_POLL_SECONDS = 0.1


def worker_cores() -> int:
    """The workers on one machine divide its cores through this variable."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(given), local_cpus()) if given.isdigit() and int(given) else local_cpus()


class Slots:
    def __init__(self, types: Collection[str], max_retries: int) -> None:
        """`types` are those of the members."""
        self._types, self._retries_left = types, max_retries
        self._thread = ThreadPoolExecutor(1, "feedline-member")
        self._idle: list[Any] = [self._thread]
        self._processes: list[Any] = []
        self._busy: dict[Future[Any], tuple[Any, Key | None]] = {}
        self._abandoned = threading.Event()

    def __len__(self) -> int:
        """With the processes that are still starting."""
        return 1 + len(self._processes)

    @property
    def free(self) -> int:
        return len(self._idle)

    def grow(self, count: int) -> None:
        """Start processes until there are `count` slots."""
        while len(self) < count:
            # Unlike the standard library's, these do not run the user's script again.
            process = require("loky", "best").ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),))
            self._processes.append(process)
            self._busy[process.submit(import_libraries, self._types)] = process, None

    def begin(self, key: Key, task: Task) -> None:
        slot = self._idle.pop(0)
        if slot is self._thread:
            self._busy[slot.submit(contextvars.copy_context().run, task, self._stop_if_abandoned)] = slot, key
        else:
            self._busy[slot.submit(task)] = slot, key

    def finished(self) -> dict[Key, Fit | None]:
        """The tasks that end within a moment. None stands for one that was lost with its process."""
        if not self._busy:
            time.sleep(_POLL_SECONDS)
        ended: dict[Key | None, Fit | None] = {}
        for future in wait(self._busy, _POLL_SECONDS, FIRST_COMPLETED).done:
            slot, key = self._busy.pop(future)
            try:
                ended[key] = future.result()
                self._idle.append(slot)
            except BrokenExecutor as error:
                ended[key] = None
                self._forget(slot, error)
        return {key: fit for key, fit in ended.items() if key}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandoned.set()
        with contextlib.ExitStack() as always:
            always.callback(self._thread.shutdown)
            for process in self._processes:
                always.callback(process.shutdown, kill_workers=True)

    def _forget(self, process: Any, error: Exception) -> None:
        self._processes.remove(process)
        if not self._retries_left:
            raise TrainingError(
                f"A process that fitted members was lost, and max_retries is used up: {error}"
            ) from error
        self._retries_left -= 1
        logger.warning("A process that fitted members was lost. Its fold is fitted again.")

    def _stop_if_abandoned(self) -> None:
        if self._abandoned.is_set():
            raise StopTraining


def _serve(parent: int) -> None:
    """Ctrl-C is the parent's to handle, and a parent that is killed leaves no process behind."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
