"""Numbers: filled, cleared of outliers and normalised."""

import math
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from feedline._stats import Counts, Moments, quantiles
from feedline._support.arrays import filled, validity
from feedline._table import TIME_OF_DAY, Spelling, as_numbers, as_quantities, is_text, null_where, plain_text
from feedline.preprocessing.features._base import Feature, FeatureOptions, Fit, Metadata, TensorSpec, register_feature

_LARGEST = float(np.finfo(np.float32).max)
_STRAY = 1e25
_MOST_CODES = 4096


class NumberOptions(FeatureOptions):
    missing_value_strategy: Literal[
        "fill_with_const", "fill_with_mean", "fill_with_mode", "keep_nan", "ffill", "bfill", "drop_row"
    ] = "fill_with_const"  # type: ignore[assignment]
    fill_value: pydantic.FiniteFloat = 0.0
    normalization: Literal["zscore", "minmax", "log1p", "iq", "none"] | None = "zscore"
    outlier_strategy: Literal["fill_with_const", "fill_with_mean", "fill_with_mode", "clip"] | None = None
    outlier_threshold: pydantic.PositiveFloat = 3.0
    na_values: list[str] = []  # noqa: RUF012 (pydantic copies it)
    unit: str | None = pydantic.Field(default=None, min_length=1)
    codes: bool = False


