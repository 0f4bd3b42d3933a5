"""The public surface as plain data, and what one surface has lost against an earlier one."""

import dataclasses
import importlib
import inspect
import pkgutil

import pydantic
import typer.main

import feedline
from feedline.cli._app import app
from feedline.cli._schema import config_schema

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
REQUIRED = "(required)"
SPECIAL_METHODS = ("__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__next__")


def surface():
    """Each public name, flag and config key, with its arguments if it takes any."""
    found = dict(_commands(typer.main.get_command(app), "feedline"))
    schema = config_schema()
    found |= dict.fromkeys(_keys(schema, schema["$defs"], "config:"))
    for module in public_modules(feedline):
        for name in getattr(module, "__all__", ()):
            found |= _names(getattr(module, name), f"{module.__name__}.{name}")
    return found


def breaks(earlier, later):
    """Why a program written for `earlier` might fail on `later`."""
    for name, arguments in earlier.items():
        if name not in later:
            yield f"{name} is gone"
        elif arguments is not None:
            yield from (f"{name}: {change}" for change in _changes(arguments, later[name] or {}))


def _changes(earlier, later):
    kinds = {kind for kind, _ in later.values()}
    takes_any = set(VARIADIC) <= kinds
    order = [name for name, (kind, _) in later.items() if kind in POSITIONAL]
    for position, (name, (kind, default)) in enumerate(earlier.items()):
        if kind in VARIADIC:
            continue  # What they passed on is held by the config's keys, and by the signature that received it.
        if name not in later:
            if not (takes_any or (kind == "KEYWORD_ONLY" and "VAR_KEYWORD" in kinds)):
                yield f"{name} is gone"
        elif kind in POSITIONAL and order[position : position + 1] != [name]:
            yield f"{name} has moved"
        elif default != REQUIRED and later[name][1] != default:
            yield f"{name}'s default was {default}, not {later[name][1]}"
    for name, (kind, default) in later.items():
        if name not in earlier and kind not in VARIADIC and default == REQUIRED:
            yield f"{name} is new and required"


def public_modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def _names(value, path):
    found = {path: _arguments(value)}
    if not inspect.isclass(value):
        return found
    members = [name for base in value.__mro__ if base.__module__.startswith("feedline") for name in vars(base)]
    if issubclass(value, pydantic.BaseModel):
        members = [*(name for name in members if not name.startswith("model_")), *value.model_fields]
    elif dataclasses.is_dataclass(value):
        members += [field.name for field in dataclasses.fields(value)]
    for name in members:
        if not name.startswith("_") or name in SPECIAL_METHODS:
            member = getattr(value, name, None)
            found[f"{path}.{name}"] = _arguments(member) if inspect.isroutine(member) else None
    if issubclass(value, BaseException):
        found |= {f"{path} is a {base.__name__}": None for base in value.__mro__[1:-1]}
    return found


def _arguments(function):
    if inspect.isclass(function) and inspect.isfunction(function.__init__):
        function = function.__init__
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(
        each.name.startswith("_") and each.default is each.empty and each.kind.name not in VARIADIC
        for each in parameters
    ):
        return None  # Only Feedline calls it.
    return {
        each.name: [each.kind.name, REQUIRED if each.default is each.empty else _spelled(each.default)]
        for each in parameters
        if each.name != "self" and not each.name.startswith("_")
    }


def _spelled(default):
    return repr(default) if isinstance(default, str | int | float | tuple | None) else "(an object)"


def _commands(command, path):
    arguments = {}
    for each in sorted(command.params, key=lambda each: each.param_type_name):
        default = REQUIRED if each.required else _spelled(each.default)
        if each.param_type_name == "argument":
            arguments[f"argument {len(arguments) + 1}"] = ["POSITIONAL_ONLY", default]
        else:
            arguments |= {flag: ["KEYWORD_ONLY", default] for flag in (*each.opts, *each.secondary_opts)}
    yield path, arguments
    for name, each in getattr(command, "commands", {}).items():
        yield from _commands(each, f"{path} {name}")


def _keys(schema, definitions, path):
    if "$ref" in schema:
        yield from _keys(definitions[schema["$ref"].rpartition("/")[2]], definitions, path)
    for key, inner in schema.get("properties", {}).items():
        yield f"{path} {key}"
        yield from _keys(inner, definitions, f"{path} {key}") if isinstance(inner, dict) else ()
    yield from (f"{path} = {value}" for value in schema.get("enum", ()))
    nested = [*schema.get("anyOf", ()), *schema.get("allOf", ()), *map(schema.get, ("items", "then", "else"))]
    for inner in nested:
        yield from _keys(inner, definitions, path) if isinstance(inner, dict) else ()
