"""Several runs on the same rows: which is best, and whether that is more than noise."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline._storage import Location, translate_damage
from feedline._support.messages import listed, unknown, warn
from feedline.cache import Tensors
from feedline.errors import ConfigError, DataError
from feedline.loader import file_marks
from feedline.metrics import Estimate, Scores, Task
from feedline.models import USER_TYPE
from feedline.predict._predictor import Predictor
from feedline.predict._scoring import Scorer
from feedline.preprocessing import ROW, without_steps
from feedline.runs import RECORD, SeenRows, StoredRun, model_entry, open_model, read_record
from feedline.sources import FileSource


@dataclass(frozen=True)
class _Entry:
    name: str
    record: Mapping[str, Any]
    seen: SeenRows | None
    predictor: Predictor

    @property
    def tasks(self) -> Mapping[str, Task]:
        return self.predictor._scorer.decoder.tasks


@dataclass(frozen=True)
class _Tally:
    scores: Scores
    row_ids: np.ndarray
    matches: int


@dataclass(frozen=True)
class _NotingScorer(Scorer):
    """Also notes which rows it has scored, and how many of them the run knows."""

    seen: SeenRows | None = None
    only: np.ndarray | None = None

    def evaluate(self, batches: Iterable[Tensors]) -> Any:
        row_ids, matches = [np.empty(0, np.int64)], []

        def noted() -> Iterator[Tensors]:
            for batch in batches:
                if self.only is not None:
                    kept = self.only[self.only.searchsorted(batch[ROW]).clip(max=len(self.only) - 1)] == batch[ROW]
                    batch = {name: tensor[kept] for name, tensor in batch.items()}
                if len(batch[ROW]):
                    row_ids.append(batch[ROW])
                    matches.append(self.seen.matches(self.model.preprocessor, batch) if self.seen else 0)
                    yield batch

        return _Tally(super().evaluate(noted()), np.concatenate(row_ids), sum(matches))


def compare(
    runs: Sequence[str],
    data: Any,
    backend: Any,
    *,
    metric: str | None = None,
    creators: Sequence[str] = (),
    **source_options: Any,
) -> dict[str, Any]:
    """What `feedline compare --json` prints.

    Args:
        runs: The folders or URLs of two or more runs.
        data: A source that has the targets.
        backend: Spreads the scoring over its workers.
        metric: What to compare by. By default, the first run's headline metric.
        creators: For the runs that hold a model of the user's own, in order; or one for them all.
        **source_options: As for `batch_predict`.
    """
    if len(runs) < 2:
        raise ConfigError("Give at least two runs to compare. `feedline evaluate` scores one.")
    entries = _open(runs, creators, backend)
    tasks = _shared_tasks(entries)
    headlines = _headlines(tasks, metric)
    notes = []
    weights = {tuple(each.tasks[name].feature.output_options.weight_column for name in tasks) for each in entries}
    if len(weights) > 1:
        notes.append("The runs weight their rows differently, so here every row counts the same.")

    def score(entry: _Entry, only: np.ndarray | None = None) -> _Tally:
        scorer = _NotingScorer(**vars(replace(entry.predictor._scorer, detail=headlines)), seen=entry.seen, only=only)
        shards = entry.predictor._evaluate(scorer, data, source_options, weighted=len(weights) == 1)
        row_ids = np.concatenate([shard.row_ids for shard in shards])
        return _Tally(Scores.merge(shard.scores for shard in shards), row_ids, sum(shard.matches for shard in shards))

    tallies = [score(entry) for entry in entries]
    if not all(np.array_equal(tally.row_ids, tallies[0].row_ids) for tally in tallies):
        common = functools.reduce(np.intersect1d, (tally.row_ids for tally in tallies))
        if not len(common):
            raise DataError("The runs' filters and targets leave no row that all of them score.")
        notes.append(f"The runs leave out different rows. They are compared on the {len(common):,} that all keep.")
        tallies = [score(entry, common) for entry in entries]

    files = _files_of(data, entries[0].predictor, backend, source_options)
    overlaps = [_overlap(entry, tally, files) for entry, tally in zip(entries, tallies, strict=True)]
    notes += [note for _, note in overlaps if note]
    for note in notes:
        warn(note)
    estimates = [tally.scores.estimates() for tally in tallies]
    return {
        "rows": len(tallies[0].row_ids),
        "runs": [
            {"run": entry.name, "trained_on_these_rows": overlap, "metrics": tally.scores.result(detail=True)}
            for entry, tally, (overlap, _) in zip(entries, tallies, overlaps, strict=True)
        ],
        "outputs": {
            name: _ranking(runs, [each[name] for each in estimates], tasks[name], metric)
            for name, metric in headlines.items()
        },
        "warnings": notes,
    }


def warn_of_training_files(run: str, predictor: Predictor, data: Any, backend: Any, **source_options: Any) -> None:
    """Warn if `data` has a file that the run has trained on.

    Args:
        run: Its folder or URL.
        predictor: The run's.
        data: The source that it is scored on.
        backend: Opens the source.
        **source_options: As for `batch_predict`.
    """
    if trained := _training_files(read_record(Location.of(run, backend.storage_options))):
        for content, name in _files_of(data, predictor, backend, source_options).items():
            if content in trained:
                message = f"{run} has trained on rows of {name}, so these scores are too good."
                warn(f"{message} Its report has those of the test rows.")
                return


def _files_of(data: Any, predictor: Predictor, backend: Any, options: Mapping[str, Any]) -> dict[str | None, str]:
    """The names of a source's files, by the marks of their content."""
    read = without_steps(predictor.preprocessor.open_source(data, backend.df_engine, options, backend.storage_options))
    return {mark.content: mark.name for mark in file_marks(read.files)} if isinstance(read, FileSource) else {}


