"""A run's folder: the record, the preprocessor, the weights and the checkpoints. It holds no code."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

import xxhash

from feedline._storage import Location, StoredFormat
from feedline._version import __version__
from feedline.errors import ConfigError, SourceNotFoundError, StorageError
from feedline.preprocessing import Preprocessor
from feedline.runs._checkpoints import Checkpoint, CheckpointStore

_FORMAT = StoredFormat("feedline-run", 1)

RECORD = "run.json"
PREPROCESSOR = "preprocessor.json"
WEIGHTS = "model.safetensors"
REPORT = "report.html"
CHECKPOINTS = "checkpoints"


def read_record(location: str | os.PathLike[str] | Location) -> dict[str, Any]:
    """A finished run's `run.json`. Needs no torch."""
    folder = Location.of(location)
    try:
        return _FORMAT.read(folder / RECORD)
    except FileNotFoundError:
        if CheckpointStore(folder / CHECKPOINTS).numbers():
            raise ConfigError(f"The run {folder} has not finished. Train with resume=True (or --resume).") from None
        raise SourceNotFoundError(f"There is no run at {folder}: it has no {RECORD}.") from None


class RunWriter:
    """Leaves whatever an earlier run put in the folder until this one has something to replace it with."""

    def __init__(self, folder: Location, *, keep_checkpoints: int, resuming: bool) -> None:
        self.folder = folder
        self.checkpoints = CheckpointStore(folder / CHECKPOINTS)
        self._keep = keep_checkpoints
        self._replacing = not resuming

    def refuse_strangers_files(self) -> None:
        """Other tools use the same names for what a run would replace."""
        present = [name for name in (RECORD, WEIGHTS, REPORT) if name in self.folder.listing()]
        theirs = self.checkpoints.strangers_files()
        if present and not (self.checkpoints.numbers() or self._has_record()):
            theirs.append(self.folder / present[0])
        if theirs:
            raise StorageError(f"{theirs[0]} is not from Feedline, and a run would replace it. Choose another folder.")

    def _has_record(self) -> bool:
        try:
            return _FORMAT.name.encode() in (self.folder / RECORD).read_bytes()
        except FileNotFoundError:
            return False

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._replacing:
            self.checkpoints.keep_only([])
            self._replacing = False
        step = checkpoint.info["step"]
        self.checkpoints.save(step, checkpoint)
        self.checkpoints.keep_only([number for number in self.checkpoints.numbers() if number <= step][-self._keep :])

    def finish(self, preprocessor: Preprocessor, weights: bytes, record: Mapping[str, Any]) -> None:
        """The record goes last: without it the folder is no run."""
        for outdated in (RECORD, REPORT):
            (self.folder / outdated).remove()
        preprocessor.save(self.folder / PREPROCESSOR)
        (self.folder / WEIGHTS).write_bytes(weights)
        stamp = _FORMAT.stamp({"feedline": __version__, "checksum": xxhash.xxh3_128_hexdigest(weights)})
        (self.folder / RECORD).write_bytes(json.dumps(stamp | dict(record), indent=1).encode())
