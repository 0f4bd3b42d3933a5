"""How much each member counts in the blend."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash

_CHUNKS, _RESAMPLES, _STEPS = 256, 200, 100
_LEAST_WEIGHT = 0.03
"""A member with less is not worth its time at prediction."""


def blend_weights(outputs: Sequence[np.ndarray], losses: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Weights that add up to one, given each member's out-of-fold outputs and what gives each row's loss.

    They are the mean of the best weights on many resamples of the rows, so that luck on few rows decides little.
    The loss of a blend is taken as `w @ form @ w`, which is exact for one member, for an even blend of two, and for
    any blend under the squared error.
    """
    members, rows = len(outputs), len(outputs[0])
    chunks = min(rows, _CHUNKS)
    of_row = np.arange(rows) % chunks
    form = np.empty((chunks, members, members))
    for one, other in itertools.combinations_with_replacement(range(members), 2):
        between = (outputs[one] + outputs[other]) / 2
        form[:, one, other] = form[:, other, one] = np.bincount(of_row, losses(between), chunks)
    alone = np.einsum("cmm->cm", form).copy()
    form = 2 * form - (alone[:, :, None] + alone[:, None, :]) / 2

    drawn = keyed_hash(np.arange(_RESAMPLES * chunks), derive_key("blend")) % np.uint64(chunks)
    forms = np.stack([form[each].sum(axis=0) for each in drawn.reshape(_RESAMPLES, chunks)])
    own, counts = np.einsum("rmm->rm", forms), np.zeros((_RESAMPLES, members))
    for _ in range(_STEPS):  # Caruana's ensemble selection: add the member that helps most, again and again.
        counts[np.arange(_RESAMPLES), (2 * np.einsum("rmn,rn->rm", forms, counts) + own).argmin(axis=1)] += 1
    weights = counts.mean(axis=0) / _STEPS
    weights[weights < _LEAST_WEIGHT] = 0
    return weights / weights.sum()
