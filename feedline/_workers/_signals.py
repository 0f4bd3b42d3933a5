"""Let Ctrl-C and SIGTERM wait for a checkpoint."""

import signal
import threading
from collections.abc import Callable
from typing import Any


class SignalGuard:
    """Calls `on_signal` at the first signal after `arm`. The second signal, like any before, is not held back."""

    def __init__(self, on_signal: Callable[[], None]) -> None:
        self.received: int | None = None
        self._on_signal = on_signal
        self._previous: dict[int, Any] = {}

    def arm(self) -> None:
        if self._previous or self.received or threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                self._previous[number] = signal.signal(number, self._handle)

    def _handle(self, number: int, _frame: object) -> None:
        self.received = number
        self.disarm()
        self._on_signal()

    def disarm(self) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())
