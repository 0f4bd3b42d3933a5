"""One pass over prepared data on the engine's workers: each column's distribution, and what it tells of the targets.

Every sum is of whole numbers, so the figures are the same on any engine.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from feedline._execution import Shared
from feedline._stats import merged
from feedline._survey import Axis, Labels, Plan, Tally, explained_shares, fitted_axis
from feedline._table import BadValues, Spelling, cut
from feedline.cache import StoredRows
from feedline.cli._report._figures import Column
from feedline.engine import DataFrameEngine
from feedline.loader import PreparedData
from feedline.preprocessing import Census, Feature, Preprocessor, directions

_TASK_GROUPS = 256


def survey(prepared: PreparedData, engine: DataFrameEngine) -> dict[str, Column]:
    """The figures of each feature, by name."""
    preprocessor = prepared.preprocessor
    plan = Plan.of(prepared)
    shared = engine.share(plan)
    parts = [part for part in (prepared.train, prepared.validation, prepared.test) if len(part)]
    handles = []
    for part in parts:
        stored, groups = engine.share(part.stored), len(part.stored.group_rows)
        runs = cut(0, groups, min(_TASK_GROUPS, -(-groups // engine.parallelism)))
        handles.append(engine.reduce((engine.submit(partial(_tally, shared, stored, *run)) for run in runs), merged))
    results = engine.run(handles, stage="Surveying", rows=[len(part) for part in parts])
    tallies = {part.name: tally for part, tally in zip(parts, results, strict=True)}
    explains = explained_shares(plan, tallies)

    columns = {feature.name: Column() for feature in preprocessor.features}
    for feature in plan.features:
        name, axis = feature.name, plan.axes[feature.name]
        counts = _without_fills(
            feature, axis, {part: each.counts[name] for part, each in tallies.items()}, preprocessor.census
        )
        columns[name] = Column(
            distribution=axis.distribution(counts),
            unknown={part: each[0] for part, each in counts.items()} if isinstance(axis, Labels) else {},
            explains=explains.get(name, {}),
        )
    return columns


def _tally(plan: Shared[Plan], stored: Shared[StoredRows], start: int, stop: int) -> Tally:
    reader = stored.get().reader()
    total = Tally.of(plan.get(), reader.read(start))
    for group in range(start + 1, stop):
        total = Tally.merge([total, Tally.of(plan.get(), reader.read(group))])
    return total


def _without_fills(
    feature: Feature, axis: Axis, counts: dict[str, np.ndarray], censuses: Mapping[str, Census]
) -> dict[str, np.ndarray]:
    """Take the rows that had no value back out of the cell that their fill value put them in."""
    # Exact, except that rows which oversampling repeats are taken to have their part's share of gaps.
    missing = {
        part: int(each.sum()) * censuses[part].missing.get(feature.name, 0) // censuses[part].rows
        for part, each in counts.items()
        if part in censuses
    }
    if not any(missing.values()) or directions([feature]):
        return counts
    try:
        filled = np.arange(axis.size) == axis.cells(np.asarray(feature.encode_value(None, Spelling()))[None])[0]
    except BadValues:
        return counts
    return {part: (each - filled * missing[part]).clip(min=0) for part, each in counts.items()}


def from_statistics(preprocessor: Preprocessor) -> dict[str, Column]:
    """The little that is known without the data: the training rows' classes."""
    columns = {}
    for feature in preprocessor.features:
        metadata, axis = feature.metadata, fitted_axis(feature)
        columns[feature.name] = Column()
        if isinstance(axis, Labels):
            if feature.type == "binary":
                positives = round(metadata["count"] * metadata["true_share"])
                counts = [0, metadata["count"] - positives, positives]
            else:
                counts = metadata["counts"]
            columns[feature.name] = Column(distribution=axis.distribution({"train": np.array(counts)}))
    return columns
