"""From opened sources to split rows and fitted features. The order is drop, sample, split, fit, balance."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._storage import Location
from feedline._table import Block, Blocks, is_text
from feedline.engine import DataFrameEngine
from feedline.errors import DataError
from feedline.preprocessing._config import Config, PreprocessingConfig, build_features
from feedline.preprocessing._fitting import fit
from feedline.preprocessing._frame_splits import plan_by_frames
from feedline.preprocessing._natural import lossless_types, natural_type
from feedline.preprocessing._parser import Parser
from feedline.preprocessing._preprocessor import Preprocessor
from feedline.preprocessing._staging import Staged, stage
from feedline.preprocessing.features import Feature
from feedline.sources import Source, normalize_name
from feedline.split import Splitter, balance, sample

Sources = Mapping[int | None, Source]
"""One source under None, to be split; or a source for each part."""


@dataclass(frozen=True)
class Fitted:
    preprocessor: Preprocessor
    staged: Staged


def fit_sources(
    sources: Sources,
    config: Config,
    engine: DataFrameEngine,
    scratch: Location,
    random_seed: int,
    storage_options: Mapping[str, Any] | None,
) -> Fitted:
    """Run every pass but the last. Each of the config's features has its type by now."""
    inputs, outputs = build_features(config)
    features = [replace(feature, storage_options=storage_options) for feature in inputs + outputs]
    formats = {normalize_name(each.column): each.options.datetime_format for each in features if each.type == "date"}
    splitter = config.preprocessing.splitter().with_date_formats(formats) if None in sources else None
    parsers: list[Parser] = []
    for part, source in sources.items():
        known = parsers[0].spellings if parsers else None
        parsers.append(_parser(source, engine, features, splitter, part=part, known=known))
    staged = stage(list(zip(sources.values(), parsers, strict=True)), engine, scratch)

    first = next(iter(sources.values()))
    if not sum(staged.blocks.sizes):
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in staged.dropped.items())
        raise DataError(f"No rows of {first.name} are left ({reasons})." if reasons else f"{first.name} has no rows.")
    blocks = _sampled(staged.blocks, config.preprocessing, random_seed)
    if splitter and splitter.splits_frames_itself:
        blocks = plan_by_frames(splitter, blocks, engine, parsers[0], random_seed)
    else:
        blocks = blocks.split_by((splitter or Splitter()).plan(blocks, random_seed))
    fitted = fit(features, blocks)
    inputs, outputs = fitted[: len(inputs)], fitted[len(inputs) :]
    blocks = _balanced(blocks, outputs, config.preprocessing, random_seed)

    spellings = {feature.column: parsers[0].spellings[feature.column] for feature in features}
    label_types = {each.name: _label_type(each, first) for each in outputs if each.type in ("binary", "category")}
    options = config.source
    if first.options.header is False and not options.names:
        # A later file may lack the target, and its columns must not then be numbered afresh.
        options = options.model_copy(update={"names": first.columns})
    preprocessor = Preprocessor(inputs, outputs, options, spellings, label_types, storage_options)
    return Fitted(preprocessor, replace(staged, blocks=blocks))


def _parser(
    source: Source, engine: DataFrameEngine, features: list[Feature], splitter: Splitter | None, **settings: Any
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


def _sampled(blocks: Blocks, settings: PreprocessingConfig, random_seed: int) -> Blocks:
    size = settings.sample_size or max(1, round(sum(blocks.sizes) * settings.sample_ratio))
    return sample(blocks, size, random_seed)


def _balanced(blocks: Blocks, outputs: tuple[Feature, ...], settings: PreprocessingConfig, random_seed: int) -> Blocks:
    ratio = settings.oversample_minority or settings.undersample_majority
    if not ratio:
        return blocks
    labels = partial(_classes, outputs[0])
    return balance(blocks, labels, ratio, random_seed, oversample=bool(settings.oversample_minority))


def _classes(feature: Feature, block: Block) -> np.ndarray:
    return np.concatenate([feature.encode(values) for values in block.rows.slices(feature.name, block.row_ids)])


def _label_type(feature: Feature, source: Source) -> str:
    labels = feature.metadata.get("bool2str") or feature.metadata.get("idx2str", [])[1:]
    possible = lossless_types(pa.array(labels, pa.string()))
    if possible and not source.untyped:
        kind = source.head(100).schema.field(source.match(feature.column)).type
        if is_text(kind):
            return "string"
        if pa.types.is_floating(kind):
            possible &= {"double"}
    return natural_type([possible])
