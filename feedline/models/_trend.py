"""A number's drift over time, carried on past the training rows, where trees and networks would hold it level.

It is a robust line in one date, which may bend at half and at three quarters of the training period. A model learns
what the line leaves over, and adds the line back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.models._model import Batch, Training
from feedline.models._sample import sample_rows
from feedline.preprocessing import FEATURES, Feature

_EDGES = np.array([0, 0.5, 0.75, 4])
"""Of the pieces, in training periods. The last ends, so that a date such as 9999-12-31 does little harm."""
_SHAPES = (np.ones((3, 1)), np.array([[1, 0], [0, 1], [0, 1]]), np.eye(3))
"""Which pieces share a slope: from a straight line to one that bends twice."""
PIECES = len(_EDGES) - 1

_SAMPLE_ROWS = 1 << 14
_FEWEST_ROWS = 8
_MOST_OTHER_INPUTS = 64
_YEAR = 365.2425 * 86_400
_LATER_SHARE = 0.8
_CLEARLY = 2.0
"""In standard errors."""
_RIDGE = 1e-3


@dataclass(frozen=True)
class Trend:
    """Plain data, which a run stores. `at` works alike on arrays and on tensors."""

    date: str
    edges: Any
    """Where the pieces begin and end, in seconds."""
    centers: Any
    """How far through each piece the training rows are on average."""
    rises: Any
    """`[piece, number output]`, in standard deviations. Zeros for an output without a trend."""

    def at(self, fields: Any) -> Any:
        """`[row, number output]` for a date's tensor. A missing date gets zero, which is the training rows' mean."""
        progress = (_progress(_seconds(fields), self.edges) - self.centers) * (fields[:, 1:2] > 0)
        return (progress[:, :, None] * self.rises).sum(1)


def of_type(features: Sequence[Feature], kind: str) -> list[Any]:
    return [each for each in features if isinstance(each, FEATURES[kind])]


def find_trend(training: Training, batch_rows: int | None = None) -> Trend | None:
    """The trend in a date by which the validation rows come after the training rows, if they bear it out.

    Every worker calls this at once, and gets the same answer for any number of them.
    """
    preprocessor = training.training_set.preprocessor
    dates, outputs = of_type(preprocessor.inputs, "date"), of_type(preprocessor.outputs, "number")
    if not (dates and outputs and training.validation_set):
        return None
    others = of_type(preprocessor.inputs, "number")[:_MOST_OTHER_INPUTS]
    names = [each.name for each in (*dates, *outputs, *others)]
    past, future = (
        sample_rows(training, names, _SAMPLE_ROWS, batch_rows, dataset)
        for dataset in (training.training_set, training.validation_set)
    )
    shares = {each.name: _share_later(_dated(past, each.name), _dated(future, each.name), each.name) for each in dates}
    if shares[date := max(shares, key=shares.__getitem__)] < _LATER_SHARE:
        return None
    return _fit(_dated(past, date), _dated(future, date), date, outputs, others)


def _seconds(fields: Any) -> Any:
    """In whole numbers and plain operators, so that an exported graph computes them exactly."""
    years = fields[:, 0] - 1
    return (365 * years + years // 4 - years // 100 + years // 400 + fields[:, 4]) * 86_400 + fields[:, 8]


def _progress(seconds: Any, edges: Any) -> Any:
    return ((seconds[:, None] - edges[:-1]) / (edges[1:] - edges[:-1])).clip(0, 1)


def _dated(rows: Batch, date: str) -> dict[str, np.ndarray]:
    return {name: tensor[rows[date][:, 1] > 0] for name, tensor in rows.items()}


def _share_later(past: Batch, future: Batch, date: str) -> float:
    if min(len(past[date]), len(future[date])) < _FEWEST_ROWS:
        return 0.0
    return float(np.mean(_seconds(future[date]) >= _seconds(past[date]).max()))


def _fit(past: Batch, future: Batch, date: str, outputs: Sequence[Feature], others: Sequence[Any]) -> Trend | None:
    rows = {name: np.concatenate([past[name], future[name]]) for name in past}
    seconds, known = _seconds(rows[date]), len(past[date])
    first, last = np.quantile(seconds[:known], [0.01, 1], method="lower")  # A few may be stand-ins, such as 1900.
    if last - first < _FEWEST_ROWS:
        return None
    edges = first + np.rint(_EDGES * (last - first)).astype(np.int64)
    centers = _progress(seconds[:known], edges).mean(axis=0)
    carried, held = ((_progress(each, edges) - centers) * np.diff(_EDGES) for each in (seconds, seconds.clip(max=last)))

    # What drifts with the other numbers, or comes back each year, is not time's own doing.
    beside = [np.ones(len(seconds)), *(_standard(each.with_nan(rows[each.name]), known) for each in others)]
    if last - first > 1.25 * _YEAR:
        beside += [wave(seconds * (2 * np.pi * turns / _YEAR)) for turns in (1, 2) for wave in (np.sin, np.cos)]
    slopes = [
        _confirmed_slopes(carried, held, np.column_stack(beside), _in_deviations(each, rows), known) for each in outputs
    ]
    # Rounding hides that a solver's last digits depend on its threads.
    rises = (np.column_stack(slopes) * np.diff(_EDGES)[:, None]).round(5)
    return Trend(date, edges, centers, rises) if rises.any() else None


def _standard(values: np.ndarray, known: int) -> np.ndarray:
    """Within the range of the first `known` values, and with the mean for a missing one."""
    seen = values[:known][~np.isnan(values[:known])].astype(np.float64)
    if not len(seen):
        return np.zeros(len(values))
    low, high = np.quantile(seen, [0.01, 0.99])
    seen = seen.clip(low, high)
    return np.nan_to_num((values.astype(np.float64).clip(low, high) - seen.mean()) / (seen.std() or 1))


def _in_deviations(output: Feature, rows: Mapping[str, np.ndarray]) -> np.ndarray:
    return (rows[output.name].astype(np.float64) - output.metadata["encoded_mean"]) / (
        output.metadata["encoded_std"] or 1
    )


def _confirmed_slopes(
    carried: np.ndarray, held: np.ndarray, beside: np.ndarray, target: np.ndarray, known: int
) -> np.ndarray:
    """Each piece's slope, fitted on the first `known` rows and judged on the others.

    `carried` is the time spent in each piece, and `held` is the same with the clock stopped at the last training row.
    """

    def fit(shape: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        free = shape.shape[1]
        weights = _huber(np.c_[carried @ shape, beside][:known], target[:known], unpenalised=free + 1)
        slopes, rest = shape @ weights[:free], target - beside @ weights[free:]
        return slopes, np.abs(rest - carried @ slopes)[known:], np.abs(rest - held @ slopes)[known:]

    (slopes, errors, errors_if_held), *bent = map(fit, _SHAPES)
    for other in bent:
        if _lead(other[1], errors) > _CLEARLY:
            slopes, errors, errors_if_held = other
    # The validation period is short, so it can seldom prove that the line goes on. It must not speak against it.
    confirmed = _lead(errors, fit(np.empty((PIECES, 0)))[1]) > _CLEARLY and _lead(errors_if_held, errors) < _CLEARLY / 2
    return slopes if confirmed else np.zeros(PIECES)


def _lead(errors: np.ndarray, rival: np.ndarray) -> float:
    """By how many standard errors these are smaller than the rival's on the same rows."""
    gains = rival - errors
    return float(gains.mean() * np.sqrt(len(gains)) / (gains.std() + 1e-6))


def _huber(design: np.ndarray, target: np.ndarray, unpenalised: int) -> np.ndarray:
    """Least squares in which a far row pulls no harder than a near one. The later columns yield to the first."""
    penalty = np.diag(np.where(np.arange(design.shape[1]) < unpenalised, 1e-9, _RIDGE))
    trust = np.ones(len(target))
    for _ in range(10):
        weighted = design.T * (trust / trust.sum())
        weights = np.linalg.solve(weighted @ design + penalty, weighted @ target)
        misses = np.abs(target - design @ weights) + 1e-9
        trust = (3 * np.median(misses) / misses).clip(max=1)
    return weights
