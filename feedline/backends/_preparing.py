"""`preprocess`: find the cache entry, or run the passes that make it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from feedline._storage import Location
from feedline._support.hashing import json_digest
from feedline._table import contiguous
from feedline.cache import FORMAT, Cache, Layout, Manifest, StoredPart, StoredRows, write_parts
from feedline.engine import DataFrameEngine
from feedline.loader import Dataset, PreparedData, lane_count
from feedline.preprocessing import (
    INFERENCE_VERSION,
    Config,
    Feature,
    Preprocessor,
    Sources,
    build_features,
    fit_sources,
    resolve,
)
from feedline.sources import Chunk

logger = logging.getLogger("feedline")

_DATA_SECTIONS = {"input_features", "output_features", "preprocessing", "defaults", "source"}


def prepare(
    sources: Sources,
    config: Config,
    engine: DataFrameEngine,
    cache: Cache,
    seed: int,
    storage_options: Mapping[str, Any] | None,
    check_feature: Callable[[Feature], None],
) -> PreparedData:
    def dependencies_of(resolved: Config) -> str:
        inputs, outputs = build_features(resolved)
        features = [replace(feature, storage_options=storage_options) for feature in inputs + outputs]
        for feature in features:
            check_feature(feature)
        return _dependencies(features, resolved, sources, engine)

    key = _key(sources, config, seed, cache.cache_format)
    manifest = cache._find(key)
    if manifest and manifest.dependencies == dependencies_of(Config.load(manifest.config)):
        return _open(manifest, cache.location / key, config, storage_options, from_cache=True)

    first = next(iter(sources.values()))
    resolved, notes = resolve(config, first, engine)
    dependencies = dependencies_of(resolved)
    with cache._attempt(key) as attempt:
        with cache.scratch() as scratch:
            fitted = fit_sources(sources, resolved, engine, scratch, seed, storage_options)
            features = fitted.preprocessor.features
            files, census = write_parts(fitted.staged, features, attempt, cache._file_format)
        lanes = lane_count(Layout.of(features).group_bytes)
        manifest = Manifest(
            attempt=attempt.name,
            cache_format=cache.cache_format,
            source=first.name,
            dependencies=dependencies,
            config={name: section for name, section in resolved.to_dict().items() if name in _DATA_SECTIONS},
            preprocessor=replace(fitted.preprocessor, census=census).to_json(),
            parts={name: StoredPart(each, lanes) for name, each in files.items()},
            dropped=fitted.staged.dropped,
            notes=list(dict.fromkeys([*(note for source in sources.values() for note in source.notes), *notes])),
        )
        manifest.write(attempt.parent)
    return _open(manifest, attempt.parent, config, storage_options, from_cache=False)


def _key(sources: Sources, config: Config, seed: int, cache_format: str) -> str:
    """Of the config as it was given, so that a hit needs no inference. Never of the engine or the workers."""
    return json_digest(
        {
            "sources": [[part, source.fingerprint()] for part, source in sources.items()],
            "config": config.model_dump(mode="json", include=_DATA_SECTIONS),
            "seed": seed,
            "format": [cache_format, FORMAT.version],
            "inference": INFERENCE_VERSION,
        }
    )


def _dependencies(features: Sequence[Feature], config: Config, sources: Sources, engine: DataFrameEngine) -> str:
    """A digest of what the key cannot know until the features' types are: their code's versions, and their files."""
    splitter = config.preprocessing.splitter()
    found: list[Any] = [[type(splitter).__qualname__, splitter.version], *(each.definition() for each in features)]
    pointing = [each for each in features if type(each).external_fingerprint is not Feature.external_fingerprint]
    for source in sources.values() if pointing else ():
        located = [replace(each, column=source.match(each.column), folder=source.folder) for each in pointing]
        columns = list(dict.fromkeys(each.column for each in located))
        found += source.map(
            partial(_fingerprint_files, located), _FixedPartitions(engine), columns, stage="Checking files"
        )
    return json_digest(found)


class _FixedPartitions:
    """The engine's workers, with a partitioning that does not depend on the engine."""

    parallelism = 16

    def __init__(self, engine: DataFrameEngine) -> None:
        self.map = engine.map


def _fingerprint_files(features: Sequence[Feature], chunks: Iterator[Chunk]) -> list[str | None]:
    return [each.external_fingerprint(contiguous(chunk.table[each.column])) for chunk in chunks for each in features]


def _open(
    manifest: Manifest, entry: Location, given: Config, storage_options: Mapping[str, Any] | None, *, from_cache: bool
) -> PreparedData:
    preprocessor = Preprocessor.from_json(manifest.preprocessor, storage_options)
    layout = Layout.of(preprocessor.features)
    train, validation, test = (
        Dataset(
            name, preprocessor, StoredRows(entry / manifest.attempt, manifest.cache_format, part, layout), given.trainer
        )
        for name, part in manifest.parts.items()
    )
    for note in manifest.notes:
        logger.info("%s", note)
    for reason, count in manifest.dropped.items():
        logger.info("Dropped %d rows: %s", count, reason)
    preprocessor.warn_of_concerns(stacklevel=4)
    others = {name: section for name, section in given.to_dict().items() if name not in _DATA_SECTIONS}
    config = Config.parse({**manifest.config, **others}, "config")
    return PreparedData(
        train, validation, test, preprocessor, config, from_cache, manifest.dropped, tuple(manifest.notes)
    )
