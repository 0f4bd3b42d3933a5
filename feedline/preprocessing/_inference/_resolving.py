"""Completes a config from its source. The first rows guess, and every row has a say."""

import contextlib
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cache, partial

from feedline.errors import ConfigError, DataError
from feedline.preprocessing._columns import ColumnChoices
from feedline.preprocessing._config import Config, FeatureConfig
from feedline.preprocessing._inference._measures import begins_with_units, measures_of
from feedline.preprocessing._inference._profile import Profile, Profiler, merged_profiles, profiles_of
from feedline.preprocessing._inference._rules import FIRST_INFERENCE_VERSION, INFERENCE_VERSION, Rules
from feedline.preprocessing._staging import Observer, Staged
from feedline.sources import Source, Workers, normalize_name

SAMPLE_ROWS = 10_000


def resolve(
    config: Config, source: Source, workers: Workers, version: int = INFERENCE_VERSION
) -> tuple[Config, list[str]]:
    """The config with every feature listed and typed by that `version` of the rules, and notes on what was left out."""
    inference = _Inference(config, source, workers, version)
    return inference.decide(profiles_of(source, workers, inference.columns))


def resolve_and_stage(
    config: Config, source: Source, workers: Workers, version: int, stage: Callable[[Config, Observer | None], Staged]
) -> tuple[Config, list[str], Staged]:
    """What `resolve` gives, and the rows as `stage` parses them for that config.

    Types are guessed from the first rows, and the others are profiled as they are staged. So the source is read
    once, unless a later row overturns the guess.
    """
    inference = _Inference(config, source, workers, version)
    options, notes_so_far, profiles = source.options, len(source.notes), None
    # An error may be the guess's fault. If it is the data's, it comes again below.
    with contextlib.suppress(ConfigError, DataError):
        if inference.columns and len(head := source.head(SAMPLE_ROWS)) == SAMPLE_ROWS:
            profiler = Profiler.after(head.select(inference.columns))
            guess, _ = inference.decide(profiler.first)
            staged = stage(guess, profiler)
            profiles = merged_profiles(staged.observations)
            if source.options is options and (resolved := inference.decide(profiles))[0] == guess:
                return *resolved, staged
    if source.options is options:
        del source.notes[notes_so_far:]  # on the spellings of columns as they were guessed
    else:
        inference, profiles = _Inference(config, source, workers, version), None
    config, notes = inference.decide(profiles or profiles_of(source, workers, inference.columns))
    return config, notes, stage(config, None)


class _Inference:
    """Knows which columns the config leaves open, and decides on them from their profiles."""

    def __init__(self, config: Config, source: Source, workers: Workers, version: int) -> None:
        given = [*(config.input_features or []), *config.output_features]
        weights = [each.weight_column for each in config.output_features if each.weight_column is not None]
        named = [*(each.source_column for each in given), *weights, *config.columns.exclude, *config.columns.types]
        splitter = config.preprocessing.splitter()
        source.look_for(workers, None if config.input_features is None else named)
        source.look_for(workers, [name for name in (*named, *splitter.required_columns) if "." in name])
        if version > FIRST_INFERENCE_VERSION and config.input_features is None and source.time_index:
            source.look_for(workers, [source.time_index])
        choices = ColumnChoices.of(config.columns, source)
        config = choices.apply(config)
        given = [*(config.input_features or []), *config.output_features]
        claimed = {source.match(feature.source_column) for feature in given} | choices.excluded
        claimed |= set(map(source.match, weights)) - choices.types.keys()
        if splitter.drops_columns:
            dropped = set(map(normalize_name, splitter.required_columns))
            claimed |= {column for column in [*source.columns, *source.fields] if normalize_name(column) in dropped}
        others = [] if config.input_features is not None else [name for name in source.columns if name not in claimed]
        if others and version > FIRST_INFERENCE_VERSION:
            others = _with_fields(source, workers, others, claimed, choices.types)
        untyped = [source.match(feature.source_column) for feature in given if feature.type is None]
        self.columns = list(dict.fromkeys([*others, *untyped]))
        if not self.columns and config.input_features is None:
            raise ConfigError(f"{source.name} has no columns besides the outputs, so there is nothing to learn from.")
        self._config, self._source, self._version = config, source, version
        self._others = {name: choices.types.get(name) for name in others}
        self._measures = cache(partial(measures_of, source, workers))
        self._knows_units = version > FIRST_INFERENCE_VERSION
        self._gists: dict[str, Hashable] = {}
        self._with_units: dict[str, bool] = {}
        self._decided: dict[str, tuple[FeatureConfig | None, list[str]]] = {}

    def decide(self, profiles: Mapping[str, Profile]) -> tuple[Config, list[str]]:
        config, source = self._config, self._source
        if not self.columns:
            return config, []
        head = source.head(SAMPLE_ROWS)
        # After a guess, only those columns are looked at again of which the later rows have shown something new.
        gists = {name: profile.gist for name, profile in profiles.items()}
        for name in (name for name in self.columns if self._gists.get(name) != gists[name]):
            self._decided.pop(name, None)
            self._with_units[name] = self._knows_units and begins_with_units(profiles[name], head[name])
        self._gists = gists
        measures = self._measures(tuple(filter(self._with_units.get, self.columns)))
        rules = Rules(source, config, self._version, head, profiles, measures)
        inputs = [rules.complete(feature, output=False) for feature in config.input_features or []]
        for name, chosen_type in self._others.items():
            if name in self._decided:
                feature, notes = self._decided[name]
                rules.notes += notes
            else:
                notes_so_far = len(rules.notes)
                feature = rules.input_for(name, chosen_type)
                self._decided[name] = feature, rules.notes[notes_so_far:]
            inputs += [feature] if feature else []
        outputs = [rules.complete(feature, output=True) for feature in config.output_features]
        if not inputs:
            raise ConfigError(f"No column of {source.name} can be an input. " + " ".join(rules.notes))
        resolved = config.model_copy(update={"input_features": inputs, "output_features": outputs})
        return Config.load(resolved), rules.notes


def _with_fields(
    source: Source, workers: Workers, columns: list[str], claimed: Collection[str], typed: Collection[str]
) -> list[str]:
    """The columns, with its fields in the place of each that holds objects and has not been given a type."""
    fields = source.find_fields(workers, [name for name in columns if name not in typed])
    taken = tuple(f"{name}." for name in claimed)
    free = {column: [name for name in names if not f"{name}.".startswith(taken)] for column, names in fields.items()}
    return list(dict.fromkeys(name for column in columns for name in free.get(column, [column])))
