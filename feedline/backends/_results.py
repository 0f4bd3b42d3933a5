"""The pipeline's bookkeeping: the manifest of what it wrote, and the prepared data that a manifest stands for."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from feedline._support.hashing import json_digest
from feedline._support.messages import warn
from feedline._survey import leak_warnings
from feedline.backends._request import Request
from feedline.cache import EntryFolder, Layout, Manifest, StoredPart, Written, carry_over
from feedline.engine import DataFrameEngine
from feedline.errors import CacheError
from feedline.loader import Lineage, PreparedData, Segment, lane_count, open_prepared
from feedline.preprocessing import DATA_SECTIONS, UNKNOWN_NOTE, Census, Config, Preprocessor, Staged
from feedline.sources import SELECTING_OPTIONS, Chunk, File, FileSource, Source
from feedline.split import FoldKeys

logger = logging.getLogger("feedline")


def manifest_of(
    request: Request,
    config: Config,
    preprocessor: Preprocessor,
    staged: Staged,
    written: Written,
    notes: Sequence[str],
    dependencies: str,
) -> Manifest:
    lanes = lane_count(Layout.of(preprocessor.features).group_bytes)
    census = written.census
    if request.earlier:
        census = {part: Census.merge([request.earlier.preprocessor.census[part], own]) for part, own in census.items()}
    if config.source.model_fields_set & SELECTING_OPTIONS:
        config = config.model_copy(update={"source": config.source.for_other_sources()})
    return Manifest(
        attempt=written.folder.name,
        cache_format=written.cache_format,
        source=request.first.name,
        dependencies=dependencies,
        config={name: section for name, section in config.to_dict().items() if name in DATA_SECTIONS},
        preprocessor=replace(preprocessor, census=census).to_json(),
        parts={name: StoredPart(files, lanes) for name, files in written.files.items()},
        dropped=staged.dropped,
        notes=list(dict.fromkeys([*(note for source in request.sources.values() for note in source.notes), *notes])),
        source_rows=staged.source_rows,
    )


def with_earlier_segments(
    manifest: Manifest, earlier: PreparedData, entry: EntryFolder, engine: DataFrameEngine
) -> Manifest:
    """The manifest of `earlier`'s rows and then these."""
    parts = {}
    for dataset in (earlier.train, earlier.validation, earlier.test):
        files = carry_over(dataset.stored, entry.folder / manifest.attempt, manifest.cache_format, engine)
        parts[dataset.name] = replace(dataset.stored.part, files=[*files, *manifest.parts[dataset.name].files])
    lasting = [note for note in earlier.notes if not note.endswith(UNKNOWN_NOTE)]
    joined = replace(
        manifest,
        source=f"{manifest.source} (appended)",
        parts=parts,
        dropped=dict(sorted((Counter(earlier.dropped) + Counter(manifest.dropped)).items())),
        notes=list(dict.fromkeys([*lasting, *manifest.notes])),
    )
    if problems := entry.problems(joined):
        raise CacheError(f"{problems[0]} Preprocess the earlier data again to rebuild it, and then append.")
    return joined


def prepared_from(
    manifest: Manifest,
    entry: EntryFolder,
    request: Request,
    engine: DataFrameEngine,
    storage_options: Mapping[str, Any] | None,
    read_fold_keys: Callable[[Request, Config, Preprocessor], FoldKeys],
    *,
    from_cache: bool,
) -> PreparedData:
    data = open_prepared(manifest, entry.folder, request.config, storage_options, from_cache=from_cache)
    rows = manifest.source_rows or _rows_behind(data, request, engine)
    files, *held_out = ([] if request.rows else files_of(source) for source in request.sources.values())
    held_out_files = [file for each in held_out for file in each]
    checksums = tuple(part.checksum for part in manifest.parts.values())
    segment = Segment(entry.folder.name, checksums, json_digest(request.fingerprints), rows, files, held_out_files)
    if None in request.sources and data.config.preprocessing.splitter().folds_by in ("groups", "times"):
        segment = replace(segment, read_fold_keys=partial(read_fold_keys, request, data.config, data.preprocessor))
    if request.earlier:
        return data.with_lineage(
            replace(request.earlier.lineage, segments=(*request.earlier.lineage.segments, segment))
        )
    settings, usable = data.config.preprocessing, max(1, rows - parsed_but_dropped(data.dropped))
    ratio = min(1, settings.sample_size / usable) if settings.sample_size else settings.sample_ratio
    inference = None if request.fitted else request.inference
    if (concerns := manifest.concerns) is None:
        concerns = [] if request.fitted else [*data.preprocessor.concerns(), *leak_warnings(data)]
    return data.with_lineage(
        Lineage(data.config, request.seed, None not in request.sources, inference, ratio, (segment,), tuple(concerns))
    )


def announce(data: PreparedData) -> PreparedData:
    """Tell the user what was left out, and what in a new fit deserves a warning."""
    for note in data.notes:
        logger.info("%s", note)
    for reason, count in data.dropped.items():
        logger.info("Dropped %d rows: %s", count, reason)
    if data.lineage.inference is not None and len(data.lineage.segments) == 1:
        for concern in data.lineage.concerns:
            warn(concern)
    return data


def files_of(source: Source) -> list[File]:
    return source.files if isinstance(source, FileSource) else []


def parsed_but_dropped(dropped: Mapping[str, int]) -> int:
    """The dropped rows that have a position in the source, as a malformed line has not."""
    return sum(count for reason, count in dropped.items() if reason != "malformed")


def count_rows(source: Source, engine: DataFrameEngine) -> int:
    return sum(source.map(_count_rows, engine, source.columns[:1], stage="Counting"))


def _count_rows(chunks: Iterator[Chunk]) -> int:
    return sum(chunk.table.num_rows for chunk in chunks)


def _rows_behind(data: PreparedData, request: Request, engine: DataFrameEngine) -> int:
    """For an entry that does not say how many rows its source has. It is read only if some went uncounted."""
    settings, census = data.config.preprocessing, data.preprocessor.census
    thinned = settings.sample_size or settings.sample_ratio < 1 or settings.undersample_majority
    if thinned or not census or None not in request.sources or settings.splitter().splits_frames_itself:
        return count_rows(request.first, engine)
    return sum(part.rows for part in census.values()) + parsed_but_dropped(data.dropped)
