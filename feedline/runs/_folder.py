"""A run's folder: its record, its preprocessor and its model's files. It holds no code."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from feedline._storage import (
    Location,
    StoredFormat,
    checked_name,
    checksum,
    committed_files,
    translate_damage,
)
from feedline._version import __version__
from feedline.errors import CacheError, ConfigError, SourceNotFoundError
from feedline.preprocessing import Preprocessor
from feedline.runs._store import CheckpointStore

T = TypeVar("T")

FORMAT = StoredFormat("feedline-run", 1)

RECORD = "run.json"
PREPROCESSOR = "preprocessor.json"
WEIGHTS = "model.safetensors"
REPORT = "report.html"
CHECKPOINTS = "checkpoints"

_FIRST_KEYS = (
    *("feedline", "checksum", "network", "settings", "config", "config_left_out", "probabilities", "strategy"),
    *("digest", "rows", "best_epoch", "history", "test", "test_details", "workers"),
)
"""What readers need of a record from release 0.1.0, which has no checksum to vouch for it."""


@dataclass(frozen=True)
class StoredRun:
    """A finished run, with every file checked against its record."""

    folder: Location
    record: dict[str, Any]
    preprocessor: Preprocessor
    files: Mapping[str, bytes] = field(repr=False)
    """The model's, by name."""

    @classmethod
    def read(cls, location: str | os.PathLike[str] | Location, *, model_files: bool = True) -> StoredRun:
        """Open a run, even while a trainer replaces it.

        Args:
            location: Its folder or URL.
            model_files: If false, the model's files are neither read nor checked.
        """
        return _read_consistently(Location.of(location), partial(_read_run, model_files=model_files))


def read_record(location: str | os.PathLike[str] | Location) -> dict[str, Any]:
    """A finished run's `run.json`.

    Args:
        location: The run's folder or URL.
    """
    return _read_consistently(Location.of(location), _read_record)


def encode_run(preprocessor: Preprocessor, files: Mapping[str, bytes], record: Mapping[str, Any]) -> dict[str, bytes]:
    """A run's files by name. The record is last: without it the folder is no run."""
    contents = {**files, PREPROCESSOR: preprocessor.to_bytes()}
    checksums = {checked_name(name): checksum(data) for name, data in contents.items()}
    model = checksums.get(WEIGHTS) or checksum("".join(checksums.values()).encode())
    head = {"feedline": __version__, "checksum": model, "files": checksums}
    return contents | {RECORD: FORMAT.encode(head | dict(record), indent=1)}


def checksums_in(record: Mapping[str, Any]) -> dict[str, str]:
    """Of the run's files by name. Release 0.1.0 kept only that of the weights."""
    return dict(record["files"]) if "files" in record else {WEIGHTS: record["checksum"]}


def _read_consistently(folder: Location, read: Callable[[Location, Mapping[str, Location]], T]) -> T:
    """A trainer may replace the run between one file and the next, so a fault counts only if it stays."""
    for _ in range(2):
        try:
            return read(folder, committed_files(folder) or {})
        except (CacheError, ConfigError, SourceNotFoundError):
            continue
    return read(folder, committed_files(folder) or {})


def _read_record(folder: Location, moved: Mapping[str, Location]) -> dict[str, Any]:
    try:
        record = FORMAT.read(moved.get(RECORD, folder / RECORD))
    except FileNotFoundError:
        if CheckpointStore(folder / CHECKPOINTS).numbers():
            raise ConfigError(f"The run {folder} has not finished. Train with resume=True (or --resume).") from None
        raise SourceNotFoundError(f"There is no run at {folder}: it has no {RECORD}.") from None
    with translate_damage(folder / RECORD):
        if "files" in record:
            list(map(checked_name, record["files"]))
        else:
            _ = [record[key] for key in _FIRST_KEYS], record["settings"]["seed"], record["rows"]["train"]
    return record


def _read_run(folder: Location, moved: Mapping[str, Location], *, model_files: bool) -> StoredRun:
    record = _read_record(folder, moved)
    checksums = checksums_in(record)

    def read(name: str) -> bytes:
        try:
            data = moved.get(name, folder / name).read_bytes()
        except FileNotFoundError:
            raise CacheError(f"The run {folder} is incomplete: it has no {name}.") from None
        if name in checksums and checksum(data) != checksums[name]:
            raise CacheError(f"{folder / name} is damaged, or is from another run: its checksum does not match.")
        return data

    preprocessor = Preprocessor.from_bytes(read(PREPROCESSOR), folder / PREPROCESSOR)
    if "exported" in record:
        preprocessor = preprocessor.with_portable_files(folder)
    files = {name: read(name) for name in checksums if model_files and name != PREPROCESSOR}
    return StoredRun(folder, record, preprocessor, files)
