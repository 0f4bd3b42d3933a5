"""Where prepared data came from: what it takes to add rows to it, and to find its rows again in a later source."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from feedline._support.hashing import json_digest
from feedline.errors import ConfigError
from feedline.preprocessing import Config, PreprocessingConfig, Preprocessor
from feedline.sources import File
from feedline.split import FoldKeys

_END_BYTES = 64 << 10
_CONCURRENT_READS = 16


@dataclass(frozen=True)
class FileMark:
    """What a file is known by, wherever it lies and whatever it is called then.

    Only its two ends are read. Whether the rows between them are the same is for the data's digest to say.
    """

    name: str
    content: str | None
    """None if the file could not be read."""

    @classmethod
    def of(cls, file: File) -> "FileMark":
        partition = sorted((name, str(value)) for name, value in file.partition.items())
        state = xxhash.xxh3_128(repr((file.size, file.member, partition)).encode())
        try:
            if file.ranged and file.size > 2 * _END_BYTES:
                state.update(file.location.read_bytes(0, _END_BYTES))
                state.update(file.location.read_bytes(file.size - _END_BYTES, file.size))
            else:
                state.update(file.location.read_bytes() if file.ranged and file.size else file.fingerprint().encode())
        except OSError:
            return cls(file.location.name, None)
        return cls(file.location.name, state.hexdigest())


def file_marks(files: Sequence[File]) -> list[FileMark]:
    with ThreadPoolExecutor(_CONCURRENT_READS) as readers:
        return list(readers.map(FileMark.of, files))


def part_digest(preprocessor: Preprocessor, checksum: str) -> str:
    return json_digest([preprocessor.digest, checksum])


def data_digest(preprocessor: Preprocessor, checksums: Iterable[str]) -> str:
    return json_digest([part_digest(preprocessor, checksum) for checksum in checksums])


@dataclass(frozen=True)
class Segment:
    """The rows that one call of `preprocess` or `append` added."""

    key: str
    """Of the cache entry that ends with these rows."""
    checksums: tuple[str, ...]
    """Of each part's rows up to here. Their digest waits for a run, since that of large vocabularies is slow."""
    fingerprint: str
    rows: int
    """In the source, dropped ones included."""
    files: Sequence[File] = field(default=(), repr=False)
    """Empty unless the rows are those of whole files."""
    held_out_files: Sequence[File] = field(default=(), repr=False)
    """Those of the validation and test sets, for data that came split."""
    read_fold_keys: Callable[[], FoldKeys] | None = field(default=None, repr=False, compare=False)
    """Reads the split's column again, if that holds groups or times. The cache has only the features."""

    def __getstate__(self) -> dict[str, Any]:
        # A data set must stay small enough to send.
        return vars(self) | {"files": (), "held_out_files": (), "read_fold_keys": None}

    def record(self, preprocessor: Preprocessor) -> dict[str, Any]:
        marks = {name: list(map(vars, file_marks(getattr(self, name)))) for name in ("files", "held_out_files")}
        digest = data_digest(preprocessor, self.checksums)
        return {"key": self.key, "digest": digest, "fingerprint": self.fingerprint, "rows": self.rows, **marks}


@dataclass(frozen=True)
class Lineage:
    config: Config
    """With every type inferred."""
    seed: int
    came_split: bool
    inference: int | None
    """The version of the rules by which types were inferred, or None if a fitted preprocessor was given."""
    sample_ratio: float
    """The share of the first segment's rows that was sampled."""
    segments: tuple[Segment, ...]
    concerns: Sequence[str] = ()
    """What deserved a warning when the features were fitted, such as an input that gives a target away."""

    @property
    def source_rows(self) -> int:
        return sum(segment.rows for segment in self.segments)

    @property
    def later_settings(self) -> PreprocessingConfig:
        """A later segment is sampled at the first one's rate, so that no segment weighs more than its size."""
        return self.config.preprocessing.model_copy(update={"sample_size": None, "sample_ratio": self.sample_ratio})

    def fold_keys(self) -> FoldKeys | None:
        """By ascending `__row__`, if folds must keep groups whole or times in order."""
        by = None if self.came_split else self.config.preprocessing.splitter().folds_by
        if by not in ("groups", "times"):
            return None
        read = [segment.read_fold_keys() for segment in self.segments if segment.read_fold_keys]
        if len(read) < len(self.segments):
            raise ConfigError(
                "Folds need the split's column, which data from another process no longer has. "
                "Call preprocess in this one: it finds the data in the cache."
            )
        return FoldKeys(
            by, np.concatenate([each.row_ids for each in read]), np.concatenate([each.keys for each in read])
        )

    def record(self, preprocessor: Preprocessor) -> dict[str, Any]:
        """What a run keeps. It reads the ends of each file, so take it before training: they may be gone after."""
        return {
            "seed": self.seed,
            "came_split": self.came_split,
            "preprocessing": self.config.preprocessing.model_dump(mode="json", exclude_unset=True),
            "segments": [segment.record(preprocessor) for segment in self.segments],
        }

    def types(self) -> Mapping[str, Any]:
        """What a checkpoint keeps, so that a release which would infer other types can still resume it."""
        features = self.config.model_dump(
            mode="json", include={"input_features", "output_features"}, exclude_unset=True
        )
        return {"inference": self.inference, "appended": len(self.segments) > 1, "features": features}
