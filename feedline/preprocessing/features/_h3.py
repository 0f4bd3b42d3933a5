"""Cells of H3, the hexagonal map grid, as the fields of their 64-bit indexes."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from feedline._table import Spelling, matches, null_where, plain_text, refuse, tidy
from feedline.preprocessing.features._base import Feature, FeatureOptions, TensorSpec, register_feature
from feedline.preprocessing.features._lists import nulls_of

# Mode, edge, resolution and base cell; then a digit for each of 15 resolutions, 7 where unused.
_SHIFTS = np.array([59, 56, 52, 45, *range(42, -1, -3)], np.uint64)
_MASKS = np.array([15, 7, 15, 127, *[7] * 15], np.uint64)
_BASE_CELLS = 122
_ROUNDED = "was rounded by being held as a float (save H3 indexes as hexadecimal text, or as 64-bit integers)"


class H3Options(FeatureOptions):
    fill_value: int | str = 0x8001FFFFFFFFFFF

    @pydantic.field_validator("fill_value")
    @classmethod
    def _check_index(cls, value: int | str) -> int | str:
        if _indexes(pa.array([str(value)])).null_count:
            raise ValueError("must be an H3 index.")
        return value


@register_feature("h3")
class H3Feature(Feature):
    Options = H3Options

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        return _indexes(column)

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("int64", (len(_SHIFTS),))

    @property
    def stored_spec(self) -> TensorSpec:
        return TensorSpec("int8", self.spec.shape)

    def encode(self, values: pa.Array) -> np.ndarray:
        return _fields(values.fill_null(self._fill).to_numpy())

    @cached_property
    def _fill(self) -> pa.Scalar:
        return _indexes(pa.array([str(self.options.fill_value)]))[0]


def _fields(indexes: np.ndarray) -> np.ndarray:
    return (indexes[:, None] >> _SHIFTS & _MASKS).astype(np.int8)


def _indexes(column: pa.Array) -> pa.Array:
    """uint64, from integers or from decimal or hexadecimal text."""
    if pa.types.is_integer(column.type):
        indexes = column.cast(pa.uint64(), safe=False)
    else:
        text = tidy(plain_text(column))
        present = ~nulls_of(text)
        refuse(column, present & (pa.types.is_floating(column.type) | matches(text, r"\d\.\d+[eE]\+1[78]")), _ROUNDED)
        hexadecimal, decimal = matches(text, r"(?i)(?:0x)?[0-9a-f]{15,16}"), matches(text, r"\d{18,19}")
        refuse(column, present & ~hexadecimal & ~decimal, "is not an H3 index")
        prefixed = pc.replace_substring_regex(text, "^(?:0[xX])?(.)", r"0x\1")
        indexes = null_where(pc.if_else(hexadecimal, prefixed, text), ~present).cast(pa.uint64())
    bits = indexes.fill_null(0).to_numpy()
    fields = _fields(bits)
    unused = np.arange(15) >= fields[:, 2:3]
    valid = (bits >> np.uint64(63) == 0) & (fields[:, 0] >= 1) & (fields[:, 0] <= 4) & (fields[:, 3] < _BASE_CELLS)
    valid &= ((fields[:, 4:] == 7) == unused).all(axis=1)
    refuse(column, ~valid & ~nulls_of(indexes), "is not an H3 index")
    return indexes
