"""Hashes of a sample of the rows that a run has learned from, by which they are known again in any file."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash
from feedline.loader import Dataset
from feedline.preprocessing import ROW, Feature, Preprocessor

_SAMPLE_ROWS = 4096
_GROUPS_READ = 16
_MOST_HASHED = 64
"""Of the features, and of each one's values in a row."""
_DEVIATIONS = 4


@dataclass(frozen=True)
class SeenRows:
    hashes: np.ndarray
    rate: float
    """The share of the run's rows that is in the sample."""
    rows_read: int
    twins: int
    """How many of the rows read equal another row of the sample. A new row does so about as often."""

    @classmethod
    def of(cls, datasets: Sequence[Dataset]) -> SeenRows:
        features = _hashed_features(datasets[0].preprocessor)
        groups = [(each.stored, group) for each in datasets for group in range(len(each.stored.group_rows))]
        hashed, ids = [], []
        for stored, group in _spread(groups, _GROUPS_READ):
            tensors = stored.reader().read(group)
            loaded = {each.name: each.load(tensors[each.name]) for each in features}
            hashed.append(row_hashes(datasets[0].preprocessor, loaded | {ROW: tensors[ROW]}))
            ids.append(np.stack([tensors[ROW], hashed[-1]], axis=1))
        hashes = np.concatenate(hashed)
        if datasets[0].preprocessor.preprocessing.get("oversample_minority"):  # A repeated row is no twin.
            hashes = hashes[np.sort(np.unique(np.concatenate(ids), axis=0, return_index=True)[1])]
        sampled = np.zeros(len(hashes), bool)
        sampled[_spread(range(len(hashes)), _SAMPLE_ROWS)] = True
        sample, repeats = np.unique(hashes[sampled], return_counts=True)
        twins = repeats[repeats > 1].sum() + np.isin(hashes[~sampled], sample).sum()
        return cls(sample, int(sampled.sum()) / sum(map(len, datasets)), len(hashes), int(twins))

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"hashes": base64.b64encode(self.hashes.astype("<u4").tobytes()).decode()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> SeenRows:
        return cls(**{**stored, "hashes": np.frombuffer(base64.b64decode(stored["hashes"]), "<u4")})

    def matches(self, preprocessor: Preprocessor, batch: Mapping[str, np.ndarray]) -> int:
        """How many of the batch's rows are in the sample."""
        return int(np.isin(row_hashes(preprocessor, batch), self.hashes).sum())

    def share_seen(self, matches: int, rows: int) -> float:
        """The share of `rows` that the run has probably learned from: zero, if chance explains the `matches`."""
        twins = self.twins + 1
        expected = rows * twins / self.rows_read
        if matches <= expected + _DEVIATIONS * math.sqrt(expected + 2 * expected**2 / twins):
            return 0.0
        return min(1.0, (matches - rows * self.twins / self.rows_read) / self.rate / rows)


def row_hashes(preprocessor: Preprocessor, batch: Mapping[str, np.ndarray]) -> np.ndarray:
    """Of each row's tensors, so that the file's format and the row's place in it do not matter."""
    rows = len(batch[ROW])
    total = np.zeros(rows, np.uint64)
    for feature in _hashed_features(preprocessor):
        values = batch[feature.name].reshape(rows, -1)
        bits = values[:, :: -(-values.shape[1] // _MOST_HASHED)].astype(np.float32).view(np.uint32)
        keys = keyed_hash(np.arange(bits.shape[1]), derive_key("seen", feature.name))
        total += keyed_hash(bits, keys).sum(axis=1, dtype=np.uint64)
    return (total >> np.uint64(32)).astype(np.uint32)


def _hashed_features(preprocessor: Preprocessor) -> list[Feature]:
    # A lazy feature's tensors are in files of their own, which are slow to read.
    return [*_spread([each for each in preprocessor.inputs if not each.lazy], _MOST_HASHED), *preprocessor.outputs]


def _spread(items: Sequence[Any], most: int) -> list[Any]:
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]
