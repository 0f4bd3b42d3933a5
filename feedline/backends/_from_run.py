"""Prepares a source that has grown since a run was trained on it, with the run's rows in the parts that they had."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pydantic

from feedline._storage import Location
from feedline.backends._base import Backend, parts_given
from feedline.backends._guessing import Clues, guess
from feedline.backends._repeats import refuse_repeated_rows
from feedline.backends._replay import RecordedData, Replay
from feedline.backends._request import Request
from feedline.backends._results import announce
from feedline.errors import CacheError, ConfigError, DataError
from feedline.loader import PreparedData, file_marks
from feedline.preprocessing import (
    Config,
    PreprocessingConfig,
    frozen_config,
)
from feedline.runs import RECORD, StoredRun


def prepare_from_run(
    backend: Backend, run: Location, given: Mapping[str, Any], config: Config, clues: Clues
) -> PreparedData:
    """The whole source, in which every row that `run` has seen keeps its part. `given` is as for `preprocess`."""
    stored = StoredRun.read(run, model_files=False)
    record, preprocessor = stored.record, stored.preprocessor
    recorded = _recorded_data(record, run)
    if recorded:
        _check_same_rule(recorded, config, given, run)
        settings = recorded.preprocessing
    else:
        settings = {**preprocessor.preprocessing, **({"split": clues.split} if clues.split else {})}
        settings |= config.preprocessing.model_dump(exclude_unset=True)
    unsplit = config.model_copy(update={"preprocessing": PreprocessingConfig()})
    config = frozen_config(replace(preprocessor, preprocessing=settings), unsplit)

    pipeline = backend._pipeline()
    replay = Replay(pipeline, pipeline.open(parts_given(**given), config), config, preprocessor)
    found = replay.recorded(recorded) if recorded else guess(replay, record, clues)
    if found is None and recorded and not recorded.came_split and config.preprocessing.split.get("type") == "hash":
        # A row's key decides its part, whatever has become of the other rows.
        return announce(pipeline.prepare(Request(replay.sources, config, recorded.seed, preprocessor)))
    if found is None:
        raise _not_found(replay, recorded, run)

    data, new = found
    if not new:
        return announce(data)
    seen = [file for each in data.lineage.segments for file in (*each.files, *each.held_out_files)]
    replay.refuse_copies(new, file_marks(seen))
    grown = replay.append(data, new)
    refuse_repeated_rows(data, grown, replay.source.name)
    return announce(grown)


def _recorded_data(record: Mapping[str, Any], run: Location) -> RecordedData | None:
    try:
        return RecordedData.model_validate(record["data"]) if record.get("data") else None
    except pydantic.ValidationError:
        raise CacheError(f"{run / RECORD} is damaged: its record of the data cannot be read.") from None


def _check_same_rule(recorded: RecordedData, config: Config, given: Mapping[str, Any], run: Location) -> None:
    theirs, ours = PreprocessingConfig.parse(recorded.preprocessing, str(run / RECORD)), config.preprocessing
    for name in ours.model_fields_set:
        old, new = (_comparable(settings, name) for settings in (theirs, ours))
        if old != new:
            raise ConfigError(
                f"The run {run} has `{name}: {getattr(theirs, name)}`, and with another its rows would change parts. "
                f"Leave `{name}` out, or train afresh without --from."
            )
    if recorded.came_split != (given.get("source") is None):
        advice = "Give the same" if recorded.came_split else "Leave out"
        how = "came split" if recorded.came_split else "was split by Feedline"
        raise ConfigError(f"The data of the run {run} {how}. {advice} --validation-set and --test-set.")


def _comparable(settings: PreprocessingConfig, name: str) -> Any:
    splitter = settings.splitter()
    return (type(splitter), splitter.options) if name == "split" else getattr(settings, name)


def _not_found(replay: Replay, recorded: RecordedData | None, run: Location) -> DataError:
    if recorded:
        return DataError(
            f"{replay.source.name} no longer holds the rows that the run {run} has seen: "
            f"{replay.what_changed(recorded.segments)}. Its test rows could become training rows. Put the old rows "
            "back as they were, with the new ones after them or in files of their own; or train afresh without --from."
        )
    return DataError(
        f"The run {run} does not record which files it has seen, and none of {replay.source.name} that were tried "
        "gave its data. Its test rows could become training rows. Give the --config and --seed that it was trained "
        "with, and at first only its old files, which records them in the new run; or train afresh without --from."
    )
