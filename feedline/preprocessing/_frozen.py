"""Preparing with a preprocessor that was fitted earlier: its config, and what in new rows it does not know."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._execution import Shared
from feedline._stats import Counts, merged
from feedline._support.arrays import validity
from feedline._support.messages import listed
from feedline._table import BLOCK_ROWS, Assignments, RowRange
from feedline.errors import ConfigError
from feedline.preprocessing._config import Config
from feedline.preprocessing._preprocessor import Preprocessor
from feedline.preprocessing._staging import Staged
from feedline.preprocessing.features import Feature
from feedline.sources import normalize_name

UNKNOWN_NOTE = "They are encoded as unknown; only fitting afresh would learn them."
"""How each note on new categories ends."""

_EXAMPLES = 3


def frozen_config(preprocessor: Preprocessor, given: Config | None) -> Config:
    """The preprocessor's features, and its way of reading and splitting wherever `given` has none of its own."""
    settings = given.to_dict() if given else {}
    if given and given.steps and not preprocessor.steps.agree_with(given.steps):
        raise ConfigError(
            "The config's `steps` are not those of the fitted preprocessor, which brings its own. "
            "Leave them out of the config, or fit afresh."
        )
    for role, features in (("input_features", preprocessor.inputs), ("output_features", preprocessor.outputs)):
        _check_agrees(settings.get(role) or [], features, role)
        settings[role] = [_entry(feature) for feature in features]
    _check_columns(settings.pop("columns", {}), preprocessor)
    settings["source"] = preprocessor.source_options.model_dump(exclude_unset=True) | settings.get("source", {})
    settings["preprocessing"] = settings.get("preprocessing") or dict(preprocessor.preprocessing)
    return Config.load(settings)


def _entry(feature: Feature) -> dict[str, Any]:
    options = feature.options.model_dump(mode="json")
    entry = {"name": feature.name, "type": feature.type, "column": feature.column, "preprocessing": options}
    return entry | feature.output_options.model_dump(exclude_none=True)


def _check_agrees(entries: Sequence[Mapping[str, Any]], features: Sequence[Feature], role: str) -> None:
    types = {feature.name: feature.type for feature in features}
    for entry in entries:
        name, kind = entry["name"], entry.get("type")
        if name not in types or kind not in (None, types[name]):
            found = f"it is a {types[name]}, not a {kind}" if name in types else f"they are {listed(types)}"
            raise ConfigError(
                f"The config has {name!r} among its `{role}`, but in the fitted preprocessor {found}. "
                "Leave the features out of the config, or fit afresh."
            )
        for key, fitted in next(feature for feature in features if feature.name == name).output_options:
            if entry.get(key, fitted) != fitted:
                raise ConfigError(
                    f"The config gives {name!r} `{key}: {entry[key]}`, but the fitted preprocessor has "
                    f"{'none' if fitted is None else fitted}. Leave it out, or fit afresh."
                )


def _check_columns(section: Mapping[str, Any], preprocessor: Preprocessor) -> None:
    excluded = set(map(normalize_name, section.get("exclude", ())))
    types = {normalize_name(column): kind for column, kind in section.get("types", {}).items()}
    for feature in (*preprocessor.inputs, *preprocessor.outputs):
        column = normalize_name(feature.column)
        if column in excluded or types.get(column, feature.type) != feature.type:
            raise ConfigError(
                f"The fitted preprocessor reads {feature.column!r} as a {feature.type}, so it cannot be excluded or "
                "given another type. Leave it as it is, or fit afresh."
            )


def unknown_category_notes(staged: Staged, preprocessor: Preprocessor) -> list[str]:
    """For each category column, how many of its values the vocabulary lacks."""
    features = [each for each in preprocessor.features if each.type == "category" and "idx2str" in each.metadata]
    if not features:
        return []
    blocks, notes = staged.blocks, []
    engine = blocks.rows.engine
    task = partial(_unknown_values, engine.share(features))
    found = engine.gather([blocks.submit(task, start, stop) for start, stop in blocks.runs()])
    for feature in features:
        if counts := [each for run in found for each in run[feature.name]]:
            values, rows = merged(counts).most_common()
            notes.append(
                f"Column {feature.column!r} has {_count(len(values), 'new category', 'new categories')} in "
                f"{_count(int(rows.sum()), 'row', 'rows')} of {staged.names[0]}, such as "
                f"{listed(values[:_EXAMPLES].to_pylist())}. {UNKNOWN_NOTE}"
            )
    return notes


def _unknown_values(
    features: Shared[Sequence[Feature]], rows: RowRange, assignments: Assignments
) -> dict[str, list[Counts]]:
    found: dict[str, list[Counts]] = {feature.name: [] for feature in features.get()}
    for stride in rows.strides(4 * BLOCK_ROWS):
        row_ids, _ = assignments.of(stride)
        for feature in features.get():
            for values in filter(len, stride.slices(feature.name, row_ids)):
                if len(unknown := np.flatnonzero((feature.encode(values) == 0) & validity(values))):
                    found[feature.name].append(Counts.of(values.take(unknown).cast(pa.large_string())))
    return {name: [merged(counts)] if counts else [] for name, counts in found.items()}


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
