"""How many values are missing, which the tensors no longer show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from feedline._summaries import Summary
from feedline.preprocessing._encoding import Encoder
from feedline.preprocessing.features import Feature
from feedline.split._shares import PART_NAMES


@dataclass(frozen=True)
class Census(Summary):
    rows: int
    missing: Mapping[str, int]
    """By feature name, for the features that have gaps."""

    @classmethod
    def by_part(cls, encoder: Encoder, features: Sequence[Feature]) -> dict[str, Self]:
        def counted(parts: np.ndarray) -> list[int]:
            return [int(np.count_nonzero(parts == part)) for part in range(len(PART_NAMES))]

        missing = {each.name: counted(encoder.parts[gaps]) for each in features if len(gaps := encoder.missing(each))}
        return {
            PART_NAMES[part]: cls(rows, {name: counts[part] for name, counts in missing.items() if counts[part]})
            for part, rows in enumerate(counted(encoder.parts))
        }

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        missing: Counter[str] = Counter()
        for part in parts:
            missing.update(part.missing)
        return cls(sum(part.rows for part in parts), dict(sorted(missing.items())))