def _training_files(record: Mapping[str, Any]) -> set[str]:
    segments = (record.get("data") or {}).get("segments", ())
    return {mark["content"] for segment in segments for mark in segment["files"] if mark["content"]}


def _open(runs: Sequence[str], creators: Sequence[str], backend: Any) -> list[_Entry]:
    entries, waiting = [], list(creators)
    for name in runs:
        run = StoredRun.read(Location.of(name, backend.storage_options))
        with translate_damage(run.folder / RECORD):
            own = model_entry(run.record)["type"] == USER_TYPE
            seen = SeenRows.from_json(run.record["seen_rows"]) if "seen_rows" in run.record else None
        creator = (waiting.pop(0) if len(waiting) > 1 else waiting[0]) if own and waiting else None
        predictor = backend.create_predictor(open_model(run, creator), run.preprocessor)
        entries.append(_Entry(name, run.record, seen, predictor))
    return entries


def _shared_tasks(entries: Sequence[_Entry]) -> dict[str, Task]:
    first, *others = entries
    tasks = {name: task for name, task in first.tasks.items() if all(name in each.tasks for each in others)}
    if not tasks:
        outputs = "; ".join(f"{each.name} predicts {listed(each.tasks)}" for each in entries)
        raise ConfigError(f"The runs have no output in common: {outputs}.")
    for name, task in tasks.items():
        for other in others:
            if (ours := _kind(task)) != (theirs := _kind(other.tasks[name])):
                raise ConfigError(f"{name!r} is {ours} in {first.name}, but {theirs} in {other.name}.")
    return tasks


def _kind(task: Task) -> str:
    return f"a {task.feature.type} output from the column {task.feature.column!r}"


def _headlines(tasks: Mapping[str, Task], metric: str | None) -> dict[str, str]:
    offered = sorted({name for task in tasks.values() for name in task.metrics()})
    if metric is not None and metric not in offered:
        raise ConfigError(unknown("metric", metric, offered))
    return {name: metric if metric and metric in task.metrics() else task.headline() for name, task in tasks.items()}


def _ranking(runs: Sequence[str], estimates: Sequence[Estimate], task: Task, metric: str) -> dict[str, Any]:
    sign = 1 if task.metrics()[metric].higher_is_better else -1
    values = np.array([estimate.value for estimate in estimates])
    if np.isnan(values).any():
        raise DataError(
            f"These rows give no {metric} for {task.feature.name!r}, as when they hold one class only. "
            "Compare on other rows, or by another --metric."
        )
    best = int((sign * values).argmax())
    standings = []
    for run, estimate in zip(runs, estimates, strict=True):
        gap = estimate - estimates[best]
        beyond_noise = None if gap.sign() is None else gap.sign() != 0
        against_best = {"difference": gap.value, "difference_margin": gap.margin, "beyond_noise": beyond_noise}
        standings.append({"run": run, "value": estimate.value, "margin": estimate.margin, **against_best})
    return {"metric": metric, "best": best, "runs": standings}


def _overlap(entry: _Entry, tally: _Tally, files: Mapping[str | None, str]) -> tuple[bool | None, str | None]:
    """Whether the run has trained on some of the rows, or None if that cannot be told; and what to say of it."""
    flattered = "so its score is too good. Compare on rows that no run has seen."
    if entry.seen and (share := entry.seen.share_seen(tally.matches, len(tally.row_ids))):
        return True, f"{entry.name} has trained on about {math.ceil(share * 100)}% of these rows, {flattered}"
    # Rows of a few categories recur by chance, and then only the file tells.
    if known := sorted(files[content] for content in _training_files(entry.record) if content in files):
        return True, f"{entry.name} has trained on rows of {known[0]}, {flattered}"
    if entry.seen is None:
        return None, f"{entry.name} does not record which rows it has seen. Make sure that these are new to it."
    return False, None
