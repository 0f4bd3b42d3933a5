"""The columns that a prediction has only on request. Each reads one output's raw values."""

from dataclasses import dataclass
from numbers import Real
from typing import Protocol

import numpy as np
import pyarrow as pa

from feedline._support.options import check_whole
from feedline.errors import ConfigError
from feedline.metrics import Decoder, Interval, Task
from feedline.preprocessing import Preprocessor


class Extra(Protocol):
    @property
    def output(self) -> str: ...

    @property
    def names(self) -> list[str]: ...

    def columns(self, output: np.ndarray) -> list[pa.Array]: ...


def extras_for(
    decoder: Decoder, preprocessor: Preprocessor, probabilities: bool, top_k: int | None, interval: float | None
) -> tuple[Extra, ...]:
    """What gives the columns that are asked for, for each output that can have them."""
    extras: list[Extra] = []
    if probabilities:
        extras += [Probabilities(name, task) for name, task in _with_classes(decoder, "Probabilities are").items()]
    if top_k is not None:
        check_whole("top_k", top_k, least=1)
        for name, task in _with_classes(decoder, "The likeliest classes (top_k) are").items():
            labels = preprocessor.as_labels(name, pa.array(task.classes(), pa.large_string()))
            extras.append(TopClasses(name, task, labels, min(top_k, len(labels))))
    if interval is not None:
        if not isinstance(interval, Real) or not 0 < float(interval) < 1:
            raise ConfigError(f"`interval` must be between 0 and 1, such as 0.9, not {interval!r}.")
        numbers = [name for name in decoder.to_calibrate if not decoder.tasks[name].classes()]
        if not numbers:
            raise ConfigError("Intervals are for number outputs, and this model has none.")
        for name in numbers:
            stored = decoder.calibration.get(name, {}).get("intervals")
            extras.append(Bounds(name, decoder.tasks[name], Interval.at(interval, stored, name)))
    return tuple(extras)


def _with_classes(decoder: Decoder, subject: str) -> dict[str, Task]:
    if not (tasks := {name: task for name, task in decoder.tasks.items() if task.classes()}):
        raise ConfigError(f"{subject} for binary and category outputs, and this model has none.")
    return tasks


@dataclass(frozen=True)
class Probabilities:
    output: str
    task: Task

    @property
    def names(self) -> list[str]:
        return [f"{self.output}_probabilities_{label}" for label in self.task.classes()]

    def columns(self, output: np.ndarray) -> list[pa.Array]:
        return [pa.array(each) for each in self.task.class_probabilities(output).T]


@dataclass(frozen=True)
class TopClasses:
    """A tie goes to the class that training saw more of, as it does in the prediction."""

    output: str
    task: Task
    labels: pa.Array
    k: int

    @property
    def names(self) -> list[str]:
        return [f"{self.output}_top_{place}{end}" for place in range(1, self.k + 1) for end in ("", "_probability")]

    def columns(self, output: np.ndarray) -> list[pa.Array]:
        left, rows, columns = self.task.class_probabilities(output), np.arange(len(output)), []
        unscored = np.isnan(left).any(axis=1)
        for _ in range(self.k):  # For a few of many classes, this is quicker than a sort.
            best = left.argmax(axis=1)
            columns += [self.labels.take(pa.array(best, mask=unscored)), pa.array(left[rows, best], mask=unscored)]
            left[rows, best] = -1
        return columns


@dataclass(frozen=True)
class Bounds:
    output: str
    task: Task
    interval: Interval

    @property
    def names(self) -> list[str]:
        return [f"{self.output}_lower", f"{self.output}_upper"]

    def columns(self, output: np.ndarray) -> list[pa.Array]:
        return [self.task.feature.decode(bound) for bound in self.interval.around(output)]
