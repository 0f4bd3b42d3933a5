"""The operations on text. Positions count characters, from 1. Patterns are RE2's, whose time is linear."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import null_where
from feedline.errors import ConfigError
from feedline.preprocessing.steps._operations import OPERATIONS, Operation, by_setting, operation
from feedline.preprocessing.steps._values import BadRow, Value

# A few steps that each double a text would otherwise fill any memory.
_LONGEST_TEXT = 1 << 20
_LONGEST_FILLER = 256


def _of_text(kernel: Callable[[pa.Array], pa.Array]) -> Operation:
    return Operation(lambda value: kernel(value.text()))


def _with_needle(kernel: Callable[[pa.Array, str], pa.Array]) -> Operation:
    return Operation(lambda value, needle: kernel(value.text(), needle.setting("the text to look for")))


def _length(text: pa.Array) -> pa.Array:
    return pc.utf8_length(text).cast(pa.int64())


def _position(text: pa.Array, needle: str) -> pa.Array:
    """0 where it is absent."""
    before = pc.replace_substring_regex(text, f"(?s){_literally(needle)}.*", "", max_replacements=1)
    return pc.if_else(pc.match_substring(text, needle), pc.add(_length(before), 1), 0)


def _literally(text: str) -> str:
    return re.sub(r"([\\.^$*+?()\[\]{}|])", r"\\\1", text)


OPERATIONS |= {"LOWER": _of_text(pc.utf8_lower), "UPPER": _of_text(pc.utf8_upper), "REVERSE": _of_text(pc.utf8_reverse)}
OPERATIONS |= {"STARTS_WITH": _with_needle(pc.starts_with), "ENDS_WITH": _with_needle(pc.ends_with)}
OPERATIONS |= {"CONTAINS": _with_needle(pc.match_substring), "as text": _of_text(lambda text: text)}
OPERATIONS |= dict.fromkeys(("LENGTH", "LEN", "CHAR_LENGTH"), _of_text(_length))
OPERATIONS |= dict.fromkeys(("STRPOS", "INSTR"), _with_needle(_position))
OPERATIONS |= dict.fromkeys(("REGEXP_LIKE", "REGEXP_MATCHES"), _with_needle(pc.match_substring_regex))


def _trim(side: str, value: Value, characters: Value | None = None) -> pa.Array:
    if characters is None:
        return getattr(pc, f"utf8_{side}trim_whitespace")(value.text())
    return getattr(pc, f"utf8_{side}trim")(value.text(), characters.setting("what to trim"))


OPERATIONS |= {f"{side.upper()}TRIM": Operation(partial(_trim, side)) for side in ("", "l", "r")}


@operation("SUBSTRING", "SUBSTR")
def _substring(value: Value, start: Value, length: Value | None = None) -> pa.Array:
    """A negative start counts from the end."""

    def kernel(text: pa.Array, first: int, size: int | None = None) -> pa.Array:
        rest = pc.utf8_slice_codeunits(text, first - 1 if first > 0 else first)
        return rest if size is None else pc.utf8_slice_codeunits(rest, 0, max(size - (first == 0), 0))

    return by_setting(kernel, value.text(), start, *filter(None, [length]))


@operation("LEFT")
def _left(value: Value, length: Value) -> pa.Array:
    return by_setting(lambda text, size: pc.utf8_slice_codeunits(text, 0, size), value.text(), length)


@operation("RIGHT")
def _right(value: Value, length: Value) -> pa.Array:
    return by_setting(
        lambda text, size: pc.utf8_slice_codeunits(text, -size, None if size else 0), value.text(), length
    )


@operation("SPLIT_PART")
def _split_part(value: Value, separator: Value, number: Value) -> pa.Array:
    """A negative number counts from the end. A part that is not there is empty."""

    def kernel(text: pa.Array, place: int) -> pa.Array:
        parts = pc.split_pattern(text, separator.setting("the separator"))
        edges = parts.offsets.to_numpy().astype(np.int64)
        at = edges[:-1] + place - 1 if place >= 0 else edges[1:] + place
        found = parts.values.take(pa.array(at, mask=(at < edges[:-1]) | (at >= edges[1:])))
        return null_where(found.fill_null(""), text.is_null())

    return by_setting(kernel, value.text(), number)


def _pad(kernel: Callable[..., pa.Array], value: Value, width: Value, filler: Value | None = None) -> pa.Array:
    def to_width(text: pa.Array, size: int) -> pa.Array:
        if size > _LONGEST_FILLER:
            raise ConfigError(f"text can be padded to {_LONGEST_FILLER} characters at most")
        padded = kernel(text, max(size, 0), filler.setting("the padding") if filler else " ")
        return pc.utf8_slice_codeunits(padded, 0, max(size, 0))

    return by_setting(to_width, value.text(), width)


OPERATIONS |= {"LPAD": Operation(partial(_pad, pc.utf8_lpad)), "RPAD": Operation(partial(_pad, pc.utf8_rpad))}


@operation("||")
def _join(left: Value, right: Value) -> pa.Array:
    return _bounded(pc.binary_join_element_wise(left.text(), right.text(), ""))


@operation("CONCAT")
def _concatenate(first: Value, *others: Value) -> pa.Array:
    """Unlike ||, it passes over missing values."""
    texts = [each.text() for each in (first, *others)]
    return _bounded(pc.binary_join_element_wise(*texts, "", null_handling="replace"))


@operation("CONCAT_WS")
def _concatenate_with(separator: Value, first: Value, *others: Value) -> pa.Array:
    joined = first.text()
    for text in (each.text() for each in others):
        joined = _bounded(pc.coalesce(pc.binary_join_element_wise(joined, text, separator.text()), joined, text))
    return joined


@operation("REPLACE")
def _replace(value: Value, old: Value, new: Value) -> pa.Array:
    needle = old.setting("the text to replace")
    return _bounded(pc.replace_substring(value.text(), needle, _filler(new))) if needle else value.text()


@operation("REGEXP_REPLACE")
def _replace_matches(value: Value, pattern: Value, new: Value, flags: Value | None = None) -> pa.Array:
    """Every match, with or without the flag g."""
    letters = flags.setting("the flags").replace("g", "") if flags else ""
    expression = (f"(?{letters})" if letters else "") + pattern.setting("the pattern")
    return _bounded(pc.replace_substring_regex(value.text(), expression, _filler(new)))


@operation("REGEXP_EXTRACT")
def _extract(value: Value, pattern: Value, group: Value | None = None) -> pa.Array:
    text, expression = value.text(), pattern.setting("the pattern")
    number = group.setting("the group's number") if group else "0"
    if not re.fullmatch("[0-8]", number):
        raise ConfigError("the group's number must be from 0 to 8")
    is_match = pc.match_substring_regex(text, expression)
    # Arrow's own extraction wants every group named.
    found = pc.replace_substring_regex(text, f"^(?s:.*?)({expression})(?s:.*)", f"\\{int(number) + 1}")
    return null_where(found, pc.invert(is_match))


def _like(flags: str, value: Value, pattern: Value, escape: Value | None = None) -> pa.Array:
    mark = re.escape(escape.setting("the escape character")) if escape else r"\\"
    pieces = re.findall(f"(?s){mark}(.)|(.)", pattern.setting("the pattern"))
    expression = "".join({"%": ".*", "_": "."}.get(plain) or _literally(escaped + plain) for escaped, plain in pieces)
    return pc.match_substring_regex(value.text(), f"(?{flags})^{expression}$")


OPERATIONS |= {"like": Operation(partial(_like, "s")), "ilike": Operation(partial(_like, "si"))}


def _filler(value: Value) -> str:
    if len(text := value.setting("the replacement")) > _LONGEST_FILLER:
        raise ConfigError(f"a replacement can have {_LONGEST_FILLER} characters at most")
    return text


def _bounded(text: pa.Array) -> pa.Array:
    if text.nbytes > _LONGEST_TEXT:
        too_long = pc.indices_nonzero(pc.greater(pc.binary_length(text), _LONGEST_TEXT))
        if len(too_long):
            raise BadRow(too_long[0].as_py(), f"the result: it is longer than the limit of {_LONGEST_TEXT:,} bytes")
    return text
