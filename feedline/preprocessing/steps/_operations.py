"""The list of allowed operations, and those on numbers and truths. Each looks at one row at a time."""

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import MARKERS, matches, null_where
from feedline.preprocessing.steps._values import EXACT_FLOATS, ZERO, Value, chosen_from, common_kind, finite

F = TypeVar("F", bound=Callable[..., Any])

_LARGEST_SETTING = 2**31 - 1


@dataclass(frozen=True)
class Operation:
    compute: Callable[..., pa.Array | Value]
    """Takes a `Value` for each argument."""

    def takes(self, arguments: int) -> bool:
        try:
            inspect.signature(self.compute).bind(*[None] * arguments)
        except TypeError:
            return False
        return True


OPERATIONS: dict[str, Operation] = {}
"""By name. An expression can call those in capitals; the others stand for SQL's own syntax."""


def operation(*names: str) -> Callable[[F], F]:
    def register(compute: F) -> F:
        OPERATIONS.update(dict.fromkeys(names, Operation(compute)))
        return compute

    return register


def by_setting(kernel: Callable[..., pa.Array], array: pa.Array, *settings: Value) -> pa.Array:
    """For a kernel that takes its whole numbers as options: call it once for each choice of them that the rows make."""
    numbers = [each.numbers()[: 1 if all(each.constant for each in settings) else None] for each in settings]
    table = np.stack([each.to_numpy(zero_copy_only=False) for each in numbers], axis=1)
    table = np.trunc(table.clip(-_LARGEST_SETTING, _LARGEST_SETTING))
    rows = np.flatnonzero(~np.isnan(table).any(axis=1))
    if not len(rows):
        return pa.nulls(len(array), array.type)
    if len(table) == 1:
        return kernel(array, *map(int, table[0]))
    choices, chosen = np.unique(table[rows], axis=0, return_inverse=True)
    rows = rows[np.argsort(chosen.ravel())]
    groups = np.split(rows, np.cumsum(np.bincount(chosen.ravel()))[:-1])
    results = [kernel(array.take(group), *map(int, choice)) for choice, group in zip(choices, groups, strict=True)]
    places = np.full(len(array), -1)
    places[rows] = np.arange(len(rows))
    return pa.concat_arrays(results).take(pa.array(places, mask=places < 0))


# Numbers are float64, so that 7 / 2 is 3.5 and nothing wraps around.


def exactly(approximate: pa.Array, compute: Callable[[int, int], Any], left: Value, right: Value) -> pa.Array:
    """Work out again, with integers, the rare rows whose whole numbers are too long for floats, as some ids are."""
    if not (left.is_huge() or right.is_huge()):
        return approximate
    largest = pc.max_element_wise(pc.abs(left.numbers()), pc.abs(right.numbers()))
    rows = np.asarray(pc.and_kleene(approximate.is_valid(), pc.greater_equal(largest, EXACT_FLOATS)))
    digits = left.text(), right.text()
    rows = pa.array(rows & matches(digits[0], r"-?\d{1,40}") & matches(digits[1], r"-?\d{1,40}"))
    pairs = zip(*(map(int, each.filter(rows).to_pylist()) for each in digits), strict=True)
    convert = bool if pa.types.is_boolean(approximate.type) else float
    exact = pa.array([convert(compute(*pair)) for pair in pairs], approximate.type)
    return pc.replace_with_mask(approximate, rows, exact)


def _of_one(kernel: Callable[..., pa.Array]) -> Callable[[Value], pa.Array]:
    return lambda number: finite(kernel(number.numbers()))


def _of_two(kernel: Callable[..., pa.Array]) -> Callable[[Value, Value], pa.Array]:
    return lambda left, right: finite(kernel(left.numbers(), right.numbers()))


def _divide(left: pa.Array, right: pa.Array) -> pa.Array:
    return pc.divide(left, _not_zero(right))


