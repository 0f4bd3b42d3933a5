"""Numbers by their rank among the training rows, which no outlier, tail or unit can upset."""

import math

import numpy as np

from feedline._support.torch import Tensor, nn, torch

_KNOTS = 128
_WAVES = 16
_WIDTH = 6
_MOST_EMBEDDED = 256
"""A wider table's numbers are not embedded: it would cost more than the rest of the network."""
_MOST_DEVIATIONS = 100.0
_LARGEST = 1e30


class NumberEncoder(nn.Module):
    """(columns, rows) to parts of (rows, `width`): each number's rank, its tamed size, and a learned curve of its rank.

    A NaN is missing, and gives zeros.
    """

    knots: Tensor
    ranks: Tensor
    slopes: Tensor
    center: Tensor
    scale: Tensor
    frequencies: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        for name, size in {"knots": _KNOTS, "ranks": _KNOTS, "slopes": _KNOTS, "center": 1, "scale": 1}.items():
            self.register_buffer(name, torch.zeros(columns, size))
        self.register_buffer("frequencies", torch.arange(1.0, _WAVES + 1), persistent=False)
        embedded = _WIDTH if columns <= _MOST_EMBEDDED else 0
        self.curves = nn.Parameter(torch.randn(columns, _WAVES, embedded) * 0.1) if embedded else None
        self.width = columns * (2 + embedded)

    def fit(self, sample: Tensor) -> None:
        fitted = zip(*map(_describe, sample.double().numpy(force=True)), strict=True)
        for buffer, values in zip((self.knots, self.ranks, self.slopes, self.center, self.scale), fitted, strict=True):
            buffer.copy_(torch.from_numpy(np.array(values).clip(-_LARGEST, _LARGEST)).view_as(buffer))

    def forward(self, values: Tensor) -> list[Tensor]:
        missing = values.isnan()
        values = torch.where(missing, self.center, values).clamp(-_LARGEST, _LARGEST)
        present = (~missing).to(values.dtype)
        at = last_not_above(self.knots, values)
        beyond = (values - self.knots.gather(1, at)).clamp(min=0)
        rank = self.ranks.gather(1, at) + beyond * self.slopes.gather(1, at)
        half = ((values - self.center) * self.scale).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS) / 2
        size = half.sign() * (half.abs() + (half * half + 1).sqrt()).log() * 2
        parts = [((rank - 0.5) * present * math.sqrt(12)).T, size.T]
        if self.curves is not None:
            waves = (rank[:, :, None] * (self.frequencies * math.pi)).cos()
            curves = waves @ (self.curves / self.frequencies[:, None])
            parts.append((curves * present[:, :, None]).transpose(0, 1).flatten(1))
        return parts


def last_not_above(ascending: Tensor, values: Tensor) -> Tensor:
    """For each row of `values`, places in that row of `ascending`; 0 where all are above."""
    if not torch.compiler.is_exporting():
        return (torch.searchsorted(ascending, values.contiguous(), right=True) - 1).clamp(min=0)
    at, last = torch.zeros_like(values, dtype=torch.int64), ascending.shape[1] - 1  # ONNX has no such search.
    for bit in reversed(range(last.bit_length())):
        further = (at + (1 << bit)).clamp(max=last)
        at = torch.where(ascending.gather(1, further) <= values, further, at)
    return at


def _describe(column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, float]:
    """The knots of the line from values to ranks, with the rank and slope at each; and a robust centre and scale."""
    values = np.sort(column[~np.isnan(column)]) if not np.isnan(column).all() else np.zeros(1)
    quantiles = values[np.linspace(0, len(values) - 1, _KNOTS).round().astype(int)]
    knots = np.unique(quantiles)
    ranks = (values.searchsorted(knots) + values.searchsorted(knots, "right")) / (2 * len(values))
    slopes = np.append(np.diff(ranks) / np.diff(knots), 0)
    spread = (quantiles[-1 - _KNOTS // 16] - quantiles[_KNOTS // 16]) / 3 or (knots[-1] - knots[0]) / 3
    padded = np.arange(_KNOTS).clip(max=len(knots) - 1)
    return knots[padded], ranks[padded], slopes[padded], quantiles[_KNOTS // 2], 1 / spread if spread else 0.0
