"""Chooses a type for each column that the config does not describe."""

from feedline.preprocessing._inference._resolving import resolve as resolve, resolve_and_stage as resolve_and_stage
from feedline.preprocessing._inference._rules import (
    FIRST_INFERENCE_VERSION as FIRST_INFERENCE_VERSION,
    INFERENCE_VERSION as INFERENCE_VERSION,
)
