"""The encoder of a table's numbers, dates, categories and flags, in a handful of operations for any number of them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from feedline._support.torch import Tensor, nn, torch
from feedline.models.network._numbers import NumberEncoder, last_not_above
from feedline.models.network._rowwise import Table
from feedline.preprocessing import FEATURES, Feature

_KINDS = ("number", "date", "binary", "category")
_CALENDAR = {1: 13, 2: 32, 3: 7, 5: 24}
"""The sizes of month, day, weekday and hour, by their places in a date's tensor."""
_WIDTH = 8
_PACE = 10.0
_HALF_TRUSTED_ROWS = 20


class ColumnEncoder(nn.Module):
    """A date is three numbers and four categories. A number that may be a code is a category too."""

    missing_codes: Tensor
    with_gaps: Tensor
    coded: Tensor
    codes: Tensor
    offsets: Tensor
    trust: Tensor
    first_years: Tensor
    periods: Tensor

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__()
        groups: list[list[Any]] = [[each for each in features if isinstance(each, FEATURES[kind])] for kind in _KINDS]
        self._numbers, self._dates, self._flags, self._categories = ([each.name for each in group] for group in groups)
        numbers, dates, flags, categories = groups
        self.measured = [*self._numbers, *self._dates]
        """The inputs that `fit` needs."""
        coded = {at: each.codes for at, each in enumerate(numbers) if len(each.codes[0])}
        counts = [_rows_by_category(each) for each in categories]
        counts += [[each.metadata["count"] / size] * size for size in _CALENDAR.values() for each in dates]
        counts += [[0, *rows.tolist()] for _, rows in coded.values()]
        gaps = [at for at, each in enumerate([*numbers, *dates]) if each.metadata["missing"]]
        codes = torch.full((len(coded), max((len(values) for values, _ in coded.values()), default=0)), math.inf)
        for row, (values, _) in zip(codes, coded.values(), strict=True):
            row[: len(values)] = torch.tensor(values)
        constants = {
            "missing_codes": torch.tensor([_missing_code(each) for each in numbers])[:, None],
            "with_gaps": torch.tensor(gaps, dtype=torch.int64),
            "coded": torch.tensor(list(coded), dtype=torch.int64),
            "codes": codes,
            "offsets": torch.tensor([0, *itertools.accumulate(map(len, counts[:-1]))]),
            "trust": 1 / (1 + _HALF_TRUSTED_ROWS / torch.tensor(list(itertools.chain(*counts)), dtype=torch.float32)),
            "first_years": torch.tensor([int(each.metadata["first_year"] or 0) for each in dates])[:, None],
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)
        self.register_buffer("periods", torch.zeros(2, len(dates), 1))
        self.numbers = NumberEncoder(len(numbers) + 3 * len(dates)) if self.measured else None
        self.embeddings = Table(len(self.trust), _WIDTH, _PACE) if counts else None
        self.width = (self.numbers.width if self.numbers else 0) + len(gaps) + len(flags) + len(counts) * _WIDTH

    @staticmethod
    def takes(feature: Feature) -> bool:
        return isinstance(feature, tuple(FEATURES[kind] for kind in _KINDS))

    def fit(self, sample: Mapping[str, Tensor]) -> None:
        """Take the numbers' ranks and the dates' periods from a sample of the training rows."""
        assert self.numbers is not None
        if self._dates:
            days = self._measure_dates(_stacked(sample, self._dates))[0]
            self.periods[0, :, 0] = days.nan_to_num(math.inf).amin(dim=1)
            self.periods[1, :, 0] = days.nan_to_num(-math.inf).amax(dim=1)
            self.periods.nan_to_num_(posinf=0, neginf=0)
        self.numbers.fit(self._measure(sample))

    def forward(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        parts, indexes = [], []
        if self._flags:
            parts.append(_stacked(inputs, self._flags).T.to(self.trust.dtype) * 2 - 1)
        if self._categories:
            indexes.append(_stacked(inputs, self._categories))
        if self._dates:
            fields = _stacked(inputs, self._dates)
            indexes += [fields[:, :, at] for at in _CALENDAR]
        if self.numbers is not None:
            values = self._measure(inputs)
            parts += self.numbers(values)
            if self.with_gaps.numel():
                parts.append(values[self.with_gaps].isnan().T.to(values.dtype))
            if self.coded.numel():
                values = values[self.coded]
                at = last_not_above(self.codes, values)
                indexes.append(torch.where(self.codes.gather(1, at) == values, at + 1, 0))
        if self.embeddings is not None:
            rows = (torch.cat(indexes).T + self.offsets).contiguous()
            parts.append((self.embeddings(rows) * self.trust[rows][:, :, None]).flatten(1))
        return parts

    def _measure(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """(columns, rows), with NaN for what is missing."""
        columns = []
        if self._numbers:
            numbers = _stacked(inputs, self._numbers).to(self.trust.dtype)
            columns.append(torch.where(numbers == self.missing_codes, math.nan, numbers))
        if self._dates:
            days, *within = self._measure_dates(_stacked(inputs, self._dates))
            # Only the trend goes on past the training rows. ONNX does not say what a clamp makes of NaN.
            first, last = self.periods[0], self.periods[1]
            columns += [torch.where(days < first, first, torch.where(days > last, last, days)), *within]
        return torch.cat(columns)

    def _measure_dates(self, fields: Tensor) -> list[Tensor]:
        """The passing of time, the day of the year and the time of day."""
        years = (fields[:, :, 0] - self.first_years).to(self.trust.dtype)
        day, second = fields[:, :, 4].to(years.dtype), fields[:, :, 8].to(years.dtype)
        days = years * 366 + day + second / 86_400
        return [torch.where(fields[:, :, 1] == 0, math.nan, each) for each in (days, day, second)]


def _missing_code(feature: Any) -> float:
    return math.nan if feature.missing_code is None else feature.missing_code


def _rows_by_category(feature: Feature) -> list[float]:
    if "counts" not in feature.metadata:  # hashed
        return [math.inf] * feature.metadata["vocab_size"]
    unknown, *known = feature.metadata["counts"]
    return [unknown + feature.metadata["missing"], *known]


def _stacked(inputs: Mapping[str, Tensor], names: Sequence[str]) -> Tensor:
    return torch.stack([inputs[name] for name in names])
