"""Warns when new rows have many more missing or unknown values than the training rows had."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from feedline._execution import Shared
from feedline._support.arrays import validity
from feedline._support.messages import warn
from feedline._table import RowRange
from feedline.engine import DataFrameEngine
from feedline.preprocessing import Feature, Preprocessor, Staged

_SMALLEST_JUMP = 0.05
_STANDARD_ERRORS = 4
_MOST_WARNINGS = 10


def warn_of_shifts(staged: Staged, preprocessor: Preprocessor, engine: DataFrameEngine) -> None:
    """Counts on the engine's workers, over the inputs of every row that was read."""
    training, rows = preprocessor.census.get("train"), staged.blocks.rows
    if training is None:
        return
    task = partial(_count, engine.share(preprocessor.inputs))
    counts: Counter[tuple[str, str]] = sum(
        engine.gather([rows.submit(task, start, stop) for start, stop in staged.blocks.runs()]), Counter()
    )

    messages = []
    for feature in preprocessor.inputs:
        missing = training.missing.get(feature.name, 0) / training.rows
        usual = {"missing": (missing, missing)} | (
            {"unknown": _usual_unknown(feature)} if _has_vocabulary(feature) else {}
        )
        for kind, (seen, expected) in usual.items():
            share = counts[feature.name, kind] / len(rows)
            if _is_jump(share, len(rows), expected, training.rows):
                messages.append(
                    f"Column {feature.column!r} has {kind} values in {share:.1%} of the rows of {staged.names[0]}, "
                    f"against {seen:.1%} in training. The predictions may be worse for it."
                )
    if len(messages) > _MOST_WARNINGS:
        messages[_MOST_WARNINGS:] = [
            f"There are {len(messages) - _MOST_WARNINGS:,} more jumps in missing or unknown values."
        ]
    for message in messages:
        warn(message)


def _has_vocabulary(feature: Feature) -> bool:
    return feature.type == "category" and "counts" in feature.metadata


def _usual_unknown(feature: Feature) -> tuple[float, float]:
    """The share that training had, and the share to expect in more rows like those."""
    counts = np.array(feature.metadata["counts"])
    rows = max(counts.sum(), 1)
    # As Good and Turing found, new values turn up about as often as values were seen just once.
    return counts[0] / rows, (counts[0] + np.count_nonzero(counts[1:] == 1)) / rows


def _is_jump(share: float, rows: int, usual: float, usual_rows: int) -> bool:
    pooled = (share * rows + usual * usual_rows) / (rows + usual_rows)
    error = math.sqrt(max(pooled * (1 - pooled), 0) * (1 / rows + 1 / usual_rows))
    return share - usual >= max(_SMALLEST_JUMP, _STANDARD_ERRORS * error)


def _count(features: Shared[Sequence[Feature]], rows: RowRange) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for start, stop in itertools.pairwise(rows.edges):  # a piece at a time, so that memory stays bounded
        piece = RowRange(max(start, rows.start), min(stop, rows.stop), rows.edges, rows.pieces)
        for feature in features.get():
            for values in piece.slices(feature.name):
                counts[feature.name, "missing"] += values.null_count
                if _has_vocabulary(feature) and values.null_count < len(values):
                    unknown = (feature.encode(values) == 0) & validity(values)
                    counts[feature.name, "unknown"] += int(np.count_nonzero(unknown))
    return counts
