"""Notice workers that are alive but frozen."""

import time
from collections.abc import Callable

from feedline._workers._failures import WorkersLostError

# Until workers show progress they may be loading libraries, which can hold Python's lock for long.
_START_UP_SECONDS = 60.0
# Time in which the driver was busy or suspended is not held against the workers.
_LONGEST_TICK = 1.0


class Watchdog:
    """A worker is frozen when it stops answering. A group is when all answer but, having begun to, none advances."""

    def __init__(self, workers: int, timeout_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._timeout_s = timeout_s
        self._clock = clock
        self._checked = clock()
        self._silence = dict.fromkeys(range(workers), 0.0)
        self._beats = dict.fromkeys(range(workers), 0)
        self._standstill = 0.0

    def heard(self, rank: int, beats: int) -> None:
        self._silence[rank] = 0.0
        if beats != self._beats[rank]:
            self._beats[rank], self._standstill = beats, 0.0

    def release(self, rank: int) -> None:
        """Stop watching a worker that has finished."""
        del self._silence[rank]

    def check(self) -> None:
        now = self._clock()
        tick, self._checked = min(now - self._checked, _LONGEST_TICK), now
        self._standstill += tick
        for rank in self._silence:
            self._silence[rank] += tick
        advancing = any(self._beats.values())
        limit = self._timeout_s if advancing else max(self._timeout_s, _START_UP_SECONDS)
        advice = "If a step can take that long, raise timeout_s."
        if silent := [rank for rank, seconds in self._silence.items() if seconds > limit]:
            message = f"The worker of rank {silent[0]} timed out: it has not answered for {limit:g} s. {advice}"
            raise WorkersLostError(message, silent)
        if advancing and self._silence and self._standstill > limit + _LONGEST_TICK:
            raise WorkersLostError(f"The workers timed out: none has advanced for {limit:g} s. {advice}")
