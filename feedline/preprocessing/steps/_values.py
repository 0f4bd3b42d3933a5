"""What an expression works on: a column, and its meaning as numbers, text, times or truths.

A column's Arrow type says little: delimited files give text, and the type may differ between chunks. So each column
has a `Kind`, settled once at training, and each operation asks for the form that it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import (
    BadValues,
    Spelling,
    as_numbers,
    as_times,
    is_text,
    matches,
    null_where,
    per_distinct,
    plain_text,
    refuse,
    tidy,
)
from feedline.errors import ConfigError, DataError
from feedline.preprocessing.features._binary import is_truth, meanings
from feedline.sources import looks_like

Kind = Literal["number", "code", "text", "time", "duration", "truth", "other", "unknown"]
"""A code is mostly digits, but would lose something as a float: 00501, a 19-digit id, or 12 beside 12b."""

EXACT_FLOATS = 2.0**53
MICROS_IN_DAY = 86_400_000_000
ZERO = pa.scalar(0.0)
"""Making a scalar takes longer than a kernel's work on one record."""
_MOSTLY = 0.6
_NUMERIC = {"number", "duration", "truth"}
_PLAIN = Spelling()


class BadRow(DataError):
    """A row for which a step has no answer. Whoever knows where the row came from adds that."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True)
class Scope:
    """The rows that an expression is worked out for."""

    size: int
    lenient: bool = False
    """Whether a value that cannot be read counts as missing."""
    active: np.ndarray | None = None
    """The rows whose result is used, if not all. A filter or a CASE thus shields the others from errors."""

    def where(self, condition: pa.Array) -> Scope:
        chosen = np.asarray(condition.fill_null(False) if condition.null_count else condition)
        return Scope(self.size, self.lenient, chosen if self.active is None else chosen & self.active)


ONE_ROW = Scope(1)


@dataclass(frozen=True, eq=False)
class Value:
    array: pa.Array
    kind: Kind
    scope: Scope = ONE_ROW
    spelling: Spelling = _PLAIN
    column: str | None = None
    """The name of the column, if these are its cells as they were read."""
    constant: bool = False
    """Whether `array` has one value, which stands for every row's."""
    _forms: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def computed(cls, array: pa.Array, scope: Scope) -> Value:
        return cls(array, _kind_of_type(array.type), scope)

    def within(self, scope: Scope) -> Value:
        return Value(self.array, self.kind, scope, self.spelling, self.column, self.constant, self._forms)

    def leniently(self) -> Value:
        return self.within(Scope(self.scope.size, lenient=True))

    def without(self, rows: pa.Array) -> Value:
        """The same, but missing in these rows."""
        array = self._spread(self.array)
        kept = array.take(pa.array(np.arange(len(array)), mask=np.asarray(rows.fill_null(False))))
        return Value(kept, self.kind, self.scope, self.spelling, self.column)

    @property
    def is_quoted(self) -> bool:
        """Whether this is a constant such as '2024-03-01', whose kind depends on what it meets."""
        return self.constant and self.kind == "text"

    def numbers(self) -> pa.Array:
        """float64. A duration is a number of days."""
        if self.kind == "time":
            raise ConfigError(f"{self._title} holds dates, not numbers. Use YEAR(...), DATE_DIFF(...) or EPOCH(...)")
        return self._form("numbers", self._as_numbers)

    def text(self) -> pa.Array:
        return self._form("text", self._as_text)

    def keys(self) -> pa.Array:
        """Text by which 7, '7' and 7.0 are equal."""
        return self._form("keys", _as_keys)

    def clocks(self) -> pa.Array:
        """Times as the clock on the wall showed them."""
        return self._form("clocks", lambda array: as_times(array, self.spelling)[0])

    def instants(self) -> pa.Array:
        return self._form("instants", lambda array: as_times(array, self.spelling)[1])

    def truths(self) -> pa.Array:
        if self.kind in ("number", "duration"):
            return pc.not_equal(self.numbers(), ZERO)
        return self._form("truths", _as_truths)

    def missing(self) -> pa.Array:
        if self.kind == "other" or not is_text(self.array.type):
            return self._form("missing", partial(pc.is_null, nan_is_null=True))
        return self.text().is_null()

    def as_kind(self, kind: Kind) -> pa.Array:
        if kind in ("duration", "other"):
            return self._spread(self.array)
        return {"number": self.numbers, "time": self.clocks, "truth": self.truths}.get(kind, self.text)()

    def as_column(self) -> pa.Array:
        """What features receive. It does not depend on how the source spells its values."""
        if self.kind == "duration":
            return self.numbers()
        if not is_text(self.array.type):
            return self._spread(self.array)
        is_plain_date = self.kind == "time" and not self.spelling.date_order  # as text, it keeps its zone
        return self.text() if is_plain_date else self.as_kind(self.kind)

    def is_huge(self) -> bool:
        """Whether floats may have rounded some of these numbers, if they are whole."""
        numbers = self.numbers()
        largest = numbers[0] if self.constant and len(numbers) else pc.max(pc.abs(numbers))
        return abs(largest.as_py() or 0) >= EXACT_FLOATS

    def setting(self, what: str) -> str:
        """An argument that must be the same text in every row."""
        if not self.constant or self.array.null_count:
            raise ConfigError(f"{what} must be a constant in single quotes")
        return self.within(ONE_ROW).text()[0].as_py()

    def apply(self, kernel: Callable[[pa.Array], pa.Array]) -> pa.Array:
        """`kernel` of the cells, where it may raise `BadValues`."""
        return self._spread(self._read(kernel)[0])

    @property
    def quoted_kind(self) -> Kind:
        if "kind" not in self._forms:
            self._forms["kind"] = found if (found := kind_of(self.array)) != "unknown" else "text"
        return self._forms["kind"]

    @property
    def _title(self) -> str:
        return "the value" if self.column is None else f"column {self.column!r}"

    def _form(self, name: str, kernel: Callable[[pa.Array], pa.Array]) -> pa.Array:
        form = self._forms.get(name)
        if form is None:
            form, of_every_row = self._read(kernel)
            if of_every_row:
                self._forms[name] = form
        return self._spread(form)

    def _read(self, kernel: Callable[[pa.Array], pa.Array]) -> tuple[pa.Array, bool]:
        """The kernel's result, and whether it could read every row."""
        value, scope = self, self.scope
        while True:
            try:
                return kernel(value.array), value is self
            except BadValues as error:
                if self.constant:
                    raise ConfigError(str(error)) from None
                excused = np.zeros(scope.size, bool)
                excused[error.positions] = True
                if not scope.lenient:
                    if scope.active is None or scope.active[error.positions[0]]:
                        raise BadRow(int(error.positions[0]), f"{self._title}: {error}") from None
                    excused = ~scope.active
                value = value.without(pa.array(excused))

    def _spread(self, array: pa.Array) -> pa.Array:
        return pa.repeat(array[0], self.scope.size) if self.constant and self.scope.size != 1 else array

    def _as_numbers(self, array: pa.Array) -> pa.Array:
        if pa.types.is_duration(array.type):
            return pc.divide(micros(array).cast(pa.float64(), safe=False), float(MICROS_IN_DAY))
        is_computed = self.column is None and pa.types.is_float64(array.type)
        return array if is_computed else as_numbers(array, self.spelling)

    def _as_text(self, array: pa.Array) -> pa.Array:
        if self.column is None and pa.types.is_string(array.type):
            return array  # here, unlike in a source, '' is not missing
        if pa.types.is_duration(array.type):
            array = self._as_numbers(array)
        if self.kind in ("text", "unknown", "other") or not is_text(array.type):
            return plain_text(array)
        return _on_distinct(lambda distinct: _without_zero_fractions(tidy(plain_text(distinct))), array)


