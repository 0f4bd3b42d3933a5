"""Binary values: any two labels, or any number of spellings of true and false."""

import contextlib
import math
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from feedline._stats import Counts
from feedline._support.messages import listed
from feedline._table import MARKERS, BadValues, Spelling
from feedline.errors import ConfigError, DataError
from feedline.preprocessing.features._base import Feature, FeatureOptions, Fit, Metadata, TensorSpec, register_feature
from feedline.preprocessing.features._labels import look_up, parse_labels, without_zero_fraction

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), False
)
_MOST_SPELLINGS = 64
_OTHER = 2
_HALF = -1
"""How the cache holds 0.5."""


def _plain(label: str) -> str:
    return without_zero_fraction(label.strip().lower())


def is_truth(label: str) -> bool:
    """Whether a label is a usual spelling of true or false."""
    return _plain(label) in _TRUTHS


def meanings(labels: Iterable[str]) -> set[bool | str]:
    """What these labels mean once spelling is set aside. A binary column has two meanings at most."""
    plain = {_plain(label) for label in labels}
    return {_TRUTHS[label] for label in plain} if plain <= _TRUTHS.keys() else set(plain)


class BinaryOptions(FeatureOptions):
    missing_value_strategy: Literal[
        "fill_with_false",
        "fill_with_true",
        "fill_with_half",
        "fill_with_const",
        "fill_with_mode",
        "ffill",
        "bfill",
        "drop_row",
    ] = "fill_with_false"  # type: ignore[assignment]
    fill_value: bool = False
    fallback_true_label: str | int | None = None
    counts: bool = False


@register_feature("binary")
class BinaryFeature(Feature):
    Options = BinaryOptions
    repetitive = True
    fit_by_block = False

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        return parse_labels(column)

    def fit(self) -> Fit:
        counts: Counts = yield partial(Counts.of, limit=_MOST_SPELLINGS)
        values, sizes = counts.most_common()
        labels = values.to_pylist()
        if len(meanings(labels)) > 2 or sizes.sum() < counts.total:
            raise DataError(
                f"Column {self.column!r} is binary, but has more than two values: {listed(labels)}. "
                "Mend them, list those that mean a missing value in `source.na_values`, or use the type `category`."
            )
        truths = self._truths(labels)
        spelled = {truth: label for label, truth in reversed(truths.items())}  # the commonest spelling wins
        positives = sum(int(size) for label, size in zip(labels, sizes, strict=True) if truths[label])
        return {
            "str2bool": truths,
            "bool2str": [spelled.get(truth, _opposite(spelled.get(not truth), truth)) for truth in (False, True)],
            "count": counts.total,
            "missing": counts.missing,
            "true_share": positives / max(counts.total, 1),
        }

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("float32")

    @property
    def stored_spec(self) -> TensorSpec:
        return TensorSpec("int8")

    def encode(self, values: pa.Array) -> np.ndarray:
        codes = look_up(values, self._codes, self._fill)
        if len(codes) and codes.max() == _OTHER:
            others = np.flatnonzero(codes == _OTHER)
            cause = f"is neither of the training rows' values, {listed(self.metadata['bool2str'])}"
            raise BadValues(others, values[others[0]].as_py(), cause)
        return codes

    def encode_value(self, value: Any, spelling: Spelling) -> np.ndarray | np.generic:
        if type(value) in (str, int, bool) and (label := _plain(str(value))) in self._known:
            return np.float32(self._known[label])
        return super().encode_value(value, spelling)

    def load(self, stored: np.ndarray) -> np.ndarray:
        tensor = super().load(stored)
        return np.where(stored == _HALF, np.float32(0.5), tensor) if self._fill == _HALF else tensor

    def decode(self, predicted: np.ndarray) -> pa.Array:
        return pa.array(self.metadata["bool2str"], pa.large_string()).take(predicted.astype(np.int8))

    @property
    def statistics(self) -> Metadata:
        counts = {key: self.metadata[key] for key in ("count", "missing", "true_share")}
        return counts | {"meanings": self._known}

    def concerns(self) -> list[str]:
        if not self.metadata["count"]:
            return ["has no values in the training rows"]
        if self.metadata["true_share"] in (0, 1) and not self.metadata["missing"]:
            return [f"is constant ({next(iter(self.metadata['str2bool']))!r}) in the training rows"]
        return []

    def _truths(self, labels: list[str]) -> dict[str, bool]:
        named = self.options.fallback_true_label
        plain = sorted({_plain(label) for label in labels}, key=_in_order)
        if named is not None and _plain(str(named)) in plain:
            positive = _plain(str(named))
            if all(map(is_truth, labels)):
                return {label: _TRUTHS[_plain(label)] == _TRUTHS[positive] for label in labels}
        elif all(map(is_truth, labels)):
            return {label: _TRUTHS[_plain(label)] for label in labels}
        elif named is None:
            # As in scikit-learn, the label that sorts last; but never one that spells false.
            positive = next((label for label in reversed(plain) if _TRUTHS.get(label, True)), plain[-1])
        elif len(plain) == 1:
            positive = _plain(str(named))
        else:
            raise ConfigError(
                f"Feature {self.name!r} has `fallback_true_label: {named}`, but its values are {listed(labels)}."
            )
        return {label: _plain(label) == positive for label in labels}

    @cached_property
    def _known(self) -> dict[str, bool]:
        known = {_plain(label): truth for label, truth in self.metadata["str2bool"].items()}
        if known.keys() <= _TRUTHS.keys():
            flipped = any(truth != _TRUTHS[label] for label, truth in known.items())
            return {label: truth != flipped for label, truth in _TRUTHS.items()}
        named = self.options.fallback_true_label
        return known if named is None else {_plain(str(named)): True} | known

    @cached_property
    def _fill(self) -> int:
        match self.options.missing_value_strategy:
            case "fill_with_false":
                return False
            case "fill_with_true":
                return True
            case "fill_with_half":
                return _HALF
            case "fill_with_const":
                return self.options.fill_value
        return self.metadata["true_share"] > 0.5

    def _codes(self, labels: pa.Array) -> np.ndarray:
        return np.array([self._code(_plain(label or "")) for label in labels.to_pylist()], np.int8)

    def _code(self, label: str) -> int:
        if label not in self._known and self.options.counts:
            if label in MARKERS:
                return self._fill
            with contextlib.suppress(ValueError):
                label = "1" if float(label) >= 0.5 else "0"
        return self._known.get(label, _OTHER)


def _in_order(label: str) -> tuple[float, str]:
    if label in MARKERS:  # A flag is often `1` or `x` where it is set, and `NA` elsewhere.
        return -math.inf, label
    try:
        return float(label), label
    except ValueError:
        return math.inf, label


def _opposite(label: str | None, truth: bool) -> str:
    """A name for the side that no training row is on."""
    return str(int(truth)) if label is not None and _plain(label) in ("0", "1") else str(truth)
