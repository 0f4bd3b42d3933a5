"""Importance by input: how far the predictions move when a column's values are shuffled between the rows."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from feedline._execution import Handle, Shared
from feedline._support import progress
from feedline._support.hashing import derive_key, keyed_hash
from feedline._table import cut
from feedline.cache import Tensors
from feedline.engine import DataFrameEngine
from feedline.loader import Dataset
from feedline.predict._reasons import raw_outputs
from feedline.predict._scoring import Scorer, one_thread
from feedline.preprocessing import ROW, Encoder

_MOST_ROWS, _FEWEST_ROWS = 2048, 128
_CELLS = 1 << 18
"""Rows times inputs, in the sample of a wide table."""
_SAMPLE_BYTES = 32 << 20
_RANGES, _RANGE_BYTES = 64, 2 << 20
_MOST_SHUFFLES = 8
_MOST_GROUPS, _PIECES = 128, 4

Group = tuple[str, ...]
"""Columns that are shuffled together."""


@dataclass(frozen=True)
class Sampling:
    """Takes rows from ranges that are spread over the table, so that only those have to be encoded."""

    ranges: list[tuple[int, int]]
    range_rows: int
    rows: int

    @classmethod
    def of(cls, total: int, rows: int | None, inputs: int, row_bytes: int) -> Self:
        wide = min(max(_CELLS // inputs, _FEWEST_ROWS), _MOST_ROWS)
        rows = rows or min(wide, max(_SAMPLE_BYTES // row_bytes, 16))
        size = max(min(_RANGE_BYTES // row_bytes, _MOST_ROWS), math.ceil(rows / _RANGES))
        steps = math.ceil(total / size)
        starts = np.linspace(0, steps - 1, min(steps, _RANGES)).round().astype(int) * size
        return cls([(start, min(start + size, total)) for start in starts.tolist()], size, rows)

    def pick(self, batches: Iterable[Tensors]) -> Tensors:
        """The rows whose ids have the lowest hashes, which is the same however the batches are merged."""
        batches = list(batches)
        ids = np.concatenate([batch[ROW] for batch in batches])
        chosen = np.argsort(keyed_hash(ids, derive_key("importance")), kind="stable")[: self.rows]
        return {name: np.concatenate([batch[name] for batch in batches])[chosen] for name in batches[0]}

    def from_encoder(self, shared: Shared[Scorer], encoder: Encoder) -> Tensors:
        scorer = shared.get()
        return self.pick(scorer.batches(encoder, scorer.model.preprocessor.inputs))

    def from_dataset(self, dataset: Shared[Dataset], start: int) -> Tensors:
        step = start // self.range_rows
        with contextlib.closing(dataset.get().stream(range(step, step + 1), self.range_rows, None, 0, 1)) as batches:
            return self.pick(batches)


def importances(
    scorer: Shared[Scorer], columns: Sequence[str], sample: Handle, rows: int, engine: DataFrameEngine
) -> dict[str, dict[str, float]]:
    """By output, each column's share of the movement, largest first. A `sample` of under `rows` is shuffled repeatedly.

    Past `_MOST_GROUPS` columns, they are shuffled in groups, and only the groups that move most are split further.
    """
    moved: dict[Group, dict[str, float]] = {}
    groups = _split(tuple(columns), len(columns) if len(columns) <= 2 * _MOST_GROUPS else _MOST_GROUPS)
    while groups:
        shares = _split(tuple(groups), 2 * engine.parallelism)
        tasks = [engine.submit(partial(_movements, scorer, share, rows), sample) for share in shares]
        with progress.stage("Explaining", sum(map(len, groups)), "inputs") as bar:
            for found in engine.gather(tasks, lambda _, found: bar.advance(sum(map(len, found)))):
                moved |= found
        shared_out = _as_shares(moved)
        largest = sorted((each for each in groups if len(each) > 1), key=lambda each: -max(shared_out[each].values()))
        del largest[_MOST_GROUPS // _PIECES :]
        groups = [piece for group in largest for piece in _split(group, _PIECES)]
        moved = {group: each for group, each in moved.items() if group not in largest}
    by_output: dict[str, dict[str, float]] = defaultdict(dict)
    for group, each in _as_shares(moved).items():
        for output, share in each.items():
            by_output[output] |= dict.fromkeys(group, round(share / len(group), 6))
    return {output: dict(sorted(each.items(), key=lambda pair: -pair[1])) for output, each in by_output.items()}


def _split(items: tuple, pieces: int) -> list[tuple]:
    return [items[start:stop] for start, stop in cut(0, len(items), math.ceil(len(items) / pieces))]


def _as_shares(moved: dict[Group, dict[str, float]]) -> dict[Group, dict[str, float]]:
    totals = {output: sum(each[output] for each in moved.values()) or 1.0 for output in next(iter(moved.values()))}
    return {group: {output: each[output] / totals[output] for output in totals} for group, each in moved.items()}


def _movements(
    shared: Shared[Scorer], groups: Sequence[Group], rows: int, sample: Tensors
) -> dict[Group, dict[str, float]]:
    """By group and output, the sum of the squared changes."""
    scorer, size = shared.get(), len(sample[ROW])
    inputs = scorer.model.preprocessor.inputs
    # The sample is in random order, so a row that lies a few places on is a random other row.
    shifts = np.arange(1, 1 + min(max(rows // size, 1), _MOST_SHUFFLES, size - 1))
    own, other = np.tile(np.arange(size), len(shifts)), ((np.arange(size) + shifts[:, None]) % size).reshape(-1)
    moved = {group: dict.fromkeys(scorer.decoder.tasks, 0.0) for group in groups}
    with one_thread():
        for start, stop in cut(0, len(own), scorer.batch_size):
            batch = {each.name: sample[each.name][own[start:stop]] for each in inputs}
            before = _predicted(scorer, batch)
            for group in groups:
                shuffled = {each.name: sample[each.name][other[start:stop]] for each in inputs if each.column in group}
                for output, after in _predicted(scorer, batch | shuffled).items():
                    squares = np.square(after - before[output])
                    moved[group][output] += float(squares[np.isfinite(squares)].sum())
    return moved


def _predicted(scorer: Scorer, batch: Tensors) -> dict[str, np.ndarray]:
    """Probabilities for classes, since logits swing most where the answer is in no doubt."""
    predicted = {}
    for name, output in raw_outputs(scorer.decoder, scorer.model.score(batch)).items():
        task, output = scorer.decoder.tasks[name], output.astype(np.float64)
        predicted[name] = output if task.criterion == "squared" else task.view("probabilities", output, output)[0]
    return predicted
