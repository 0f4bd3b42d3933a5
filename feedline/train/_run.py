"""A run's folder: the record, the preprocessor, the weights and the checkpoints. It holds no code."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import xxhash

from feedline import models
from feedline._extras import require
from feedline._formats import StoredFormat
from feedline._messages import listed
from feedline._storage import Location
from feedline._version import __version__
from feedline.errors import CacheError, ConfigError, FeedlineWarning, SourceNotFoundError, StorageError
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


def read_run(
    location: str | os.PathLike[str] | Location,
    model_creator: Callable[..., Any] | None = None,
    config: Mapping[Any, Any] | None = None,
) -> Run:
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
    if model_creator and config is None and (left_out := record["config_left_out"]):
        warnings.warn(
            f"The run {folder} does not store {listed(left_out)} of the config that it was trained with. "
            "If model_creator needs that, pass it to feedline.load as config=.",
            FeedlineWarning,
            stacklevel=3,
        )
    recipe, config = Recipe(model_creator=model_creator), {**record["config"], **(config or {})}
    model = rebuild_model(recipe, preprocessor, config, record["settings"]["seed"], weights, folder / WEIGHTS)
    return Run(giving_probabilities(model, record["probabilities"]), preprocessor, record)


def giving_probabilities(model: Any, outputs: list[str]) -> Any:
    """Mark the outputs that end in a sigmoid, which a predictor cannot tell without training's loss."""
    if outputs:
        model._feedline_probabilities = outputs
    return model


def implied_losses(model: Any) -> dict[str, Any]:
    marked = getattr(model, "_feedline_probabilities", ())
    return {output: require("torch", "torch").nn.BCELoss() for output in marked}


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
