"""The pipeline from source to cache, top to bottom. Each line calls the package that does the work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from feedline._storage import Location
from feedline.backends._cross_validation import with_fold
from feedline.backends._request import Request, dependencies_of
from feedline.backends._results import manifest_of, prepared_from, with_earlier_segments
from feedline.cache import Cache, EntryFolder, write_parts
from feedline.engine import DataFrameEngine
from feedline.loader import PreparedData
from feedline.preprocessing import (
    Config,
    Feature,
    Observer,
    Preprocessor,
    Sources,
    Staged,
    balance_rows,
    fit_preprocessor,
    resolve_and_stage,
    sample_rows,
    split_rows,
    splitter_for,
    stage_sources,
    steps_for,
    unfitted_features,
    unknown_category_notes,
)
from feedline.sources import Source, open_source
from feedline.split import FoldKeys, Splitter


@dataclass(frozen=True)
class Pipeline:
    engine: DataFrameEngine
    cache: Cache
    storage_options: Mapping[str, Any] | None
    check_reachable: Callable[[list[Source]], None]
    check_feature: Callable[[Feature], None]

    def open(self, given: Mapping[int | None, Any], config: Config) -> Sources:
        """Open one source under None, or one for each part. This reads only footers and the top of each file."""
        options = self.storage_options
        sources = {part: open_source(data, self.engine, config.source, options) for part, data in given.items()}
        self.check_reachable(list(sources.values()))
        return sources

    def prepare(self, request: Request) -> PreparedData:
        engine, cache, seed, fitted = self.engine, self.cache, request.seed, request.fitted

        # Settle the steps. Whatever reads these sources then runs them, chunk by chunk.
        if not fitted:
            request = replace(request, new_steps=steps_for(request.config, request.first, engine, self.storage_options))
        sources = request.stepped_sources(engine)
        first = next(iter(sources.values()))

        # Look in the cache.
        key = request.key(cache.cache_format)
        if found := self.find(request, key):
            return found

        entry = EntryFolder(cache.location / key)
        with entry.attempt() as attempt:
            with cache.scratch() as scratch:
                # Stage: the one read of the whole source, which also settles the types that the config leaves open.
                # The passes after it map what it has spilled.
                stage = partial(self._stage, request, sources, scratch)
                config, notes, staged = (
                    (request.config, [], stage(request.config, None))
                    if fitted
                    else resolve_and_stage(request.config, first, engine, request.inference, stage)
                )
                dependencies = dependencies_of(staged.parser.features, config, sources, engine)

                # Choose the rows, and fit on those for training.
                staged = sample_rows(staged, request.settings, seed)
                staged = split_rows(staged, _splitter(sources, config, staged.parser.features), engine, seed)
                preprocessor = fitted or fit_preprocessor(staged, config, first, self.storage_options)
                notes += unknown_category_notes(staged, fitted) if fitted else []
                staged = balance_rows(staged, preprocessor, request.settings, seed)

                # Encode and write: each task stores its own rows.
                features = self._reaching_storage(preprocessor.features)
                written = write_parts(staged, features, attempt, cache.cache_format, request.row_offset)

            # Commit. Until the manifest is there, the entry is invisible.
            manifest = manifest_of(request, config, preprocessor, staged, written, notes, dependencies)
            if request.earlier:
                manifest = with_earlier_segments(manifest, request.earlier, entry, engine)
            data = prepared_from(
                manifest, entry, request, engine, self.storage_options, self.fold_keys, from_cache=False
            )
            replace(manifest, concerns=data.lineage.concerns).write(entry.folder)
        return data

    def find(self, request: Request, key: str) -> PreparedData | None:
        """The entry under `key`, if it is whole and nothing that its tensors depend on has changed."""
        entry = EntryFolder(self.cache.location / key)
        if (manifest := entry.find()) is None:
            return None
        config = Config.parse(manifest.config, "config")
        if manifest.dependencies != dependencies_of(
            self._features(request, config), config, request.stepped_sources(self.engine), self.engine
        ):
            return None
        return prepared_from(
            manifest, entry, request, self.engine, self.storage_options, self.fold_keys, from_cache=True
        )

    def fold_keys(self, request: Request, config: Config, preprocessor: Preprocessor) -> FoldKeys:
        """Stage the split's column alone, for a model that makes folds of rows that were prepared earlier."""
        self.engine.start()
        splitter = splitter_for(with_fold(config), preprocessor.features)
        assert splitter.folds_by
        with self.cache.scratch() as scratch:
            sources = request.stepped_sources(self.engine)
            staged = stage_sources(sources, [], splitter, self.engine, scratch, preprocessor)
            keys = FoldKeys.of(staged.blocks, splitter.folds_by)
        if request.rows:
            keys = keys.select((request.rows.start <= keys.row_ids) & (keys.row_ids < request.rows.stop))
        return replace(keys, row_ids=keys.row_ids + request.row_offset)

    def _stage(
        self, request: Request, sources: Sources, scratch: Location, config: Config, observer: Observer | None
    ) -> Staged:
        features = self._features(request, config)
        splitter = _splitter(sources, config, features)
        return stage_sources(sources, features, splitter, self.engine, scratch, request.fitted, request.rows, observer)

    def _features(self, request: Request, config: Config) -> list[Feature]:
        features = self._reaching_storage(
            request.fitted.features if request.fitted else unfitted_features(config, None)
        )
        for feature in features:
            self.check_feature(feature)
        return features

    def _reaching_storage(self, features: Sequence[Feature]) -> list[Feature]:
        return [replace(each, storage_options=self.storage_options or each.storage_options) for each in features]


def _splitter(sources: Sources, config: Config, features: Sequence[Feature]) -> Splitter | None:
    return splitter_for(config, features) if None in sources else None
