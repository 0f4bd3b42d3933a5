"""A run's folder: the record, the preprocessor, the weights and the checkpoints. It holds no code."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import xxhash

from feedline import models
from feedline._formats import StoredFormat
from feedline._storage import Location
from feedline._version import __version__
from feedline.errors import CacheError, ConfigError, SourceNotFoundError
from feedline.preprocessing import Preprocessor
from feedline.train._checkpoints import Checkpoint, CheckpointStore
from feedline.train._recipe import Recipe, fitting
from feedline.train._state import decode_state

_FORMAT = StoredFormat("feedline-run", 1)

RECORD = "run.json"
PREPROCESSOR = "preprocessor.json"
WEIGHTS = "model.safetensors"
REPORT = "report.html"
CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class Run:
    model: Any
    preprocessor: Preprocessor
    record: dict[str, Any]


def read_record(location: str | os.PathLike[str] | Location) -> dict[str, Any]:
    """A finished run's `run.json`. Needs no torch."""
    folder = Location.of(location)
    try:
        return _FORMAT.read(folder / RECORD)
    except FileNotFoundError:
        if CheckpointStore(folder / CHECKPOINTS).numbers():
            raise ConfigError(f"The run {folder} has not finished. Train with resume=True (or --resume).") from None
        raise SourceNotFoundError(f"There is no run at {folder}: it has no {RECORD}.") from None


def read_run(location: str | os.PathLike[str] | Location, model_creator: Callable[..., Any] | None = None) -> Run:
    """Load a finished run. A user's own network needs its creator, which gets the plain values of its `config`."""
    folder = Location.of(location)
    record = read_record(folder)
    if model_creator is None:
        if record["network"] is None:
            raise ConfigError(
                f"The run {folder} trained your own network, and a run stores no code. "
                "Load it with feedline.load(run, model_creator=...)."
            )
        if record["network"] != models.DefaultNetwork.version:
            raise ConfigError(f"The run {folder} needs the network of Feedline {record['feedline']}. Train it again.")
    try:
        preprocessor = Preprocessor.load(folder / PREPROCESSOR)
        weights = (folder / WEIGHTS).read_bytes()
    except FileNotFoundError as error:
        raise CacheError(f"The run {folder} is incomplete: {error}") from error
    if xxhash.xxh3_128_hexdigest(weights) != record["checksum"]:
        raise CacheError(f"{folder / WEIGHTS} is damaged: its checksum does not match.")
    recipe = Recipe(model_creator=model_creator)
    model = rebuild_model(recipe, preprocessor, record["config"], record["settings"]["seed"], weights, folder / WEIGHTS)
    return Run(model, preprocessor, record)


def rebuild_model(
    recipe: Recipe, preprocessor: Preprocessor, config: Mapping[Any, Any], seed: int, weights: bytes, origin: object
) -> Any:
    from feedline.train._randomness import seeded

    # With training's seed, so that whatever the model draws and does not save comes out the same.
    with seeded(seed):
        model = recipe.make_model(preprocessor, config)
    state = decode_state(weights, origin)
    with fitting(origin):
        model.load_state_dict(state)
    return model.cpu().eval()


class RunWriter:
    """Leaves whatever an earlier run put in the folder until this one has something to replace it with."""

    def __init__(self, folder: Location, *, keep_checkpoints: int, resuming: bool) -> None:
        self.folder = folder
        self.checkpoints = CheckpointStore(folder / CHECKPOINTS)
        self._keep = keep_checkpoints
        self._replacing = not resuming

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
