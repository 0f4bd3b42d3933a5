"""The torch model of a finished run."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import xxhash

from feedline import models
from feedline._storage import Location
from feedline._support.extras import require
from feedline._support.messages import listed
from feedline.errors import CacheError, ConfigError, FeedlineWarning
from feedline.models import translate_load_errors
from feedline.preprocessing import Preprocessor
from feedline.runs import PREPROCESSOR, WEIGHTS, decode_state, read_record
from feedline.train._recipe import Recipe


@dataclass(frozen=True)
class Run:
    model: Any
    preprocessor: Preprocessor
    record: dict[str, Any]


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
    from feedline._support.randomness import seeded

    # With training's seed, so that whatever the model draws and does not save comes out the same.
    with seeded(seed):
        model = recipe.make_model(preprocessor, config)
    state = decode_state(weights, origin)
    with translate_load_errors(origin):
        model.load_state_dict(state)
    return model.cpu().eval()
