"""What the command line prints. Results go to stdout; notes, progress and errors to stderr."""

import contextlib
import json
import logging
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedline._support import progress
from feedline.cli._bars import listener_for
from feedline.errors import FeedlineWarning


def say(message: str) -> None:
    """One line on stderr. Users' text is never taken for markup."""
    print(message, file=sys.stderr, flush=True)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Numbers are set to the right."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(Text(title), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:z,.4f}" if abs(value) < 1000 else f"{value:,.0f}" if abs(value) < 1e15 else f"{value:.4g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


@contextlib.contextmanager
def working() -> Iterator[None]:
    """Show the library's progress, notes and warnings, and keep stdout clear for the result."""
    logger, handler = logging.getLogger("feedline"), _Notes()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(sys.stderr),
            listener_for(sys.stderr) as listener,
            progress.listening(listener),
        ):
            warnings.showwarning = _show_warning
            yield
    except KeyboardInterrupt as interrupt:
        say(str(interrupt) or "Interrupted.")  # an interrupted trainer says how to resume
        sys.exit(128 + getattr(interrupt, "signal_number", signal.SIGINT))
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"{'Warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}")


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if issubclass(category, FeedlineWarning):  # other libraries' warnings are for programmers
        say(f"Warning: {message}")
