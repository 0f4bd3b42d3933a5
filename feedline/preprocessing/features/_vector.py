"""Rows of numbers: vectors, which all have one size, and time series, which are padded to one."""

from __future__ import annotations

from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from feedline._stats import Extent, Moments, Several
from feedline._table import BadValues, Spelling, as_numbers, plain_text, refuse
from feedline.errors import ConfigError, DataError
from feedline.preprocessing.features._base import Feature, FeatureOptions, Fit, Metadata, TensorSpec, register_feature
from feedline.preprocessing.features._lists import as_lists, is_list, lengths_of, nulls_of, padded, rows_of


class VectorOptions(FeatureOptions):
    vector_size: pydantic.PositiveInt | None = None
    fill_value: str = ""


class TimeseriesOptions(FeatureOptions):
    timeseries_length_limit: pydantic.PositiveInt = 256
    padding: Literal["left", "right"] = "right"
    padding_value: pydantic.FiniteFloat = 0.0
    fill_value: str = ""
    tokenizer: Literal["space", "comma"] = "space"
    """Either separator is read whatever this says."""


@register_feature("vector")
class VectorFeature(Feature):
    Options = VectorOptions

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        lists = _number_lists(column, spelling)
        if size := self.metadata.get("vector_size", self.options.vector_size):
            _refuse_other_sizes(lists, size)
        return lists

    def fit(self) -> Fit:
        lengths, moments = (yield _survey).parts
        if lengths.min != lengths.max:
            raise DataError(
                f"The vectors in {self.column!r} differ in size: some have {lengths.min} numbers and some "
                f"{lengths.max}. Set the option `vector_size` to be told which row is wrong, or use the type "
                "`timeseries`, which pads."
            )
        size = self.options.vector_size or lengths.max or 1
        return {"vector_size": size} | _described(moments)

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("float32", (self.metadata["vector_size"],))

    def encode(self, values: pa.Array) -> np.ndarray:
        encoded = self._rows(values)
        if values.null_count and self.options.fill_value:
            encoded[nulls_of(values)] = self._fill
        return encoded

    def decode(self, predicted: np.ndarray) -> pa.Array:
        return as_lists(pa.array(predicted.ravel()), np.full(len(predicted), predicted.shape[1]))

    def concerns(self) -> list[str]:
        if not self.metadata["count"]:
            return ["has no values in the training rows"]
        gaps = self.metadata["gaps"]
        return [f"has {gaps:,} missing or infinite numbers within its rows, which are filled"] if gaps else []

    @cached_property
    def _fill(self) -> np.ndarray:
        try:
            return self._rows(self.parse(pa.array([self.options.fill_value]), Spelling()))
        except BadValues as error:
            raise ConfigError(f"The fill_value of {self.name!r}: {error}.") from None

    def _rows(self, lists: pa.Array) -> np.ndarray:
        (size,) = self.spec.shape
        _refuse_other_sizes(lists, size)
        return padded(lists.flatten().fill_null(0).to_numpy(), lengths_of(lists), size, fill=0, side="right")


@register_feature("timeseries")
class TimeseriesFeature(VectorFeature):
    Options = TimeseriesOptions  # type: ignore[assignment]

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        return _number_lists(column, spelling)

    def fit(self) -> Fit:
        lengths, moments = (yield _survey).parts
        length = min(lengths.max or 1, self.options.timeseries_length_limit)
        return {"max_timeseries_length": length} | _described(moments)

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("float32", (self.metadata["max_timeseries_length"],))

    def _rows(self, lists: pa.Array) -> np.ndarray:
        fill = self.options.padding_value
        numbers = lists.flatten().fill_null(fill).to_numpy()
        return padded(numbers, lengths_of(lists), *self.spec.shape, fill=fill, side=self.options.padding)


def _refuse_other_sizes(lists: pa.Array, size: int) -> None:
    lengths = lengths_of(lists)
    refuse(pa.array(lengths), (lengths != size) & (lengths > 0), f"is the size of this vector, which should be {size}")


def _survey(lists: pa.ChunkedArray) -> Several:
    return Several((Extent.of(pc.list_value_length(lists)), Moments.of(pc.list_flatten(lists))))


def _described(moments: Moments) -> Metadata:
    described = {"count": moments.count, "gaps": moments.missing, "mean": moments.mean, "std": moments.std}
    return described | {"encoded_mean": moments.mean, "encoded_std": moments.std}


def _number_lists(column: pa.Array, spelling: Spelling) -> pa.ListArray:
    """list<float32>, with a null for an empty row and for a number that is not finite."""
    lists = column if is_list(column) else _split(plain_text(column), spelling)
    lengths = lengths_of(lists)
    try:
        numbers = as_numbers(lists.flatten(), Spelling()).to_numpy(zero_copy_only=False)
    except BadValues as error:
        rows = np.unique(rows_of(lengths)[error.positions])
        raise BadValues(rows, column[rows[0]].as_py(), f"holds {error.value!r}, which is not a number") from None
    with np.errstate(over="ignore"):
        numbers = numbers.astype(np.float32) + np.float32(0)  # formats disagree on the sign of zero
    return as_lists(pa.array(numbers, mask=~np.isfinite(numbers)), lengths, lengths == 0)


def _split(text: pa.StringArray, spelling: Spelling) -> pa.ListArray:
    """`1 2`, `1, 2`, `1;2`, and any of them in brackets, as Python, NumPy, JSON and PostgreSQL print them."""
    if spelling.decimal == ",":
        listed = pc.match_substring_regex(text, r"^\[|,[-+]?\d+,|\.")
        text = pc.if_else(listed, text, pc.replace_substring_regex(text, r"(\d),(\d)", r"\1.\2"))
    elif pc.any(parted := pc.match_substring(text, ";")).as_py():
        unclear = pc.and_(parted, pc.match_substring_regex(text, r"\d,\d")).fill_null(False)
        refuse(text, unclear, "has commas and semicolons (if the commas are decimal, set the source option `decimal`)")
    text = pc.utf8_trim(text, "[](){} \t\r\n")
    text = pc.if_else(pc.equal(text, ""), pa.scalar(None, pa.string()), pc.replace_substring(text, ";", ","))
    with_commas = pc.match_substring(text, ",")
    if not with_commas.true_count:
        return pc.utf8_split_whitespace(text)
    if with_commas.false_count:
        text = pc.if_else(with_commas, text, pc.binary_join(pc.utf8_split_whitespace(text), ","))
    pieces = pc.split_pattern(text, ",")
    return as_lists(pc.utf8_trim_whitespace(pieces.flatten()), lengths_of(pieces))
