"""The default network, and what turns any network's output into a loss, predictions and metrics."""

from typing import TYPE_CHECKING

from feedline._support.lazy import lazy_exports
from feedline.metrics import Scores, baseline_scores
from feedline.models._model import translate_load_errors as translate_load_errors

if TYPE_CHECKING:
    from feedline.models._losses import reader_for as reader_for, weight_of as weight_of
    from feedline.models._objective import Objective
    from feedline.models.network._network import DefaultNetwork

__all__ = ["DefaultNetwork", "Objective", "Scores", "baseline_scores"]

__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        ".network._network": ["DefaultNetwork"],
        "._objective": ["Objective"],
        "._losses": ["reader_for", "weight_of"],
    },
)