def _not_zero(numbers: pa.Array) -> pa.Array:
    is_zero = pc.equal(numbers, ZERO)
    return null_where(numbers, is_zero) if is_zero.true_count else numbers


_ONE_NUMBER = {"ABS": pc.abs, "SIGN": pc.sign, "FLOOR": pc.floor, "CEIL": pc.ceil, "CEILING": pc.ceil}
_ONE_NUMBER |= {"SQRT": pc.sqrt, "EXP": pc.exp, "LN": pc.ln, "LOG2": pc.log2, "LOG10": pc.log10, "LOG1P": pc.log1p}
_ONE_NUMBER |= {"SIN": pc.sin, "COS": pc.cos, "TAN": pc.tan, "ASIN": pc.asin, "ACOS": pc.acos, "ATAN": pc.atan}
_ONE_NUMBER |= {"RADIANS": partial(pc.multiply, math.pi / 180), "DEGREES": partial(pc.multiply, 180 / math.pi)}
_TWO_NUMBERS = {"*": pc.multiply, "/": _divide, "POWER": pc.power, "POW": pc.power, "ATAN2": pc.atan2}
OPERATIONS |= {name: Operation(_of_one(kernel)) for name, kernel in _ONE_NUMBER.items()}
OPERATIONS |= {name: Operation(_of_two(kernel)) for name, kernel in _TWO_NUMBERS.items()}
OPERATIONS["PI"] = Operation(lambda: pa.array([math.pi]))


@operation("negate")
def _negate(number: Value) -> pa.Array:
    return pc.subtract(ZERO, number.numbers())


