"""Whole numbers of rows from shares, and which rows they are. Pure functions; parts are 0, 1 and 2."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

TRAIN, VALIDATION, TEST = range(3)
UNUSED = -1
"""Of the rows that come after a fold in time."""
PART_NAMES = ("train", "validation", "test")


def part_sizes(rows: int, probabilities: Sequence[float]) -> list[int]:
    """Largest remainders; but a part with a positive share takes a row from the largest rather than stay empty."""
    ideal = [rows * share for share in _exact(probabilities)]
    sizes = [math.floor(size) for size in ideal]
    for part in sorted(range(3), key=lambda part: sizes[part] - ideal[part])[: rows - sum(sizes)]:
        sizes[part] += 1
    if rows >= sum(share > 0 for share in probabilities):
        for part in range(3):
            if ideal[part] and not sizes[part]:
                sizes[sizes.index(max(sizes))] -= 1
                sizes[part] += 1
    return sizes


def quotas(before: np.ndarray, rows: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """How many of `rows` rows, which follow `before` others, go to each part. (n,), (n,), (n, 3) or (3,) -> (n, 3).

    Quotas are differences of running totals, so they add up to `totals` exactly however the rows are cut.
    """
    return _running_totals(before + rows, totals) - _running_totals(before, totals)


def block_quotas(sizes: Sequence[int], totals: Sequence[int]) -> np.ndarray:
    """`quotas` for consecutive blocks of these sizes."""
    rows = np.asarray(sizes, np.int64)
    return quotas(np.cumsum(rows) - rows, rows, np.asarray(totals, np.int64))


def _running_totals(rows: np.ndarray, totals: np.ndarray) -> np.ndarray:
    # Two nested cuts, because rounding three shares side by side can take a row back as `rows` grows.
    exact = np.int64 if totals.max(initial=0) < 2**30 else object
    rows, (train, validation, test) = rows.astype(exact), totals.astype(exact).T
    first = rows * train // np.maximum(train + validation + test, 1)
    second = (rows - first) * validation // np.maximum(validation + test, 1)
    return np.stack([first, second, rows - first - second], axis=-1).astype(np.int64)


def deal(hashes: np.ndarray, quota: Sequence[int] | np.ndarray) -> np.ndarray:
    """Each row's part: the lowest `quota[0]` hashes go to the first, and so on. Hashes must be distinct."""
    ranked = np.sort(hashes)
    parts = np.zeros(len(hashes), np.int8)
    for boundary in np.cumsum(quota)[:-1]:
        if boundary < len(hashes):
            parts += hashes >= ranked[boundary]
    return parts


def deal_by_class(hashes: np.ndarray, classes: np.ndarray, quota: np.ndarray) -> np.ndarray:
    """`deal` within each class. (rows,), (rows,) of class numbers, (classes, 3) -> (rows,)."""
    parts = np.empty(len(hashes), np.int8)
    parts[np.lexsort((hashes, classes))] = np.repeat(np.tile(np.arange(3), len(quota)), quota.ravel())
    return parts


def class_sizes(counts: np.ndarray, probabilities: Sequence[float], luck: np.ndarray) -> np.ndarray:
    """Each class's rows in each part, within a row of its share, with `part_sizes` as totals wherever that can be.

    A class of one row trains. `luck` decides between classes with equal claims. (classes,) -> (classes, 3).
    """
    shares = np.array([float(share) for share in _exact(probabilities)])
    ideal = np.round(counts[:, None] * shares, 6)
    floor = np.floor(ideal).astype(np.int64)
    claim = np.where(shares > 0, ideal - floor, -np.inf)
    locked = (counts == 1) & (shares[TRAIN] > 0)
    claim[locked, TRAIN] = np.inf
    ranks = np.argsort(np.argsort(-claim, axis=1, kind="stable"), axis=1)
    extra = ranks < (counts - floor.sum(axis=1))[:, None]  # which parts get the class's left-over rows

    def movable(source: int, target: int) -> np.ndarray:
        classes = np.flatnonzero(extra[:, source] & ~extra[:, target] & ~locked & (shares[target] > 0))
        return classes[np.lexsort((luck[classes], claim[classes, source] - claim[classes, target]))]

    wanted = np.array(part_sizes(int(counts.sum()), probabilities))
    direct = list(itertools.permutations(range(3), 2))
    for route in direct + list(itertools.permutations(range(3))):
        surplus = (floor + extra).sum(axis=0) - wanted
        hops = list(itertools.pairwise(route))
        rows = min(surplus[route[0]], -surplus[route[-1]], *(len(movable(*hop)) for hop in hops))
        for source, target in hops if rows > 0 else []:
            moved = movable(source, target)[:rows]
            extra[moved, source], extra[moved, target] = False, True
    return floor + extra


def _exact(probabilities: Sequence[float]) -> list[Fraction]:
    """The shares as they were typed (0.7 is 7/10), adding up to exactly 1."""
    shares = [Fraction(share).limit_denominator(10**12) for share in probabilities]
    return [share / sum(shares) for share in shares]
