"""Warns when new rows have many more missing or unknown values than the training rows had."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from feedline._execution import Shared
from feedline._support.arrays import validity
from feedline._support.hashing import derive_key, keyed_hash
from feedline._support.messages import warn
from feedline._table import RowRange
from feedline.engine import DataFrameEngine
from feedline.preprocessing import Feature, Preprocessor, Staged

_SMALLEST_JUMP = 0.05
_STANDARD_ERRORS = 4
_MOST_WARNINGS = 10
_SAMPLE_ROWS = 1 << 15
"""Of a large table, these say which inputs are worth counting. Half a jump is nine of their standard errors."""


def warn_of_shifts(staged: Staged, preprocessor: Preprocessor, engine: DataFrameEngine) -> None:
    """Counts on the engine's workers. A warning's figure is of every row that was read."""
    training, rows = preprocessor.census.get("train"), staged.blocks.rows
    if training is None:
        return

    def count(features: Sequence[Feature], one_in: int) -> Counter[tuple[str, str]]:
        task, runs = partial(_count, engine.share(features), one_in), staged.blocks.runs() if features else []
        return sum(engine.gather([rows.submit(task, start, stop) for start, stop in runs]), Counter())

    def usual(feature: Feature) -> dict[str, tuple[float, float]]:
        missing = training.missing.get(feature.name, 0) / training.rows
        return {"missing": (missing, missing)} | (
            {"unknown": _usual_unknown(feature)} if _has_vocabulary(feature) else {}
        )

    suspects = preprocessor.inputs
    if (one_in := len(rows) // _SAMPLE_ROWS) > 2:
        sampled, margin = count(suspects, one_in), _SMALLEST_JUMP / 2
        suspects = tuple(
            feature
            for feature in suspects
            if any(
                sampled[feature.name, kind] >= (expected + margin) * sampled[feature.name, "rows"]
                for kind, (_, expected) in usual(feature).items()
            )
        )
    counts, messages = count(suspects, 1), []
    for feature in suspects:
        for kind, (seen, expected) in usual(feature).items():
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


def _count(features: Shared[Sequence[Feature]], one_in: int, rows: RowRange) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for start, stop in itertools.pairwise(rows.edges):  # a piece at a time, so that memory stays bounded
        piece = RowRange(max(start, rows.start), min(stop, rows.stop), rows.edges, rows.pieces)
        chosen = None
        if one_in > 1:
            row_ids = np.arange(piece.start, piece.stop)
            chosen = row_ids[keyed_hash(row_ids, derive_key("shift")) < np.uint64(2**64 // one_in)]
        for feature in features.get():
            for values in piece.slices(feature.name, chosen):
                counts[feature.name, "rows"] += len(values)
                counts[feature.name, "missing"] += values.null_count
                if _has_vocabulary(feature) and values.null_count < len(values):
                    unknown = (feature.encode(values) == 0) & validity(values)
                    counts[feature.name, "unknown"] += int(np.count_nonzero(unknown))
    return counts
