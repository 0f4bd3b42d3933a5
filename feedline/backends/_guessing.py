"""For a run that does not record its data, as those of release 0.1.0: guesses at it, which its digest can confirm."""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.backends._replay import Replay, Rows
from feedline.backends._results import count_rows, files_of, parsed_but_dropped
from feedline.loader import PreparedData
from feedline.sources import FileSource

_MOST_GUESSES = 8
"""At which files the run saw. Each costs a pass over them for each seed."""


@dataclass(frozen=True)
class Clues:
    """What the user or the run's report can say of its data."""

    seed: int | None = None
    split: Mapping[str, Any] | None = None
    dropped: Mapping[str, int] | None = None


def guess(replay: Replay, record: Mapping[str, Any], clues: Clues) -> tuple[PreparedData, Rows] | None:
    """The run's data and the source's rows that are not in it, or None if no guess is right."""
    sizes = {part: census.rows for part, census in replay.preprocessor.census.items()}
    if not sizes:
        return None
    # `feedline train --seed` seeds the split too, and without it the two defaults differ.
    seeds = dict.fromkeys(seed for seed in (42, record["settings"]["seed"], clues.seed) if seed is not None)
    kept = sum(sizes.values()) if None in replay.sources else sizes["train"]
    likely = round(kept / replay.config.preprocessing.sample_ratio) + parsed_but_dropped(clues.dropped or {})
    for rows, seed in itertools.product(_candidates(replay, kept, likely), seeds):
        data = replay.begin(rows, seed)
        # The digest is of the training rows, and the sizes show that no held-out row was left to be split afresh.
        same_sizes = sizes == {part: census.rows for part, census in data.preprocessor.census.items()}
        if same_sizes and data.train.digest == record["digest"]:
            return data, replay.rest([rows])
    return None


def _candidates(replay: Replay, least: int, likely: int) -> list[Rows]:
    """Sets of files with about the right number of rows, and then the source's first rows."""
    source, files = replay.source, files_of(replay.source)
    candidates: list[Rows] = []
    if isinstance(source, FileSource):
        counts = [count_rows(source.only([file]), replay.pipeline.engine) for file in files]
        edges = [0, *itertools.accumulate(counts)]
        sized = [(sum(edges[run.stop] - edges[run.start] for run in runs), runs) for runs in _old_runs(edges, likely)]
        nearest = sorted((each for each in sized if each[0] >= least), key=lambda each: abs(each[0] - likely))
        candidates += [[files[at] for run in runs for at in run] for _, runs in nearest[:_MOST_GUESSES]]
    if None in replay.sources and likely <= replay.source_rows:
        candidates.append(range(likely))
    return candidates


def _old_runs(edges: Sequence[int], rows: int) -> Iterator[list[range]]:
    """Where old files with about so many `rows` may lie: first, last, around one new file, or between new ones."""
    count = len(edges) - 1
    yield from ([range(stop)] for stop in range(count, 0, -1))
    yield from ([range(start, count)] for start in range(1, count))
    yield from ([range(new), range(new + 1, count)] for new in range(1, count - 1))
    for start in range(1, count):
        if (stop := bisect.bisect_left(edges, edges[start] + rows)) < count:
            yield [range(start, stop)]