def micros(array: pa.Array) -> pa.Array:
    """Times or durations as int64."""
    unit = pa.duration("us") if pa.types.is_duration(array.type) else pa.timestamp("us")
    return array.cast(unit, safe=False).cast(pa.int64())


def kind_of(sample: pa.Array) -> Kind:
    """By the values and not by their type, so that a table has the same kinds in every format."""
    if sample.null_count == len(sample):
        return "unknown"
    kind = _kind_of_type(sample.type)
    if kind == "number":
        whole = not pa.types.is_floating(sample.type)
        return "code" if whole and Value(sample, kind, Scope(len(sample))).is_huge() else kind
    if kind != "text":
        return kind
    text = tidy(plain_text(sample).unique()).drop_null()
    if not len(text):
        return "unknown"
    if matches(text, "(?i)true|false").all():
        return "truth"
    if looks_like(text) == "number":
        return "code" if matches(text, r"0\d+|-?\d{16,}").any() else "number"
    mostly = looks_like(text, share=_MOSTLY)
    return "code" if mostly == "number" else "time" if mostly == "date" else "text"


def common_kind(values: Sequence[Value], *, comparing: bool = False) -> Kind:
    """The kind in which these values are compared, or in which one of them is chosen."""
    firm = {each.kind for each in values if not each.is_quoted} - {"unknown"}
    quoted = [each for each in values if each.is_quoted]
    kinds = firm | {each.quoted_kind for each in quoted}
    if not firm or firm == {"text"}:
        return "text"
    if firm == {"truth"} and all(is_truth(each.setting("")) for each in quoted):
        return "truth"
    if len(kinds) == 1 and kinds != {"code"}:
        return kinds.pop()
    if kinds <= _NUMERIC:
        return "number"
    if kinds == {"time", "number"}:  # as in 20240301
        return "time"
    if comparing and not any(each.quoted_kind == "text" for each in quoted):
        for kind in ("time", "number", "duration", "truth"):
            if kind in firm:
                return "number" if kind == "duration" else kind
        return "code" if kinds <= {"code", "number"} else "text"
    return "text"


