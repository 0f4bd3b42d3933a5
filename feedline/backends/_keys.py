"""What decides whether a cache entry is a hit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from feedline._support.hashing import json_digest
from feedline._table import contiguous
from feedline.cache import FORMAT
from feedline.engine import DataFrameEngine
from feedline.preprocessing import DATA_SECTIONS, INFERENCE_VERSION, Config, Feature, Sources
from feedline.sources import Chunk


def entry_key(sources: Sources, config: Config, seed: int, cache_format: str) -> str:
    """Of the config as it was given, so that a hit needs no inference. Never of the engine or the workers."""
    return json_digest(
        {
            "sources": [[part, source.fingerprint()] for part, source in sources.items()],
            "config": config.model_dump(mode="json", include=DATA_SECTIONS),
            "seed": seed,
            "format": [cache_format, FORMAT.version],
            "inference": INFERENCE_VERSION,
        }
    )


def dependencies_of(features: Sequence[Feature], config: Config, sources: Sources, engine: DataFrameEngine) -> str:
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
