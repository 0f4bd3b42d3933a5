"""The trainer's plain arguments, and the defaults that depend on the data."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import pydantic
from pydantic import Field, PositiveFloat, PositiveInt

from feedline._support.options import Options

_EPOCHS_WITHOUT_VALIDATION = 10
_MOST_EPOCHS = 100
_PATIENCE = 4
_STEPS_PER_EPOCH = 128
_BATCH_SIZES = (32, 1024)


def batch_size_for(rows: int, steps: int) -> int:
    """The largest power of two, within bounds, that gives an epoch at least `steps` steps."""
    smallest, largest = _BATCH_SIZES
    return min(max(1 << (rows // steps).bit_length() >> 1, smallest), largest)


class TrainerSettings(Options):
    """What `create_trainer` and a config's `trainer` section set. `help(Backend.create_trainer)` explains each."""

    model: Any = None
    """A model type's name, or a dict with its `type` and options."""
    epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    """Training ends at `epochs` or `max_steps`, whichever comes first."""
    batch_size: PositiveInt | None = None
    """Rows in a step, over all workers."""
    learning_rate: PositiveFloat | None = Field(None, allow_inf_nan=False)
    early_stop: int | None = Field(None, ge=-1)
    """Epochs without a better validation score before stopping; 0 and -1 never stop."""
    validation_metric: str | None = None
    """What early stopping watches, such as `roc_auc`. By default, the loss."""
    time_limit: PositiveFloat | None = None
    """Seconds after which training ends, with the best model so far."""
    device: Literal["auto", "cpu"] = "auto"
    """By default, GPUs are used where there are any."""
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

    def settled(self, *, rows: int, validated: bool, preferred: Mapping[str, int | None] | None = None) -> Self:
        """With the open choices made. None depends on the workers, so that any number of them train alike.

        `preferred` replaces the usual `batch_size`, `epochs` or `early_stop`.
        """
        choices = {
            "batch_size": batch_size_for(rows, _STEPS_PER_EPOCH),
            "epochs": _MOST_EPOCHS if validated else _EPOCHS_WITHOUT_VALIDATION,
            "early_stop": _PATIENCE,
            **(preferred or {}),
        }
        if self.epochs or self.max_steps:
            choices |= {"epochs": self.max_steps or 0, "early_stop": -1}
        return self.model_copy(update={key: value for key, value in choices.items() if getattr(self, key) is None})

    def recorded(self) -> dict[str, Any]:
        """What a run stores as they are. The rest may hold code or secrets."""
        later = {"validation_metric", "time_limit", "device"} - self.model_fields_set  # Keys only for those who ask.
        return self.model_dump(exclude={"model", "config", "metrics", *later})
