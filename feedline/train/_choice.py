"""Which model a trainer trains: from its arguments, the config, the run that it starts from and its checkpoint."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from feedline import models
from feedline.errors import ConfigError
from feedline.models import DEFAULT_TYPE, USER_TYPE, Model, TrainerSettings
from feedline.preprocessing import Preprocessor
from feedline.runs import Checkpoint, StoredRun, model_entry


@dataclass(frozen=True)
class ModelChoice:
    """What the arguments `model` and `model_creator` say."""

    section: dict[str, Any]
    creator: Callable[[Any], Any] | None = None

    @classmethod
    def of(cls, model: Any, model_creator: Any) -> Self:
        if model is not None and model_creator is not None:
            raise ConfigError("Give either model or model_creator, not both.")
        if models.is_module(model_creator):
            raise ConfigError("model_creator must be a function of the config. Pass an instance as model instead.")
        if models.is_module(model):
            model_creator = partial(_copy_of, model)
        elif isinstance(model, str) and ":" in model:
            model_creator = models.import_creator(model)
        if model_creator is None:
            section = models.as_section(model)
        elif callable(model_creator):
            section = {"type": USER_TYPE}
        else:
            raise ConfigError(f"model_creator must be a function, not a {type(model_creator).__name__}.")
        if "type" in section:  # Before any data is prepared.
            models.check_installed(models.parse_section(section)[1])
        return cls(section, model_creator)

    def create(
        self,
        settings: TrainerSettings,
        preprocessor: Preprocessor,
        start_from: StoredRun | None,
        checkpoint: Checkpoint | None,
    ) -> Model:
        """The unfitted model. It is of its type's latest version, unless it goes on from an earlier one."""
        section, version = _overlay(models.as_section(settings.model), self.section), None
        if start_from:
            earlier = model_entry(start_from.record)
            section, version = _continuing(section, earlier, start_from, preprocessor), earlier["version"]
        name = section.get("type", DEFAULT_TYPE)
        # A checkpoint that names no model is of version 1 of one of the two types that there were.
        first: dict[str, Any] = {"type": name if name == USER_TYPE else DEFAULT_TYPE, "version": 1, "options": {}}
        saved = checkpoint.info.get("model", first) if checkpoint else None
        if saved and saved["type"] == name:
            version = saved["version"]
        model = models.create_model(section, preprocessor, version)
        models.check_installed(type(model))
        if checkpoint and saved:
            with models.translate_load_errors(checkpoint.origin):
                _assert_same_model(saved, model)
        if start_from and not model.supports_start_from:
            raise ConfigError(f"The model type {name!r} cannot go on from an earlier run. Leave start_from out.")
        if isinstance(model, models.UserModel):
            if self.creator is None:
                raise ConfigError(
                    "A torch model of your own needs its code: give model_creator, or --model package.module:create."
                )
            model.creator = partial(self.creator, settings.config)
        return model


def _copy_of(module: Any, _config: Any) -> Any:
    return copy.deepcopy(module)


def _overlay(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """One type's options are not carried over to another."""
    same_type = "type" not in above or above["type"] == below.get("type", above["type"])
    return {**below, **above} if same_type else dict(above)


def _continuing(
    section: Mapping[str, Any], earlier: Mapping[str, Any], run: StoredRun, preprocessor: Preprocessor
) -> dict[str, Any]:
    if run.preprocessor.digest != preprocessor.digest:
        raise ConfigError(
            f"Cannot start from {run.folder}: its model was trained with another preprocessor than this data's. "
            "Prepare the data with the run's: backend.preprocess(source, preprocessor=Preprocessor.load(run))."
        )
    if section.get("type", earlier["type"]) != earlier["type"]:
        raise ConfigError(
            f"Cannot start from {run.folder}: its model is of the type {earlier['type']!r}, not {section['type']!r}."
        )
    return {"type": earlier["type"], **earlier["options"], **section}


def _assert_same_model(saved: Mapping[str, Any], model: Model) -> None:
    if saved["type"] != model.type:
        raise ValueError(f"its model is of the type {saved['type']!r}, not {model.type!r}.")
    for name, value in model.Options.parse(saved["options"], "model"):
        if value != getattr(model.options, name):
            raise ValueError(f"its model has {name}={value!r}, not {getattr(model.options, name)!r}.")
