"""How many values are missing, which the tensors no longer show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from feedline._stats import Summary
from feedline.preprocessing._encoding import Encoder
from feedline.preprocessing.features import Feature
from feedline.split import PART_NAMES


@dataclass(frozen=True)
class Census(Summary):
    rows: int
    """An oversampled row counts once."""
    missing: Mapping[str, int]
    """By feature name, for the features that have gaps."""

    @classmethod
    def by_part(cls, encoder: Encoder, features: Sequence[Feature]) -> dict[str, Self]:
        missing = {feature.name: encoder.missing(feature) for feature in features}
        return {
            PART_NAMES[part]: cls(rows.true_count, {name: gaps[part] for name, gaps in missing.items() if gaps[part]})
            for part, rows in enumerate(encoder.members)
        }

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        missing: Counter[str] = Counter()
        for part in parts:
            missing.update(part.missing)
        return cls(sum(part.rows for part in parts), dict(sorted(missing.items())))
