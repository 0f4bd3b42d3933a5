"""A sample of rows that does not depend on the number of workers."""

from collections.abc import Collection

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash
from feedline.loader import Dataset
from feedline.models._model import Training
from feedline.preprocessing import ROW

_MOST_PARTS = 64


def sample_rows(
    training: Training, names: Collection[str], rows: int, batch_rows: int | None = None, dataset: Dataset | None = None
) -> dict[str, np.ndarray]:
    """The tensors `names` of about `rows` rows, chosen by their ids. Every worker gets them all, in source order.

    They are training rows, unless `dataset` is given.
    """
    dataset = dataset or training.training_set
    highest = np.uint64(min(rows * 2**64 // len(dataset), 2**64 - 1))
    key, own = derive_key("bins", training.settings.seed), []
    for batch in training.scan(dataset, batch_rows):
        chosen = np.flatnonzero(keyed_hash(batch[ROW], key) <= highest)
        own.append({name: batch[name][chosen] for name in names})
        if len(own) == _MOST_PARTS:  # An array for each batch and column would grow with the data, not the sample.
            own = [_joined(own, names)]
    return _joined([part for share in training.worker.gather(own) for part in share], names)


def _joined(parts: list[dict[str, np.ndarray]], names: Collection[str]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in names}
