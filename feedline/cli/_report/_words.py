"""Numbers as a reader wants them."""

import math


def number(value: float | None, digits: int = 4) -> str:
    """To `digits` significant digits, without an exponent unless it is very large or small."""
    if value is None:
        return "n/a"
    if not 1e-4 <= abs(value) < 1e13:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def short(value: float, digits: int = 4) -> str:
    """`number` without its trailing zeros."""
    text = number(value, digits)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
