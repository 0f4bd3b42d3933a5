"""Fits every feature on the training rows, all of them in each pass."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._stats import Summary, merged
from feedline._table import BLOCK_ROWS, STREAM_COLUMNS, Assignments, Blocks, RowRange
from feedline.preprocessing.features import Feature
from feedline.split import TRAIN

_STRIDE_ROWS = 4 * BLOCK_ROWS
_MOST_BUCKETS = 32
_SCATTER_ABOVE_ROWS = 1 << 25
"""With more rows than this, one column's distinct values may be too many for one process."""

Summaries = dict[str, Summary]


@dataclass(frozen=True)
class Question:
    summarize: Callable[[pa.ChunkedArray], Summary]
    by_block: bool


def fit(features: Sequence[Feature], blocks: Blocks) -> tuple[Feature, ...]:
    started = {feature.name: feature.fit() for feature in features}
    metadata: dict[str, Any] = {name: each for name, each in started.items() if not inspect.isgenerator(each)}
    answers: Mapping[str, Summary] = {}
    while True:
        questions = {}
        for feature in features:
            if feature.name not in metadata:
                try:
                    summarize = started[feature.name].send(answers.get(feature.name))  # type: ignore[union-attr]
                    questions[feature.name] = Question(summarize, feature.fit_by_block)
                except StopIteration as finished:
                    metadata[feature.name] = finished.value or {}
        if not questions:
            return tuple(replace(feature, metadata=metadata[feature.name]) for feature in features)
        answers = summarize_part(blocks, questions, TRAIN, stage="Fitting")


def summarize_part(blocks: Blocks, questions: Mapping[str, Question], part: int, *, stage: str | None) -> Summaries:
    """One pass over a part's rows. The merging is shared out too: by column, and for huge tables by value."""
    engine, runs = blocks.rows.engine, blocks.runs()
    scatter = len(blocks.rows) > _SCATTER_ABOVE_ROWS
    buckets = min(engine.parallelism, len(runs), _MOST_BUCKETS)
    task = partial(_summarize_run, questions, part, buckets, scatter)
    partials = [blocks.submit(task, start, stop) for start, stop in runs]
    totals = [engine.submit(_trim, handle) for handle in engine.shuffle(partials, buckets, _merge)]
    # These tasks give nothing, but show progress without bringing the partial results to the driver.
    markers = [engine.submit(_nothing, handle) for handle in partials]
    del partials
    rows = [stop - start for start, stop in runs] + [0] * buckets
    return _merge(engine.run([*markers, *totals], stage=stage, rows=rows)[len(markers) :])


def _summarize_run(
    questions: Mapping[str, Question], part: int, buckets: int, scatter: bool, rows: RowRange, assignments: Assignments
) -> list[Summaries]:
    summaries: Summaries = {}
    for stride in rows.strides(_STRIDE_ROWS):
        chosen = [block.row_ids[block.parts == part] for block in assignments.blocks(stride)]
        row_ids, edges = np.concatenate(chosen), [0, *itertools.accumulate(map(len, chosen))]
        for index, (name, question) in enumerate(questions.items()):
            if index % STREAM_COLUMNS == 0:
                (stride,) = stride.strides(len(stride))  # lets go of the columns that are done
            values = pa.chunked_array(stride.slices(name, row_ids))
            pieces = [values[a:b] for a, b in itertools.pairwise(edges)] if question.by_block else [values]
            earlier = [summaries[name]] if name in summaries else []
            summaries[name] = merged([*earlier, *map(question.summarize, pieces)])

    shares: list[Summaries] = [{} for _ in range(buckets)]
    for index, (name, summary) in enumerate(summaries.items()):
        scattered = summary.scatter(buckets) if scatter else None
        for bucket, share in enumerate(scattered) if scattered else [(index % buckets, summary)]:
            shares[bucket][name] = share
    return shares


def _merge(parts: list[Summaries]) -> Summaries:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: merged([part[name] for part in parts if name in part]) for name in names}


def _trim(summaries: Summaries) -> Summaries:
    return {name: summary.trim() for name, summary in summaries.items()}


def _nothing(_: Any) -> None:
    return None
