"""A sample of the training rows that does not depend on the number of workers."""

from collections.abc import Collection

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash
from feedline.models._model import Training
from feedline.preprocessing import ROW


def sample_rows(
    training: Training, names: Collection[str], rows: int, batch_rows: int | None = None
) -> dict[str, np.ndarray]:
    """The tensors `names` of about `rows` rows, chosen by their ids. Every worker gets them all, in source order."""
    highest = np.uint64(min(rows * 2**64 // len(training.training_set), 2**64 - 1))
    key, own = derive_key("bins", training.settings.seed), []
    for batch in training.scan(training.training_set, batch_rows):
        chosen = np.flatnonzero(keyed_hash(batch[ROW], key) <= highest)
        own.append({name: batch[name][chosen] for name in names})
    parts = [part for share in training.worker.gather(own) for part in share]
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in names}
