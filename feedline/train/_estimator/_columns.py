"""Which of a table's columns the model takes, and which it predicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from feedline.loader import Dataset


@dataclass(frozen=True)
class Columns:
    features: Sequence[str] | None = None
    labels: Sequence[str] | None = None
    are_arguments: bool = False
    """Whether the features are the user's own arrays, each an argument as it stands."""
    keys: Sequence[str] | None = None
    """The arguments' names, where they came as a dict."""

    @classmethod
    def of(cls, feature_cols: Any, label_cols: Any) -> Columns:
        return cls(_names(feature_cols), _names(label_cols))

    def or_those_of(self, data: Any) -> Columns:
        """Prepared data knows its inputs and outputs."""
        if not isinstance(data, Dataset):
            return self
        inputs, outputs = (
            [each.name for each in part] for part in (data.preprocessor.inputs, data.preprocessor.outputs)
        )
        return Columns(self.features or inputs, self.labels or outputs)


def _names(columns: Any) -> list[str] | None:
    if columns is None:
        return None
    return [str(name) for name in ([columns] if isinstance(columns, str | int) else columns)]
