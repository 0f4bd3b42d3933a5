"""The passes between a source and its tensors. `backends/_pipeline.py` puts them in order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._storage import Location
from feedline._table import Block, as_text, is_text
from feedline.engine import DataFrameEngine
from feedline.errors import ConfigError, DataError
from feedline.preprocessing._config import Config, PreprocessingConfig, build_features
from feedline.preprocessing._fitting import fit
from feedline.preprocessing._frame_splits import plan_by_frames
from feedline.preprocessing._natural import lossless_types, natural_type
from feedline.preprocessing._parser import Parser
from feedline.preprocessing._preprocessor import Preprocessor
from feedline.preprocessing._staging import Observer, Staged, stage
from feedline.preprocessing.features import Feature
from feedline.preprocessing.features._weight import weights_of
from feedline.preprocessing.steps import SteppedSource, Steps, settle_steps, without_steps
from feedline.sources import Source, normalize_name
from feedline.split import UNUSED, FoldSplitter, Splitter, balance, sample

Sources = Mapping[int | None, Source]
"""One source under None, to be split; or a source for each part."""

DATA_SECTIONS = {"input_features", "output_features", "preprocessing", "defaults", "source"}
"""The sections of a config that shape the data."""


def steps_for(
    config: Config, source: Source, engine: DataFrameEngine, storage_options: Mapping[str, Any] | None
) -> Steps:
    """The config's steps, for training on this source. This reads its first rows, and the look-up tables."""
    types = {each.source_column: each.type for each in config.input_features or []} | config.columns.types
    labels = [name for name, kind in types.items() if kind in ("category", "text")]
    return settle_steps(config.steps, source, engine, labels, storage_options)


def unfitted_features(config: Config, storage_options: Mapping[str, Any] | None) -> list[Feature]:
    """The inputs, outputs and row weights of a config whose types are all known, in that order."""
    inputs, outputs = build_features(config)
    weights = weights_of(outputs)
    if taken := {each.name for each in inputs + outputs} & {each.name for each in weights}:
        raise ConfigError(f"{min(taken)!r} is reserved. Give the feature another name, and set its `column`.")
    return [replace(feature, storage_options=storage_options) for feature in inputs + outputs + weights]


def splitter_for(config: Config, features: Sequence[Feature]) -> Splitter:
    """The config's splitter, which reads dates as the features do."""
    formats = {normalize_name(each.column): each.options.datetime_format for each in features if each.type == "date"}
    return config.preprocessing.splitter().with_date_formats(formats)


def stage_sources(
    sources: Sources,
    features: Sequence[Feature],
    splitter: Splitter | None,
    engine: DataFrameEngine,
    scratch: Location,
    fitted: Preprocessor | None = None,
    rows: range | None = None,
    observer: Observer | None = None,
) -> Staged:
    """Parse every row into `scratch`, and drop the unusable. `fitted`'s spellings decide where no row does."""
    parsers: list[Parser] = []
    known = fitted.spellings if fitted else None
    for part, source in sources.items():
        parsers.append(_parser(source, engine, features, splitter, part=part, known=known))
        known = known or parsers[0].spellings
    staged = stage(list(zip(sources.values(), parsers, strict=True)), engine, scratch, observer)
    if rows:
        staged = staged.within(rows)
    if not sum(staged.blocks.sizes):
        name = staged.names[0]
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in staged.dropped.items())
        raise DataError(f"No rows of {name} are left ({reasons})." if reasons else f"{name} has no rows.")
    return staged


def sample_rows(staged: Staged, settings: PreprocessingConfig, random_seed: int) -> Staged:
    size = settings.sample_size or max(1, round(sum(staged.blocks.sizes) * settings.sample_ratio))
    return replace(staged, blocks=sample(staged.blocks, size, random_seed))


