"""The training and validation rows together, and their folds."""

import math
from dataclasses import dataclass

import numpy as np

from feedline._support.hashing import derive_key, keyed_hash
from feedline.errors import DataError
from feedline.loader import Dataset, concatenated, in_memory, subset
from feedline.metrics import Decoder
from feedline.models._model import Training
from feedline.preprocessing import ROW
from feedline.split import FoldKeys

SCANNED_ROWS = 4096

_HELD_BYTES = 128 << 20
_CELLS_PER_SECOND = 150_000
"""Of a time limit. On a larger table than this allows, trees that have time to finish on a sample do better."""
_GROUPS_PER_SECOND = 8
_FEWEST_ROWS = 2000
_SCORED_CELLS = 1 << 20
"""The most out-of-fold values that are kept of a member."""
_PERIODS, _SCORED_PERIODS = 10, 3


@dataclass(frozen=True)
class Fold:
    """Each field says for every row of the pool whether it has that use."""

    learning: np.ndarray
    stopping: np.ndarray
    scored: np.ndarray


class Pool:
    """Every worker has the same one."""

    def __init__(self, training: Training, decoder: Decoder, folds: int, keys: FoldKeys | None, most_rows: int) -> None:
        """`keys` are those of the split, if it is by group or by time."""
        self._seed = training.settings.seed
        rows = concatenated([each for each in (training.training_set, training.validation_set) if each])
        self.rows = _at_most(rows, most_rows, self._seed)
        if len(self.rows) * rows.stored.layout.row_bytes <= _HELD_BYTES:
            self.rows = in_memory(self.rows)

        ids, classes = _ids_and_classes(self.rows, decoder)
        # Oversampling repeats a row. Its copies stay in one fold, and only the first is scored.
        first = np.diff(ids, prepend=-1) != 0
        self._original = np.cumsum(first) - 1
        if keys is None:
            self._keys = FoldKeys("classes", ids[first], classes[first])
        else:
            self._keys = keys.select(np.searchsorted(keys.row_ids, ids[first]))
        if (most := self._keys.most_folds) < 2:
            what = "values of the split's column" if self._keys.by == "groups" else "rows"
            raise DataError(f"The model type best needs two or more {what} to learn from, and has {most}.")
        self.in_time = self._keys.by == "times"
        self._parts = min(_PERIODS if self.in_time else folds, most)
        self.folds = min(_SCORED_PERIODS, folds - 1, self._parts - 1) + 1 if self.in_time else self._parts

        width = sum(math.prod(task.shape) for task in decoder.tasks.values())
        self._scored = first & _chosen(len(ids), max(_SCORED_CELLS // width, _FEWEST_ROWS), self._seed)
        if training.validation_set and rows.preprocessor.preprocessing.get("undersample_majority"):
            # Only the validation rows still have the classes in their true shares.
            self._scored[: len(ids) - len(training.validation_set) * len(ids) // len(rows)] = False

    def fold(self, number: int, dealing: int) -> Fold:
        """The rows are dealt into folds anew for each `dealing`.

        In time, fold 0 holds out the latest period, and folds 2 and on the periods before it. Fold 1 holds out only
        the latest half period, so as to learn from the newest rows, and is not scored.
        """
        keys, parts, scored = self._keys, self._parts, self._scored
        if self.in_time and number == 1:
            parts, scored = min(2 * parts, keys.most_folds), np.zeros_like(scored)
        if self.in_time:
            number = parts - max(number, 1)
        learning, held_out = keys.hold_out(keys.folds(parts, derive_key(self._seed, dealing))[self._original], number)
        return Fold(learning, held_out, held_out & scored)

    def predicts(self, number: int) -> bool:
        """Whether a fold's model is a part of the result. Those of earlier periods are only there to be scored."""
        return not self.in_time or number < 2


def affordable_rows(training: Training) -> int:
    """How many rows there is time to learn from."""
    rows = len(training.training_set) + len(training.validation_set or ())
    if (limit := training.settings.time_limit) is None:
        return rows
    cells = sum(math.prod(spec.shape) for spec in training.training_set.stored.layout.delivered.values())
    return min(rows, max(int(limit * _CELLS_PER_SECOND / cells), _FEWEST_ROWS))


def _at_most(rows: Dataset, most: int, seed: int) -> Dataset:
    """A sample from evenly spread groups: from more than it takes to fill it, as a source may be sorted."""
    if len(rows) <= most:
        return rows
    sizes, layout = rows.stored.group_rows, rows.stored.layout
    spread = 1 if most * layout.row_bytes > _HELD_BYTES else _GROUPS_PER_SECOND
    count = min(len(sizes), max(math.ceil(spread * most / sizes.mean()), _GROUPS_PER_SECOND))
    read = np.isin(np.arange(len(sizes)), np.linspace(0, len(sizes) - 1, count).round())
    rows = subset(rows, np.repeat(read, sizes))
    return subset(rows, _chosen(len(rows), most, seed))


def _chosen(rows: int, about: int, seed: int) -> np.ndarray:
    if rows <= about:
        return np.ones(rows, bool)
    return keyed_hash(np.arange(rows), derive_key("sample", rows, seed)) < np.uint64(about * 2**64 // rows)


def _ids_and_classes(rows: Dataset, decoder: Decoder) -> tuple[np.ndarray, np.ndarray]:
    """Of the first output that has classes. Without one, all rows are of one class."""
    name = next((name for name, task in decoder.tasks.items() if task.classes()), None)
    own = [
        (batch[ROW].copy(), batch[name].astype(np.int32) if name else np.zeros(len(batch[ROW]), np.int8))
        for batch in rows.scan(SCANNED_ROWS)
    ]
    ids, classes = zip(*own, strict=True)
    return np.concatenate(ids), np.concatenate(classes)
