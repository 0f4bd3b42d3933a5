"""An average of the weights over steps, which is less noisy than those of any one step."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from feedline._support.torch import nn, torch

_RECENCY = 8
"""A step counts in proportion to its number to this power, so the last tenth or so of any run counts the most."""
_MOST_STEPS_BETWEEN = 32


class WeightAverage:
    def __init__(self, module: nn.Module) -> None:
        self._weights = list(module.parameters())
        self._means = [weight.detach().clone() for weight in self._weights]
        self._step = 0

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Later in a run it leaves steps out, since neighbours are much alike and a large model is slow to add."""
        if step - self._step > min(step // 64, _MOST_STEPS_BETWEEN):
            share = 1 - (self._step / step) ** (_RECENCY + 1)
            for mean, weight in zip(self._means, self._weights, strict=True):
                mean.lerp_(weight, share)
            self._step = step

    def swap(self) -> None:
        """Exchange the module's weights and the average."""
        for at, weight in enumerate(self._weights):
            weight.data, self._means[at] = self._means[at], weight.data

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._step, "means": self._means}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._step = state["step"]
        for mean, saved in zip(self._means, state["means"], strict=True):
            mean.copy_(saved)
