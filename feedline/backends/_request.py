"""What the pipeline is asked for, and what decides whether a cache entry is the answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from feedline._support.hashing import json_digest
from feedline._table import contiguous
from feedline.engine import DataFrameEngine
from feedline.loader import PreparedData
from feedline.preprocessing import (
    DATA_SECTIONS,
    FIRST_INFERENCE_VERSION,
    INFERENCE_VERSION,
    Config,
    Feature,
    PreprocessingConfig,
    Preprocessor,
    Sources,
    Steps,
    with_steps,
)
from feedline.sources import SELECTING_OPTIONS, Chunk, Source
from feedline.split import TRAIN


@dataclass(frozen=True)
class Request:
    sources: Sources
    config: Config
    seed: int
    fitted: Preprocessor | None = None
    """Encodes the rows, so that nothing is inferred or fitted."""
    earlier: PreparedData | None = None
    """The data that the rows are appended to."""
    rows: range | None = None
    """The rows to take, if not all."""
    inference: int = INFERENCE_VERSION
    new_steps: Steps = field(default_factory=Steps)
    """The config's steps, if nothing is fitted yet."""

    @classmethod
    def after(cls, earlier: PreparedData, source: Source, config: Config) -> "Request":
        """To append. Data that came split has no rule to split by, so its new rows all train."""
        lineage = earlier.lineage
        sources = {TRAIN if lineage.came_split else None: source}
        return cls(sources, config, lineage.seed, earlier.preprocessor, earlier)

    @property
    def first(self) -> Source:
        """The only source, or else the training set."""
        return next(iter(self.sources.values()))

    def stepped_sources(self, engine: DataFrameEngine) -> Sources:
        steps = self.fitted.steps if self.fitted else self.new_steps
        return {part: with_steps(source, steps, engine, filtered=True) for part, source in self.sources.items()}

    @property
    def settings(self) -> PreprocessingConfig:
        return self.earlier.lineage.later_settings if self.earlier else self.config.preprocessing

    @property
    def row_offset(self) -> int:
        """What makes `__row__` go on from the earlier data's last."""
        return (self.earlier.lineage.source_rows if self.earlier else 0) - (self.rows.start if self.rows else 0)

    @cached_property
    def fingerprints(self) -> list[Any]:
        return [[part, source.fingerprint()] for part, source in self.sources.items()]

    def key(self, cache_format: str) -> str:
        """Of the config as it was given, so that a hit needs no inference. Never of the engine or the workers."""
        config = self.config
        features = [*(config.input_features or []), *config.output_features]
        infers = config.input_features is None or any(feature.type is None for feature in features)
        key = {
            "sources": self.fingerprints,
            "config": config.model_dump(mode="json", include=DATA_SECTIONS, exclude={"source": set(SELECTING_OPTIONS)}),
            "seed": self.seed,
            "format": [cache_format, 1],
            "inference": self.inference if infers else FIRST_INFERENCE_VERSION,
        }
        if config.columns.exclude or config.columns.types:  # only then, so that earlier releases' entries are found
            key["columns"] = [sorted(config.columns.exclude), list(config.columns.types.items())]
        if self.new_steps:  # with the look-up tables' content
            key["steps"] = self.new_steps.digest
        if self.earlier:
            key["after"] = [self.earlier.lineage.segments[-1].key, self.earlier.digest]
        elif self.fitted:
            key["fitted"] = replace(self.fitted, census={}, preprocessing={}).to_json()
        if self.rows:
            key["rows"] = [self.rows.start, self.rows.stop]
        return json_digest(key)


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