def chosen_from(values: Sequence[Value], choose: Callable[..., pa.Array], scope: Scope) -> Value:
    """What `choose` picks from these values, which it receives in one type."""
    kind = common_kind(values)
    present = [each for each in values if not (each.constant and each.kind == "unknown")]
    if all(each.column is None and pa.types.is_int64(each.array.type) for each in present):
        arrays = [each.as_kind("other").cast(pa.int64()) for each in values]  # classes 0 and 1 stay whole
    else:
        arrays = [each.as_kind(kind) for each in values]
    try:
        chosen = Value.computed(choose(*arrays), scope)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise ConfigError("its values are of types that do not go together") from None
    codes = [each for each in values if each.kind == "code"]
    return replace(chosen, kind="code", spelling=codes[0].spelling) if codes and kind == "text" else chosen


def _kind_of_type(kind: pa.DataType) -> Kind:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return "number"
    if pa.types.is_boolean(kind):
        return "truth"
    if is_text(kind) or pa.types.is_time(kind):
        return "text"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "time"
    return "duration" if pa.types.is_duration(kind) else "unknown" if pa.types.is_null(kind) else "other"


def _on_distinct(kernel: Callable[[pa.Array], pa.Array], array: pa.Array) -> pa.Array:
    return kernel(array) if len(array) < 64 or pa.types.is_nested(array.type) else per_distinct(array, kernel)


def _as_keys(array: pa.Array) -> pa.Array:
    if pa.types.is_integer(array.type):
        return array.cast(pa.string())
    return _on_distinct(lambda each: _without_zero_fractions(pc.utf8_trim_whitespace(plain_text(each))), array)


def _without_zero_fractions(text: pa.Array) -> pa.Array:
    """Tools write 7 as 7.0 once its column has a blank."""
    if not pc.ends_with(text, "0").true_count:
        return text
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")


def _as_truths(array: pa.Array) -> pa.Array:
    return array if pa.types.is_boolean(array.type) else per_distinct(plain_text(array), _read_truths)


def _read_truths(distinct: pa.Array) -> pa.Array:
    words = tidy(distinct).to_pylist()
    refuse(distinct, [word is not None and not is_truth(word) for word in words], "is neither true nor false")
    return pa.array([word and meanings([word]).pop() for word in words], pa.bool_())


def finite(numbers: pa.Array) -> pa.Array:
    """With nulls for what has no value, such as 1 / 0, LN(-1) or an overflow."""
    is_finite = pc.is_finite(numbers)
    return null_where(numbers, pc.invert(is_finite)) if is_finite.false_count else numbers
