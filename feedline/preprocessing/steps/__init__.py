"""Join, derive and filter. Each looks at one row at a time, so it gives the same on any engine and for one record."""

from feedline.preprocessing.steps._config import JoinConfig, StepConfig
from feedline.preprocessing.steps._settling import check_steps, settle_steps
from feedline.preprocessing.steps._source import PASSES, SteppedSource, with_steps, without_steps
from feedline.preprocessing.steps._steps import Steps

__all__ = [
    "PASSES",
    "JoinConfig",
    "StepConfig",
    "SteppedSource",
    "Steps",
    "check_steps",
    "settle_steps",
    "with_steps",
    "without_steps",
]
