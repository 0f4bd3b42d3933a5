"""Fitted features in words and as a table, for the reprs of whatever has a preprocessor."""

from collections.abc import Sequence
from typing import Protocol

from feedline._support.markup import Html, joined, table, tag
from feedline._support.messages import listed
from feedline.preprocessing.features import Feature

_NAMED = 5
_ROWS_SHOWN = 60


class _Features(Protocol):
    @property
    def inputs(self) -> Sequence[Feature]: ...
    @property
    def outputs(self) -> Sequence[Feature]: ...
    @property
    def weights(self) -> Sequence[Feature]: ...


def features_in_words(preprocessor: _Features) -> str:
    roles = {"inputs": preprocessor.inputs, "outputs": preprocessor.outputs}
    return "; ".join(f"{role} {listed((each.name for each in own), _NAMED)}" for role, own in roles.items() if own)


def features_table(preprocessor: _Features) -> Html:
    roles = {"output": preprocessor.outputs, "weight": preprocessor.weights, "input": preprocessor.inputs}
    rows = [
        (each.name, role, each.type, f"{each.spec.dtype} [{', '.join(map(str, ('rows', *each.spec.shape)))}]")
        for role, own in roles.items()
        for each in own
    ]
    rest = tag("p", f"And {len(rows) - _ROWS_SHOWN:,} more.") if len(rows) > _ROWS_SHOWN else None
    return joined([table(("feature", "role", "type", "tensor"), rows[:_ROWS_SHOWN]), rest])
