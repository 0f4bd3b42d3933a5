"""Warnings, and the phrases that messages share."""

import difflib
import inspect
import traceback
import warnings
from collections.abc import Iterable

from feedline.errors import FeedlineWarning


def warn(message: str) -> None:
    """Give a `FeedlineWarning` that points at the line where the user's program called Feedline."""
    callers = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())]
    ours = [depth for depth, module in enumerate(callers, 1) if module.partition(".")[0] == "feedline"]
    warnings.warn(message, FeedlineWarning, stacklevel=ours[-1] + 1)


def listed(values: Iterable[object], limit: int = 20) -> str:
    """Quote the first `limit` values and count the rest."""
    shown = [repr(value) for value in values]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is no known `what`, with the nearest match and the choices."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {what} {name!r}.{guess} Choose from: {listed(known, 40)}."


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"
