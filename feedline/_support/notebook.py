"""Progress bars in a notebook. They are plain HTML, so they need no widgets, and stay when it is saved."""

import functools
import re
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from feedline._support.extras import loaded
from feedline._support.markup import table, tag

_SECONDS_BETWEEN_DRAWS = 0.2


class _Progress(Protocol):
    name: str
    total: int | None
    done: int
    finished: bool

    @property
    def state(self) -> str: ...


def cell_bars() -> Callable[[_Progress], None] | None:
    """What draws in the cell that is running. None outside a notebook, and on threads, which may outlive the cell."""
    ipython = loaded("IPython")
    shell: Any = ipython and ipython.get_ipython()
    if getattr(shell, "kernel", None) is None or threading.current_thread() is not threading.main_thread():
        return None
    return _bars_of(shell.execution_count)


@functools.lru_cache(maxsize=1)
def _bars_of(cell: int) -> "_Bars":
    return _Bars()


class _Bars:
    """One output with a row for each stage. A stage that comes again, as an epoch does, takes over its row."""

    def __init__(self) -> None:
        self._rows: dict[str, tuple[str, int, int | None, str]] = {}
        self._output: Any = None
        self._drawn_at = 0.0

    def __call__(self, stage: _Progress) -> None:
        key = re.sub(r"\d+", "", stage.name)
        if key in self._rows and not stage.finished and time.monotonic() - self._drawn_at < _SECONDS_BETWEEN_DRAWS:
            return
        done, total = (1, 1) if stage.finished and not stage.total else (stage.done, stage.total)
        self._rows[key] = stage.name, done, total, stage.state if stage.done else ""
        self._draw()

    def _draw(self) -> None:
        from IPython.display import display

        rows = [
            (name, tag("progress", value=done if total else None, max=total), state)
            for name, done, total, state in self._rows.values()
        ]
        text = "\n".join(f"{name}: {state}" for name, _, state in rows)
        content = {"text/html": str(table((), rows)), "text/plain": text}
        if self._output is None:
            self._output = display(content, raw=True, display_id=True)
        else:
            self._output.update(content, raw=True)
        self._drawn_at = time.monotonic()
