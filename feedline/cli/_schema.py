"""The command `schema`. The schema is made from the classes that check a config, so it cannot fall behind them."""

import json
from collections.abc import Iterable
from typing import Any

from feedline.cli._flags import Json

Schema = dict[str, Any]

_IGNORED = {"description": "Ludwig's. It is accepted and ignored."}


def schema(_as_json: Json = False) -> None:
    """Print the config's JSON Schema, with the options of every installed feature type, splitter and model."""
    print(json.dumps(config_schema(), indent=2))


def config_schema() -> Schema:
    from pydantic.json_schema import models_json_schema

    from feedline.backends import BACKENDS
    from feedline.models import MODELS, ONNX_TYPE, USER_TYPE, TrainerSettings
    from feedline.preprocessing import (
        FEATURES,
        IGNORED_FEATURE_KEYS,
        IGNORED_FEATURE_PREPROCESSING_KEYS,
        IGNORED_PREPROCESSING_KEYS,
        IGNORED_TOP_KEYS,
        IGNORED_TRAINER_KEYS,
        RENAMED_TRAINER_KEYS,
        ColumnsConfig,
        Config,
        FeatureConfig,
        JoinConfig,
        PreprocessingConfig,
        StepConfig,
        TypeDefaults,
    )
    from feedline.sources import SourceOptions
    from feedline.split import SPLITTERS

    features = {name: FEATURES[name].Options for name in FEATURES.names()}
    splitters = {name: SPLITTERS[name] for name in SPLITTERS.names()}
    sections = [
        Config,
        ColumnsConfig,
        StepConfig,
        JoinConfig,
        FeatureConfig,
        PreprocessingConfig,
        TypeDefaults,
        SourceOptions,
        TrainerSettings,
    ]
    model_types = {name: MODELS[name].Options for name in MODELS.names() if name not in (USER_TYPE, ONNX_TYPE)}
    models: dict[Any, None] = dict.fromkeys(
        [*sections, *features.values(), *model_types.values(), *(each.Options for each in splitters.values())]
    )
    keyed, document = models_json_schema([(model, "validation") for model in models])
    reference = {model: keyed[model, "validation"] for model in models}
    own = {model: document["$defs"][reference[model]["$ref"].rpartition("/")[2]] for model in models}
    keys = {model: own[model]["properties"] for model in models}
    for model in models:
        if model.model_config.get("coerce_numbers_to_str"):
            _take_numbers_for_text(keys[model])

    for options in features.values():
        _accept(keys[options], IGNORED_FEATURE_PREPROCESSING_KEYS)
    by_type = {name: {"properties": {"preprocessing": reference[options]}} for name, options in features.items()}
    keys[FeatureConfig]["type"] = {"description": keys[FeatureConfig]["type"]["description"], "enum": [*features, None]}
    own[FeatureConfig]["allOf"] = [_for_type(name, rule) for name, rule in by_type.items()]
    defaults = {name: reference[TypeDefaults] | rule for name, rule in by_type.items()}
    keys[Config]["defaults"] |= {"properties": defaults, "additionalProperties": False}

    keys[ColumnsConfig]["types"]["additionalProperties"] = {"enum": list(features)}

    for splitter in splitters.values():
        keys[splitter.Options]["type"] = {}
    # A splitter with an `__init__` of its own may take keys that its `Options` does not list.
    plain = {name: each for name, each in splitters.items() if each.__init__ is splitters["random"].__init__}
    keys[PreprocessingConfig]["split"] |= {
        "properties": {"type": {"enum": [*splitters, None]}},
        "allOf": [_for_type(name, reference[each.Options], default=name == "random") for name, each in plain.items()],
    }

    for options in model_types.values():
        keys[options]["type"] = {}
    by_model = [_for_type(name, reference[options]) for name, options in model_types.items()]
    named = {"enum": list(model_types)}
    keys[Config]["model"]["anyOf"] = [named, {"type": "object", "properties": {"type": named}, "allOf": by_model}]

    trainer = keys[TrainerSettings]
    for name in ("batch_size", "learning_rate"):
        trainer[name]["anyOf"].append({"const": "auto"})
    for theirs, ours in RENAMED_TRAINER_KEYS.items():
        trainer[theirs] = {"description": f"Ludwig's name for `{ours}`.", "type": ["integer", "null"], "minimum": 0}
    keys[Config]["trainer"] = {"description": keys[Config]["trainer"]["description"], **reference[TrainerSettings]}
    backend = {"enum": BACKENDS.names()}
    keys[Config]["backend"]["anyOf"] = [backend, {"type": "object", "properties": {"type": backend}}]

    # YAML gives null for a heading with nothing under it.
    for name, section in keys[Config].items():
        notes = {key: section.pop(key) for key in ("title", "description", "default") if key in section}
        keys[Config][name] = notes | {"if": {"type": "null"}, "else": section}
    _accept(keys[Config], IGNORED_TOP_KEYS)
    _accept(keys[FeatureConfig], IGNORED_FEATURE_KEYS)
    _accept(keys[TypeDefaults], IGNORED_FEATURE_KEYS)
    _accept(keys[PreprocessingConfig], IGNORED_PREPROCESSING_KEYS)
    _accept(trainer, IGNORED_TRAINER_KEYS)

    root = document["$defs"].pop(reference[Config]["$ref"].rpartition("/")[2])
    heading = {
        "title": "Feedline config",
        "description": "Which columns become which features, and how to train on them.",
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, **heading, **document}


def _for_type(name: str, rule: Schema, *, default: bool = False) -> Schema:
    return {"if": {"properties": {"type": {"const": name}}, "required": [] if default else ["type"]}, "then": rule}


def _accept(keys: Schema, ignored: Iterable[str]) -> None:
    for name in sorted(ignored):
        keys.setdefault(name, _IGNORED)


def _take_numbers_for_text(part: Any) -> None:
    if isinstance(part, dict):
        if part.get("type") == "string" and "enum" not in part:
            part["type"] = ["string", "number"]
        part = list(part.values())
    for each in part if isinstance(part, list) else ():
        _take_numbers_for_text(each)