@operation("//")
def _quotient(left: Value, right: Value) -> pa.Array:
    rounded = finite(pc.trunc(_divide(left.numbers(), right.numbers())))
    return exactly(rounded, lambda a, b: abs(a) // abs(b) * (1 if a * b > 0 else -1), left, right)


@operation("MOD")
def _remainder(left: Value, right: Value) -> pa.Array:
    """It has the sign of `left`."""
    with np.errstate(invalid="ignore"):
        rest = np.fmod(*(each.numbers().to_numpy(zero_copy_only=False) for each in (left, right)))
    return exactly(pa.array(rest, from_pandas=True), lambda a, b: math.copysign(abs(a) % abs(b), a), left, right)


@operation("LOG")
def _logarithm(first: Value, number: Value | None = None) -> pa.Array:
    if number is None:
        return finite(pc.log10(first.numbers()))
    return finite(_divide(pc.log2(number.numbers()), finite(pc.log2(first.numbers()))))


def _round(mode: str, number: Value, digits: Value | None = None) -> pa.Array:
    def kernel(numbers: pa.Array, places: int) -> pa.Array:
        places = min(max(places, -100), 100)
        # Arrow refuses a number that would overflow once scaled. It has no such digits to lose.
        is_vast = pc.greater(pc.abs(numbers), 1e200)
        return pc.if_else(is_vast, numbers, pc.round(null_where(numbers, is_vast), places, mode))

    numbers = number.numbers()
    return finite(pc.round(numbers, 0, mode) if digits is None else by_setting(kernel, numbers, digits))


OPERATIONS["ROUND"] = Operation(partial(_round, "half_towards_infinity"))
OPERATIONS["TRUNC"] = Operation(partial(_round, "towards_zero"))


@operation("as number")
def _as_number(value: Value) -> pa.Array:
    return finite(value.numbers())


@operation("as integer")
def _as_integer(value: Value) -> pa.Array:
    whole = pc.trunc(value.numbers())
    fits = pc.less(pc.abs(whole), 2.0**63)
    integers = null_where(whole, pc.invert(fits)).cast(pa.int64(), safe=False)
    if not value.is_huge():
        return integers
    is_digits = pc.and_(fits, pa.array(matches(value.text(), r"-?\d{16,19}")))
    return pc.coalesce(null_where(value.text(), pc.invert(is_digits)).cast(pa.int64()), integers)


# Comparisons and truths have SQL's three values: what involves a missing value is missing.


def _compare(name: str, compute: Callable[[Any, Any], bool], left: Value, right: Value) -> pa.Array:
    kind = common_kind([left, right], comparing=True)
    if kind in ("number", "code", "duration"):
        return exactly(pc.call_function(name, [left.numbers(), right.numbers()]), compute, left, right)
    if kind == "time":
        return pc.call_function(name, list(times_of(left, right)))
    return pc.call_function(name, [each.truths() if kind == "truth" else each.text() for each in (left, right)])


def times_of(*values: Value) -> Sequence[pa.Array]:
    """Instants, if each of the values can have a zone; otherwise the times on the wall."""

    def knows_zone(value: Value) -> bool:
        if value.is_quoted:
            return value.setting("").endswith(("Z", "UTC", "+00", "+00:00")) or value.clocks() != value.instants()
        return value.column is not None

    return [each.instants() for each in values] if all(map(knows_zone, values)) else [each.clocks() for each in values]


OPERATIONS["<"] = Operation(partial(_compare, "less", operator.lt))
OPERATIONS["<="] = Operation(partial(_compare, "less_equal", operator.le))
OPERATIONS[">"] = Operation(partial(_compare, "greater", operator.gt))
OPERATIONS[">="] = Operation(partial(_compare, "greater_equal", operator.ge))


@operation("=")
def _equal(left: Value, right: Value) -> pa.Array:
    """It never fails: 'unknown' is simply not equal to 7."""
    if left.is_quoted:
        left, right = right, left
    word = right.setting("") if right.is_quoted else None
    if word == "":  # a source's empty text is read as missing
        return pc.equal(left.text(), "").fill_null(left.column is not None)
    kind = common_kind([left, right], comparing=True)
    if kind == "text" and left.kind == right.kind == "text":
        return pc.equal(left.text(), right.text())
    if word is not None and word.strip().lower() in MARKERS:
        return pc.equal(left.keys(), right.keys())
    if kind in ("text", "code"):
        equal = pc.equal(left.keys(), right.keys())
    else:
        equal = _compare("equal", operator.eq, left.leniently(), right.leniently())
    if not equal.null_count:
        return equal
    return null_where(equal.fill_null(False), pc.or_(left.missing(), right.missing()))


@operation("in")
def _is_in(value: Value, *options: Value) -> pa.Array:
    return reduce(pc.or_kleene, (_equal(value, each) for each in options))


@operation("between")
def _is_between(value: Value, low: Value, high: Value) -> pa.Array:
    return pc.and_kleene(OPERATIONS[">="].compute(value, low), OPERATIONS["<="].compute(value, high))


@operation("is")
def _is_same(left: Value, right: Value) -> pa.Array:
    return pc.coalesce(_equal(left, right), pc.and_(left.missing(), right.missing()))


@operation("is null")
def _is_null(value: Value) -> pa.Array:
    return value.missing()


@operation("not")
def _not(value: Value) -> pa.Array:
    return pc.invert(value.truths())


@operation("as truth")
def _as_truth(value: Value) -> pa.Array:
    return value.truths()


@operation("NULLIF")
def _null_if(value: Value, unwanted: Value) -> Value:
    return value.without(_equal(value, unwanted))


def _extreme(kernel: Callable[..., pa.Array], first: Value, *others: Value) -> pa.Array | Value:
    """Of the values that are not missing."""
    values = [first, *others]
    if common_kind(values, comparing=True) in ("number", "code", "duration", "truth", "other"):
        return kernel(*(each.numbers() for each in values))
    return chosen_from(values, kernel, first.scope)


OPERATIONS["GREATEST"] = Operation(partial(_extreme, pc.max_element_wise))
OPERATIONS["LEAST"] = Operation(partial(_extreme, pc.min_element_wise))
