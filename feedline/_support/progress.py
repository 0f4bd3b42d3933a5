"""Progress of long stages. The library is quiet: events go to a listener, such as the command line's, or a notebook."""

import contextlib
import datetime
import logging
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from feedline._support.notebook import cell_bars

logger = logging.getLogger("feedline")


@dataclass(eq=False)
class Stage:
    name: str
    total: int | None
    unit: str
    done: int = 0
    estimated: bool = False
    """Whether `total` is only an estimate."""
    note: str = ""
    finished: bool = False
    started: float = field(default_factory=time.perf_counter)
    listener: Callable[["Stage"], None] | None = None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @property
    def state(self) -> str:
        """How far it has come, in words."""
        total = f" of {'about ' * self.estimated}{self.total:,}" if self.total and not self.finished else ""
        words = [f"{self.done:,}{total} {self.unit.removesuffix('s') if self.done == 1 and not total else self.unit}"]
        rate = self.done / max(self.seconds, 1e-9)
        if self.done and self.unit != "partitions":
            words.append(f"{rate:,.0f} {self.unit}/s")
        if self.finished:
            words.append(f"{self.seconds:.1f} s")
        elif self.done and self.total:
            words.append(f"{datetime.timedelta(seconds=round(max(self.total - self.done, 0) / rate))} left")
        return ", ".join([*words, *filter(None, [self.note])])

    def advance(self, amount: int = 1, note: str | None = None) -> None:
        self.done += amount
        if note is not None:
            self.note = note
        if self.listener:
            self.listener(self)


_listener: ContextVar[Callable[[Stage], None] | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def listening(listener: Callable[[Stage], None]) -> Iterator[None]:
    """Call `listener` whenever a stage that this thread opens starts, advances or finishes. These nest."""
    outer = _listener.get()

    def tell(current: Stage) -> None:
        listener(current)
        if outer:
            outer(current)

    token = _listener.set(tell)
    try:
        yield
    finally:
        _listener.reset(token)


@contextlib.contextmanager
def stage(name: str, total: int | None = None, unit: str = "rows") -> Iterator[Stage]:
    current = Stage(name, total, unit, listener=_listener.get() or cell_bars())
    current.advance(0)
    try:
        yield current
    finally:
        current.finished = True
        current.advance(0)
        logger.debug("%s: %d %s in %.2f s", name, current.done, unit, current.seconds)
