"""The OpenAPI schemas of a run's records and predictions."""

from collections.abc import Mapping
from typing import Any

from feedline.preprocessing import FEATURES, Feature, Preprocessor
from feedline.serve._records import reads_files

Schema = dict[str, Any]

_MOST_EXAMPLES = 20
_WORDS = {"type": ["string", "array", "null"], "items": {"type": ["string", "number"]}}
_NUMBERS = {"type": ["array", "string", "null"], "items": {"type": ["number", "null"]}}
_BY_FEATURE: dict[str, Schema] = {
    # A type stands before the one that it extends.
    "number": {"type": ["number", "string", "null"]},
    "binary": {"type": ["boolean", "string", "number", "null"]},
    "category": {"type": ["string", "number", "boolean", "null"]},
    "text": {"type": ["string", "null"]},
    "date": {"type": ["string", "number", "null"]},
    "h3": {"type": ["string", "integer", "null"]},
    "sequence": _WORDS,
    "bag": _WORDS,
    "vector": _NUMBERS,
    "timeseries": _NUMBERS,
}
_BY_STEP_INPUT: dict[str, Schema] = {
    "number": _BY_FEATURE["number"],
    "code": {"type": ["string", "number", "null"]},
    "text": _BY_FEATURE["text"],
    "time": _BY_FEATURE["date"],
    "truth": _BY_FEATURE["binary"],
}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}


def record_schema(preprocessor: Preprocessor) -> Schema:
    """What a record holds: the inputs' columns, and those that the steps read."""
    steps = preprocessor.steps
    columns = {
        name: _BY_STEP_INPUT.get(meaning.kind, {}) | {"description": "Read by the run's steps."}
        for name, meaning in steps.inputs.items()
    }
    columns |= {each.column: _feature_schema(each) for each in preprocessor.inputs if not steps.made_as(each.column)}
    schema: Schema = {"type": "object", "properties": {}, "required": []}
    for name in preprocessor.input_columns:
        schema["properties"][name] = columns[name]
        if "." not in name.strip("."):
            schema["required"].append(name)
    for name in [name for name in preprocessor.input_columns if name not in schema["required"]]:
        _offer_nested(schema, name, columns[name])
    return schema


def _offer_nested(record: Schema, name: str, field: Schema) -> None:
    """A run does not know whether `user.plan` was a field or a column of that name. A record may give either."""
    *parents, last = name.split(".")
    inner = record
    for parent in parents:
        inner = inner["properties"].setdefault(parent, {"type": ["object", "null"], "properties": {}})
        if "properties" not in inner:  # The object is an input as a whole, too.
            break
    else:
        inner["properties"].setdefault(last, field)
    record.setdefault("allOf", []).append({"anyOf": [{"required": [name]}, {"required": parents[:1]}]})


def _feature_schema(feature: Feature) -> Schema:
    if reads_files(feature):
        described = f"The content of the {feature.type} file, in base64."
        return {"type": ["string", "null"], "contentEncoding": "base64", "description": described}
    registered = FEATURES[feature.type]
    schema = next((each for name, each in _BY_FEATURE.items() if issubclass(registered, FEATURES[name])), {})
    schema = schema | {"description": f"Read as the type {feature.type}."}
    if isinstance(feature, FEATURES["category"]) and (labels := feature.metadata.get("idx2str", [])[1:]):
        return schema | {"examples": labels[:_MOST_EXAMPLES]}
    return schema


def prediction_schema(example: Mapping[str, Any]) -> Schema:
    """The keys that every prediction has, as `example` does. Query parameters add others."""
    properties = {
        name: {"type": [_JSON_TYPES[type(value)], "null"]} if type(value) in _JSON_TYPES else {}
        for name, value in example.items()
    }
    return {"type": "object", "properties": properties, "required": list(properties)}


ERROR_SCHEMA: Schema = {
    "type": "object",
    "properties": {
        "detail": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {
                    "loc": {"type": "array", "items": {"type": ["string", "integer"]}},
                    "msg": {"type": "string"},
                },
            },
        }
    },
}
