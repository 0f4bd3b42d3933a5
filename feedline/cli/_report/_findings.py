"""What in a run deserves a second look, most serious first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from feedline._support.messages import percent
from feedline._survey import leaks
from feedline.cli._report._figures import Column
from feedline.cli._report._headline import against_baseline, never_predicted
from feedline.cli._report._run import Run
from feedline.cli._report._words import number
from feedline.preprocessing import Feature

LEAK = "Gives away the target"
NO_BETTER = "No better than the baseline"
ONE_SIDED = "Never predicts a class"
DRIFT = "Drift between splits"
UNKNOWN = "Unknown categories"
ID = "Looks like an id"
VALUES = "Constant or odd values"
MISSING = "Mostly missing"
LEFT_OUT = "Left out"
_KINDS = (LEAK, NO_BETTER, ONE_SIDED, DRIFT, UNKNOWN, ID, VALUES, MISSING, LEFT_OUT)

_DRIFT_DISTANCE = 0.1
_UNKNOWN_SHARE = 0.02
_FEWEST_UNKNOWN = 5
_ID_SHARE = 0.9
_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    feature: str | None = None


def findings(run: Run) -> list[Finding]:
    found = list(_against_baseline(run))
    for feature in run.preprocessor.features:
        problems = _of_column(feature, run.figures.columns.get(feature.name, Column()), run)
        found += [Finding(kind, f"Column {feature.column!r} {text}.", feature.name) for kind, text in problems]
    if run.figures.reading:
        found += [Finding(LEFT_OUT, note) for note in run.figures.reading.notes if is_left_out(note)]
    return sorted(found, key=lambda finding: _KINDS.index(finding.kind))


def is_left_out(note: str) -> bool:
    return note.startswith("Column ") and " is left out: " in note


def _against_baseline(run: Run) -> Iterator[Finding]:
    for output, metrics in run.test.items():
        ours, naive = metrics.get("loss"), run.figures.baseline.get(output, {}).get("loss")
        if headline := run.headlines.get(output):
            if headline["beats_baseline"] is False:
                yield Finding(NO_BETTER, against_baseline(output, headline) or "")
            if advice := never_predicted(output, run.details[output]):
                yield Finding(ONE_SIDED, advice)
        elif ours is not None and naive is not None and ours >= naive:
            yield Finding(
                NO_BETTER, f"The test loss for {output!r} is {number(ours)}, and knowing nothing gives {number(naive)}."
            )


def _of_column(feature: Feature, column: Column, run: Run) -> Iterator[tuple[str, str]]:
    yield from ((LEAK, text) for text in leaks(column.explains))
    yield from ((VALUES, concern) for concern in feature.concerns())

    if 0.5 < (missing := run.missing_share(feature.name, "train")) < 1:
        yield MISSING, f"has no value in {percent(missing)} of the training rows"
    if _is_id(feature):
        yield ID, "has a different value in nearly every training row, so nothing learnt from it carries over"
        return

    held_out = [part for part in run.rows if part != "train"]
    unknown = {part: count / run.rows[part] for part, count in column.unknown.items()}
    parts = [part for part in held_out if unknown.get(part, 0) >= unknown.get("train", 0) + _UNKNOWN_SHARE]
    if sum(column.unknown[part] for part in parts) >= _FEWEST_UNKNOWN:
        shares = " and ".join(f"{percent(unknown[part])} of the {part} rows" for part in parts)
        yield UNKNOWN, f"has a category that training never saw in {shares}"
    if column.distribution:
        bars = {
            # The rows that are in no bar have no value.
            part: np.array([*counts, run.rows[part] - sum(counts)])
            for part, counts in column.distribution.counts.items()
        }
        distances = {part: _drift(bars["train"], bars[part]) for part in held_out if part in bars}
        if moved := [f"{percent(distance)} of the {part} rows" for part, distance in distances.items() if distance]:
            yield DRIFT, f"is not distributed as in training: {' and '.join(moved)} would have to change to match"


def _is_id(feature: Feature) -> bool:
    counts = feature.metadata.get("counts", [])[1:] if feature.type == "category" else []
    return len(counts) >= _FEWEST_ROWS and counts.count(1) >= _ID_SHARE * sum(counts)


def _drift(ours: np.ndarray, theirs: np.ndarray) -> float | None:
    """The total variation distance between two histograms, if it is large and more than sampling would give."""
    distance = float(np.abs(ours / ours.sum() - theirs / theirs.sum()).sum() / 2)
    spread = math.sqrt(1 / ours.sum() + 1 / theirs.sum())
    pooled = (ours + theirs) / (ours + theirs).sum()
    # The distance that chance gives on average, and McDiarmid's bound for exceeding it once in 10,000 times.
    chance = spread * (np.sqrt(pooled * (1 - pooled) / (2 * math.pi)).sum() + math.sqrt(math.log(10_000) / 2))
    return distance if distance > max(_DRIFT_DISTANCE, chance) else None
