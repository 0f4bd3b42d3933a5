"""The trainer's plain arguments, and the defaults that depend on the data."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field, PositiveFloat, PositiveInt

from feedline._storage import without_secrets
from feedline._support.options import Options

_EPOCHS_WITHOUT_VALIDATION = 10
_MOST_EPOCHS = 100
_PATIENCE = 4
_STEPS_PER_EPOCH = 128
_BATCH_SIZES = (32, 1024)


class TrainerSettings(Options):
    epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    """Training ends at `epochs` or `max_steps`, whichever comes first."""
    batch_size: PositiveInt | None = None
    """Rows in a step, over all workers."""
    learning_rate: PositiveFloat | None = Field(None, allow_inf_nan=False)
    early_stop: int | None = Field(None, ge=-1)
    """Epochs without a better validation loss before stopping; 0 and -1 never stop."""
    seed: int = Field(0, ge=0, lt=2**63)
    checkpoint_every: PositiveInt | None = None
    """Steps between checkpoints. By default there is one after each epoch."""
    keep_checkpoints: PositiveInt = 3
    max_retries: int = Field(3, ge=-1)
    """Restarts after losing workers; -1 never gives up."""
    scheduler_step_freq: Literal["epoch", "batch"] = "epoch"
    use_mixed_precision: bool = False
    config: dict[Any, Any] = Field(default_factory=dict)
    """Handed to each creator."""
    metrics: Any = None

    @pydantic.field_validator("batch_size", "learning_rate", mode="before")
    @classmethod
    def _auto_is_the_default(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value == "auto" else value

    def settled(self, *, rows: int, validated: bool) -> Self:
        """With the open choices made. None depends on the workers, so that any number of them train alike."""
        open_ended = self.epochs is None and self.max_steps is None
        smallest, largest = _BATCH_SIZES
        choices = {
            "batch_size": min(max(1 << (rows // _STEPS_PER_EPOCH).bit_length() >> 1, smallest), largest),
            "epochs": self.max_steps or (_MOST_EPOCHS if validated else _EPOCHS_WITHOUT_VALIDATION),
            "early_stop": _PATIENCE if open_ended else -1,
        }
        return self.model_copy(update={key: value for key, value in choices.items() if getattr(self, key) is None})

    def recorded(self) -> dict[str, Any]:
        """What a run stores: `config` and `metrics` may hold code or secrets."""
        return self.model_dump(exclude={"config", "metrics"})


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