@register_feature("number")
class NumberFeature(Feature):
    Options = NumberOptions
    spelled_as = "number"

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        if self.options.unit:
            return as_quantities(column, spelling, self.options.unit, self.options.na_values)
        if self.options.na_values and is_text(column.type):
            text = plain_text(column)
            column = null_where(text, pc.is_in(text, pa.array(self.options.na_values)))
        return as_numbers(column, spelling)

    def fit(self) -> Fit:
        options = self.options
        moments: Moments = yield Moments.of
        metadata = {
            "count": moments.count,
            "missing": moments.missing,
            "infinite": moments.infinite,
            "mean": moments.mean,
            "std": moments.std,
            "min": moments.extent.min or 0.0,
            "max": moments.extent.max or 0.0,
        }
        if "fill_with_mode" in (options.missing_value_strategy, options.outlier_strategy):
            values, _ = (yield partial(_count_finite, limit=1)).most_common()
            metadata["mode"] = values[0].as_py() if len(values) else 0.0
        if options.codes:
            values, sizes = (yield partial(_count_finite, limit=_MOST_CODES)).most_common()
            metadata["codes"], metadata["code_counts"] = values.to_pylist(), sizes.tolist()
        if options.normalization == "iq":
            metadata["q1"], metadata["q2"], metadata["q3"] = yield from quantiles((0.25, 0.5, 0.75), moments.count)
        if options.normalization == "log1p":
            moments = yield _moments_of_logs
        shift, scale = _shift_and_scale(options.normalization, metadata)
        return metadata | {"encoded_mean": (moments.mean - shift) / scale, "encoded_std": moments.std / scale}

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("float32")

    def encode(self, values: pa.Array) -> np.ndarray:
        numbers = filled(values, self._fill)
        with np.errstate(over="ignore"):
            encoded = self._normalize(self._without_outliers(numbers, values))
            if not np.isfinite(encoded).all():
                numbers = np.nan_to_num(numbers, posinf=self.metadata["max"], neginf=self.metadata["min"])
                encoded = self._normalize(self._without_outliers(numbers, values)).clip(-_LARGEST, _LARGEST)
        if self.options.missing_value_strategy == "keep_nan" and values.null_count:
            encoded[~validity(values)] = np.nan
        return encoded

    def encode_value(self, value: Any, spelling: Spelling) -> np.ndarray | np.generic:
        linear = self.options.normalization != "log1p" and not self.options.outlier_strategy
        if (
            linear
            and self.options.unit != TIME_OF_DAY
            and self.options.missing_value_strategy != "keep_nan"
            and (value is None or isinstance(value, int | float))
        ):
            shift, scale = self._line
            encoded = ((self._fill if value is None or math.isnan(value) else value) - shift) / scale
            if abs(encoded) < _LARGEST:
                return np.float32(encoded)
        return super().encode_value(value, spelling)

    def decode(self, predicted: np.ndarray) -> pa.Array:
        shift, scale = self._line
        numbers = predicted.astype(np.float64) * scale + shift
        if self.options.normalization == "log1p":
            numbers = np.copysign(np.expm1(np.abs(numbers)), numbers)
        return pa.array(numbers)

    @cached_property
    def missing_code(self) -> float | None:
        """The tensor's value for a missing number: NaN under `keep_nan`, or None if training saw no such value."""
        if self.options.missing_value_strategy == "keep_nan":
            return math.nan
        fills = self.options.missing_value_strategy.startswith("fill_with")
        return float(self.encode(pa.nulls(1, pa.float64()))[0]) if fills and self.metadata["missing"] else None

    def with_nan(self, tensor: np.ndarray) -> np.ndarray:
        """The tensor with NaN for its missing numbers, and for any that equal the number that fills them."""
        return tensor if self.missing_code is None else np.where(tensor == self.missing_code, np.float32("nan"), tensor)

    @cached_property
    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        """Under the option `codes`, the commonest values as the tensor holds them, ascending, and the rows of each."""
        values, at = np.unique(self.encode(pa.array(self.metadata.get("codes", []), pa.float64())), return_inverse=True)
        return values, np.bincount(at, self.metadata.get("code_counts", [])).astype(np.int64)

    @property
    def statistics(self) -> Metadata:
        # The codes change no tensor.
        return {name: value for name, value in self.metadata.items() if name not in ("codes", "code_counts")}

    def concerns(self) -> list[str]:
        found = []
        if not self.metadata["count"]:
            found.append("has no values in the training rows")
        elif self.metadata["min"] == self.metadata["max"]:
            found.append(f"is constant ({self.metadata['min']:g}) in the training rows")
        if self.metadata["infinite"]:
            found.append(f"has {self.metadata['infinite']:,} infinite values, which become its finite extremes")
        ordinary, extreme = sorted((self.metadata["min"], self.metadata["max"]), key=abs)
        if abs(extreme) > _STRAY * max(abs(ordinary), 1) and self.options.normalization not in ("log1p", "iq"):
            found.append(
                f"has a value of {extreme:g}, beside which the others cannot be told apart. If it stands for a missing "
                "value, list it in `source.na_values`"
            )
        return found

    @cached_property
    def _line(self) -> tuple[float, float]:
        return _shift_and_scale(self.options.normalization, self.metadata)

    @cached_property
    def _fill(self) -> float:
        return self._replacement(self.options.missing_value_strategy)

    def _replacement(self, strategy: str) -> float:
        if strategy == "fill_with_const":
            return self.options.fill_value
        return self.metadata["mode" if strategy == "fill_with_mode" else "mean"]

    def _without_outliers(self, numbers: np.ndarray, values: pa.Array) -> np.ndarray:
        strategy = self.options.outlier_strategy
        if strategy is None:
            return numbers
        mean, reach = self.metadata["mean"], self.options.outlier_threshold * self.metadata["std"]
        outliers = (np.abs(numbers - mean) > reach) & values.is_valid().to_numpy(zero_copy_only=False)
        tamed = numbers.clip(mean - reach, mean + reach) if strategy == "clip" else self._replacement(strategy)
        return np.where(outliers, tamed, numbers)

    def _normalize(self, numbers: np.ndarray) -> np.ndarray:
        if self.options.normalization == "log1p":
            numbers = _signed_log1p(numbers)
        shift, scale = self._line
        encoded = np.divide(numbers - shift, scale, out=np.empty(len(numbers), np.float32))
        encoded += np.float32(0)  # formats disagree on the sign of zero, and the digest would see it
        return encoded


def _shift_and_scale(normalization: str | None, metadata: dict[str, Any]) -> tuple[float, float]:
    match normalization:
        case "zscore":
            shift, scale = metadata["mean"], metadata["std"]
        case "minmax":
            shift, scale = metadata["min"], metadata["max"] - metadata["min"]
        case "iq":
            shift, scale = metadata["q2"], metadata["q3"] - metadata["q1"]
        case _:
            shift, scale = 0.0, 1.0
    return shift, scale or 1.0


def _signed_log1p(numbers: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(numbers)), numbers)


def _moments_of_logs(values: pa.ChunkedArray) -> Moments:
    return Moments.of(_signed_log1p(values.drop_null().to_numpy()))


def _count_finite(values: pa.ChunkedArray, limit: int) -> Counts:
    return Counts.of(pc.add(values.filter(pc.is_finite(values)), 0.0), limit)
