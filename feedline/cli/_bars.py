"""Progress as bars on a terminal, and as plain lines anywhere else."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

from feedline._support.progress import Stage

_SECONDS_BETWEEN_LINES = 10


@contextlib.contextmanager
def listener_for(stream: TextIO) -> Iterator[Callable[[Stage], None]]:
    if not stream.isatty():
        yield _Lines()
        return
    text = (TextColumn("{task.description}", markup=False), TextColumn("{task.fields[state]}", markup=False))
    with Progress(
        SpinnerColumn(), text[0], BarColumn(24), text[1], console=Console(file=stream), transient=True
    ) as bars:
        yield _Bars(bars)


def _print(stage: Stage) -> None:
    if stage.done or not stage.finished:
        print(f"{stage.name}: {stage.state}", file=sys.stderr, flush=True)


class _Lines:
    def __init__(self) -> None:
        self._printed_at: dict[Stage, float] = {}

    def __call__(self, stage: Stage) -> None:
        if stage.finished or stage.seconds - self._printed_at.get(stage, 0) >= _SECONDS_BETWEEN_LINES:
            self._printed_at[stage] = stage.seconds
            _print(stage)


class _Bars:
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[Stage, TaskID] = {}

    def __call__(self, stage: Stage) -> None:
        if stage not in self._tasks:
            self._tasks[stage] = self._bars.add_task(stage.name, total=stage.total, state="")
        self._bars.update(self._tasks[stage], completed=stage.done, total=stage.total, state=stage.state)
        if stage.finished:
            self._bars.remove_task(self._tasks.pop(stage))
            _print(stage)
