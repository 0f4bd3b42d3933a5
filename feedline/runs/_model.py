"""The model of a finished run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from feedline._storage import translate_damage
from feedline._support.messages import listed, warn
from feedline.errors import ConfigError
from feedline.models import (
    DEFAULT_TYPE,
    USER_TYPE,
    Model,
    UserModel,
    create_model,
    import_creator,
    translate_load_errors,
)
from feedline.runs._folder import RECORD, WEIGHTS, StoredRun
from feedline.runs._state import decode_state


def open_model(
    run: StoredRun, model_creator: Callable[..., Any] | str | None = None, config: Mapping[Any, Any] | None = None
) -> Model:
    """A user's own network needs its creator, which gets the plain values of its `config` and those given here."""
    with translate_damage(run.folder / RECORD):
        entry = model_entry(run.record)
        name, section = entry["type"], {"type": entry["type"], **entry["options"]}
    if model_creator is None or model_creator == name:
        if name == USER_TYPE:
            raise ConfigError(
                f"The run {run.folder} trained your own network, and a run stores no code. "
                "Load it with feedline.load(run, model_creator=...), or give --model package.module:create."
            )
        model = create_model(section, run.preprocessor, entry["version"])
    elif name in (USER_TYPE, DEFAULT_TYPE):
        creator = import_creator(model_creator) if isinstance(model_creator, str) else model_creator
        model = UserModel.of(partial(creator, _creator_config(run, config)), run.preprocessor)
    else:
        raise ConfigError(f"The run {run.folder} has a model of the type {name!r}, which takes no creator.")
    return restore(model, entry["metadata"], run.files[WEIGHTS], run.folder / WEIGHTS)


def _creator_config(run: StoredRun, given: Mapping[Any, Any] | None) -> dict[Any, Any]:
    if given is None and (left_out := run.record["config_left_out"]):
        warn(
            f"The run {run.folder} does not store {listed(left_out)} of the config that it was trained with. "
            "If model_creator needs that, pass it to feedline.load as config=."
        )
    return {**run.record["config"], **(given or {})}


def restore(model: Model, metadata: Mapping[str, Any], weights: bytes, origin: object) -> Model:
    """Make an unfitted `model` the one that left this `metadata` and these encoded `weights`."""
    model.metadata = dict(metadata)
    state = decode_state(weights, origin)
    with translate_load_errors(origin):
        model.load(state)
    return model


def model_entry(record: Mapping[str, Any]) -> dict[str, Any]:
    """The `type`, `version`, `options` and `metadata` of a run's model, also from a record that has no `model`."""
    return record.get("model") or {
        "type": USER_TYPE if record["network"] is None else DEFAULT_TYPE,
        "version": record["network"] or 1,
        "options": {},
        "metadata": {"seed": record["settings"]["seed"], "probabilities": record["probabilities"]},
    }


def model_keys(model: Model, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """What a record says of its model. Feedline 0.1.0 reads `network` and `probabilities` instead of `model`."""
    return {
        "model": model.describe() | {"metadata": metadata},
        "network": model.version if model.type == DEFAULT_TYPE else None,
        "probabilities": metadata.get("probabilities", []),
    }
