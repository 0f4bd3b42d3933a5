"""The pipeline from source to cache, top to bottom. Each line calls the package that does the work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from feedline.backends._keys import dependencies_of, entry_key
from feedline.cache import Cache, EntryFolder, Layout, Manifest, StoredPart, write_parts
from feedline.engine import DataFrameEngine, open_source
from feedline.loader import PreparedData, lane_count, open_prepared
from feedline.preprocessing import (
    DATA_SECTIONS,
    Config,
    Feature,
    Sources,
    balance_rows,
    fit_preprocessor,
    resolve,
    sample_rows,
    split_rows,
    splitter_for,
    stage_sources,
    unfitted_features,
)
from feedline.sources import Source


@dataclass(frozen=True)
class Pipeline:
    engine: DataFrameEngine
    cache: Cache
    storage_options: Mapping[str, Any] | None
    check_reachable: Callable[[list[Source]], None]
    check_feature: Callable[[Feature], None]

    def prepare(self, given: Mapping[int | None, Any], config: Config, seed: int) -> PreparedData:
        """`given` is one source under None, to be split; or a source for each part."""
        engine, cache = self.engine, self.cache

        # Open. This reads no more than footers and the top of each file.
        sources = {part: open_source(data, engine, config.source, self.storage_options) for part, data in given.items()}
        self.check_reachable(list(sources.values()))

        # Look in the cache.
        entry = EntryFolder(cache.location / entry_key(sources, config, seed, cache.cache_format))
        manifest = entry.find()
        if manifest and manifest.dependencies == self._dependencies(Config.load(manifest.config), sources):
            return open_prepared(manifest, entry.folder, config, self.storage_options, from_cache=True)

        # Infer the types that the config leaves open.
        first = next(iter(sources.values()))
        resolved, notes = resolve(config, first, engine)
        dependencies = self._dependencies(resolved, sources)
        features = unfitted_features(resolved, self.storage_options)
        splitter = splitter_for(resolved, features) if None in sources else None

        with entry.attempt() as attempt:
            with cache.scratch() as scratch:
                # Stage: the one read of the whole source. The passes after it map what it has spilled.
                staged = stage_sources(sources, features, splitter, engine, scratch)
                staged = sample_rows(staged, resolved.preprocessing, seed)
                staged = split_rows(staged, splitter, engine, seed)
                preprocessor = fit_preprocessor(staged, resolved, first, self.storage_options)
                staged = balance_rows(staged, preprocessor, resolved.preprocessing, seed)
                # Encode and write: each task stores its own rows.
                files, census = write_parts(staged, preprocessor.features, attempt, cache.cache_format)

            # Commit. Until the manifest is there, the entry is invisible.
            lanes = lane_count(Layout.of(preprocessor.features).group_bytes)
            manifest = Manifest(
                attempt=attempt.name,
                cache_format=cache.cache_format,
                source=first.name,
                dependencies=dependencies,
                config={name: section for name, section in resolved.to_dict().items() if name in DATA_SECTIONS},
                preprocessor=replace(preprocessor, census=census).to_json(),
                parts={name: StoredPart(each, lanes) for name, each in files.items()},
                dropped=staged.dropped,
                notes=list(dict.fromkeys([*(note for source in sources.values() for note in source.notes), *notes])),
            )
            manifest.write(entry.folder)
        return open_prepared(manifest, entry.folder, config, self.storage_options, from_cache=False)

    def _dependencies(self, resolved: Config, sources: Sources) -> str:
        features = unfitted_features(resolved, self.storage_options)
        for feature in features:
            self.check_feature(feature)
        return dependencies_of(features, resolved, sources, self.engine)
