"""The split by time: the earliest rows train and the latest test, found without sorting the table."""

import datetime
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._stats import order_statistics
from feedline._table import BadValues, Block, Blocks, Rule, Spelling, as_times
from feedline.errors import ConfigError
from feedline.sources import normalize_name
from feedline.split._base import ShareOptions, Splitter, feature_type, register_splitter
from feedline.split._shares import part_sizes

_EARLIEST = np.iinfo(np.int64).min


class DatetimeOptions(ShareOptions):
    column: str
    datetime_format: str | None = None
    fill_value: str | datetime.datetime | datetime.date | None = None


@register_splitter("datetime")
class DatetimeSplitter(Splitter):
    """Trains on the earliest rows, and tests on the latest.

    Args:
        column: The column of dates or times.
        probabilities: The shares of train, validation and test. By default `(0.7, 0.1, 0.2)`.
        datetime_format: A `strptime` format. By default it is detected.
        fill_value: The date of a row that has none. By default such rows come first.
    """

    Options = DatetimeOptions
    folds_by = "times"

    @property
    def reads_dates(self) -> bool:  # type: ignore[override]
        return self.options.datetime_format is None

    def validate(self, config: Any) -> None:
        kind = feature_type(config, self.options.column)
        if kind not in (None, "date"):
            raise ConfigError(f"A datetime split needs a date column, but {self.options.column!r} is a {kind}.")

    def keys(self, rows: pa.Table, spellings: Mapping[str, Spelling]) -> pa.Array:
        spelling = spellings[self.options.column]
        _, instants = as_times(rows[self.options.column], spelling, self.options.datetime_format)
        return instants.cast(pa.int64()).fill_null(self._fill(spelling))

    def plan(self, blocks: Blocks, random_seed: int) -> Sequence[Rule]:
        rows = sum(blocks.sizes)
        # The ranks of the first row of validation, and of test.
        ranks = [rank for rank in np.cumsum(part_sizes(rows, self.options.probabilities))[:2].tolist() if rank < rows]
        found = blocks.summarize(order_statistics(_instants, ranks, rows)) if ranks else []
        instants = [instant for instant, _ in found]
        # Rows at the very instant of a boundary are divided by row id.
        ties = np.array(blocks.map(partial(_count_ties, instants)), np.int64)
        ties_before = np.array([rank - below for rank, (_, below) in zip(ranks, found, strict=True)], np.int64)
        return [partial(_deal, instants, left) for left in ties_before - (np.cumsum(ties, axis=0) - ties)]

    def with_date_formats(self, formats: Mapping[str, str]) -> Splitter:
        known = self.options.datetime_format or formats.get(normalize_name(self.options.column))
        return type(self)(**self.options.model_dump() | {"datetime_format": known})

    def _fill(self, spelling: Spelling) -> int:
        value = self.options.fill_value
        if not value:
            return _EARLIEST
        for form in dict.fromkeys([self.options.datetime_format, None]):
            try:
                return as_times(pa.array([value]), spelling, form)[1].cast(pa.int64()).fill_null(_EARLIEST)[0].as_py()
            except BadValues:
                continue
        raise ConfigError(f"split.fill_value: {value!r} is not a date.")


def _instants(block: Block) -> np.ndarray:
    return block.keys.to_numpy()


def _count_ties(boundaries: list[int], block: Block) -> list[int]:
    instants = _instants(block)
    return [int((instants == boundary).sum()) for boundary in boundaries]


def _deal(boundaries: list[int], ties_before: np.ndarray, block: Block) -> np.ndarray:
    instants = _instants(block)
    parts = np.zeros(len(instants), np.int8)
    for boundary, before in zip(boundaries, ties_before, strict=True):
        tied = instants == boundary
        parts += (instants > boundary) | (tied & (np.cumsum(tied) > before))
    return parts
