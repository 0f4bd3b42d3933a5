"""What a run may store of the creators' config."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline._storage import without_secrets


def storable_config(config: Mapping[Any, Any]) -> dict[str, Any]:
    """The part of the creators' config that is plain data, less its secrets."""
    return without_secrets(_plain_part(config))


def left_out_of(config: Mapping[Any, Any]) -> list[str]:
    """The paths of the keys that `storable_config` drops, or from whose values it takes a secret."""
    stored, paths = storable_config(config), []
    for key, value in config.items():
        if key in stored and isinstance(value, Mapping):
            paths += [f"{key}.{each}" for each in left_out_of(value)]
        elif key not in stored or json.dumps(stored[key]) != json.dumps(_as_json(value)):  # as text, for NaN's sake
            paths.append(without_secrets(str(key)))
    return paths


def _plain_part(config: Mapping[Any, Any]) -> dict[str, Any]:
    plain = {}
    for key, value in config.items():
        if isinstance(key, str):
            with contextlib.suppress(TypeError, ValueError):
                plain[key] = _plain_part(value) if isinstance(value, Mapping) else _as_json(value)
    return plain


def _as_json(value: Any) -> Any:
    def number(scalar: Any) -> Any:
        if not isinstance(scalar, np.number | np.bool_):
            raise TypeError
        return scalar.item()

    return json.loads(json.dumps(value, default=number))