def split_rows(staged: Staged, splitter: Splitter | None, engine: DataFrameEngine, random_seed: int) -> Staged:
    """Without a splitter, each row goes to the part that its source was given for."""
    blocks = staged.blocks
    if splitter and splitter.splits_frames_itself:
        return replace(staged, blocks=plan_by_frames(splitter, blocks, engine, staged.parser, random_seed))
    blocks = blocks.split_by((splitter or Splitter()).plan(blocks, random_seed))
    return replace(staged, blocks=blocks.then([_used] * len(blocks)) if isinstance(splitter, FoldSplitter) else blocks)


def fit_preprocessor(
    staged: Staged, config: Config, source: Source, storage_options: Mapping[str, Any] | None
) -> Preprocessor:
    """Fit the config's features on the training rows."""
    fitted = fit(unfitted_features(config, storage_options), staged.blocks)
    first_output = len(config.input_features or ())
    first_weight = first_output + len(config.output_features)
    inputs, outputs, weights = fitted[:first_output], fitted[first_output:first_weight], fitted[first_weight:]
    spellings = {feature.column: staged.parser.spellings[feature.column] for feature in fitted}
    label_types = {each.name: _label_type(each, source) for each in outputs if each.type in ("binary", "category")}
    options = config.source
    if source.options.header is False and not options.names:
        # A later file may lack the target, and its columns must not then be numbered afresh.
        options = options.model_copy(update={"names": without_steps(source).columns})
    categories = {each.name: found for each in outputs if (found := _label_categories(each, source))}
    steps = source.steps if isinstance(source, SteppedSource) else Steps()
    return Preprocessor(
        inputs,
        outputs,
        options,
        spellings,
        label_types,
        storage_options,
        label_categories=categories,
        weights=weights,
        steps=steps,
    )


def balance_rows(staged: Staged, preprocessor: Preprocessor, settings: PreprocessingConfig, random_seed: int) -> Staged:
    """Repeat or leave out training rows. It follows the fit, so that it changes no statistic."""
    ratio = settings.oversample_minority or settings.undersample_majority
    if not ratio:
        return staged
    labels = partial(_classes, preprocessor.outputs[0])
    blocks = balance(staged.blocks, labels, ratio, random_seed, oversample=bool(settings.oversample_minority))
    return replace(staged, blocks=blocks)


def _parser(
    source: Source, engine: DataFrameEngine, features: Sequence[Feature], splitter: Splitter | None, **settings: Any
) -> Parser:
    if splitter and splitter.splits_frames_itself:
        settings["raw"], splitter = splitter.required_columns or source.columns, None
    required = [each.name for each in features if getattr(each.options, "missing_value_strategy", None) == "drop_row"]
    return Parser.of(
        source,
        engine,
        features,
        splitter=splitter,
        required=frozenset(required),
        lenient=source.options.on_bad_rows == "drop",
        drops_unreadable=True,
        **settings,
    )


def _used(block: Block) -> Block:
    return block.select(block.parts != UNUSED)


def _classes(feature: Feature, block: Block) -> np.ndarray:
    return np.concatenate([feature.encode(values) for values in block.rows.slices(feature.name, block.row_ids)])


def _labels(feature: Feature) -> list[str]:
    return feature.metadata.get("bool2str") or feature.metadata.get("idx2str", [])[1:]


def _label_categories(feature: Feature, source: Source) -> dict[str, Any] | None:
    """The arguments of the `CategoricalDtype` that the labels came in, if that has every one of them."""
    if source.untyped or not _labels(feature):
        return None
    column = source.head(1)[source.match(feature.column)].combine_chunks()
    if not pa.types.is_dictionary(column.type) or not set(_labels(feature)) <= {*as_text(column.dictionary).tolist()}:
        return None
    categories = column.dictionary.to_pylist()
    plain = all(isinstance(each, str | int | float) for each in categories)
    return {"categories": categories, "ordered": column.type.ordered} if plain else None


def _label_type(feature: Feature, source: Source) -> str:
    labels = _labels(feature)
    possible = lossless_types(pa.array(labels, pa.string()))
    if possible and not source.untyped:
        kind = source.head(100).schema.field(source.match(feature.column)).type
        if is_text(kind):
            return "string"
        if pa.types.is_floating(kind):
            possible &= {"double"}
    return natural_type([possible])
