"""Dates and times, as the fields that a wall calendar and clock would show."""

from __future__ import annotations

import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._stats import Moments
from feedline._table import BadValues, Spelling, as_times
from feedline.errors import ConfigError
from feedline.preprocessing.features._base import Feature, FeatureOptions, Fit, TensorSpec, register_feature
from feedline.preprocessing.features._lists import nulls_of


class DateOptions(FeatureOptions):
    datetime_format: str | None = None
    fill_value: str | datetime.datetime | datetime.date = ""
    optional: bool = False


@register_feature("date")
class DateFeature(Feature):
    """Year, month, day, weekday (Monday is 0), day of year, hour, minute, second and second of day.

    A missing date is all zeros, which no real date is.
    """

    Options = DateOptions
    repetitive = True
    fit_by_block = False

    @property
    def spelled_as(self) -> str | None:  # type: ignore[override]
        return None if self.options.datetime_format else "date"

    @property
    def optional(self) -> bool:
        return self.options.optional

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        return as_times(column, spelling, self.options.datetime_format)[0]

    def fit(self) -> Fit:
        years = yield _years
        return {
            "count": years.count,
            "missing": years.missing,
            "first_year": years.extent.min,
            "last_year": years.extent.max,
        }

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("int64", (9,))

    @property
    def stored_spec(self) -> TensorSpec:
        return TensorSpec("int32", (9,))

    def encode(self, values: pa.Array) -> np.ndarray:
        encoded = _fields(values)
        if values.null_count:
            encoded[nulls_of(values)] = self._fill
        return encoded

    @staticmethod
    def days(tensor: np.ndarray) -> np.ndarray:
        """Each row of a tensor as one float64 number, the days since 1970, with NaN for a missing date."""
        new_year = (tensor[:, 0] - 1970).astype("datetime64[Y]").astype("datetime64[D]").view(np.int64)
        return np.where(tensor[:, 1] > 0, new_year + (tensor[:, 4] - 1) + tensor[:, 8] / 86_400, np.nan)

    def concerns(self) -> list[str]:
        return [] if self.metadata["count"] else ["has no values in the training rows"]

    @cached_property
    def _fill(self) -> np.ndarray | int:
        given = pa.array([self.options.fill_value])
        # Stored options spell a date in ISO's way, whatever the column's own format is.
        for pattern in (self.options.datetime_format, None):
            try:
                time = as_times(given, Spelling(), pattern)[0]
            except BadValues:
                continue
            return 0 if time.null_count else _fields(time)
        raise ConfigError(
            f"The fill_value of {self.name!r} must be a date such as 2020-12-31, not {given[0].as_py()!r}."
        )


def _years(times: pa.ChunkedArray) -> Moments:
    return Moments.of(pc.year(times))


def _fields(times: pa.Array) -> np.ndarray:
    days, clock = np.divmod(times.view(pa.int64()).fill_null(0).to_numpy() // 1_000_000, 86_400)
    date = days.view("datetime64[D]")
    year, month = date.astype("datetime64[Y]"), date.astype("datetime64[M]")
    fields = (
        year.view(np.int64) + 1970,
        month.view(np.int64) % 12 + 1,
        (date - month).view(np.int64) + 1,
        (days + 3) % 7,
        (date - year).view(np.int64) + 1,
        clock // 3600,
        clock // 60 % 60,
        clock % 60,
        clock,
    )
    return np.stack(fields, axis=1, dtype=np.int32, casting="unsafe")
