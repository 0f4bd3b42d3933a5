"""Embedding tables, as every encoder makes and reads them."""

import itertools
from collections.abc import Sequence

from feedline._support.torch import Tensor, nn, torch

_FIELD_WIDTH = 8
_HALF_TRUSTED_ROWS = 20


def new_table(rows: int, width: int) -> nn.Parameter:
    """Starts near zero, so that a row which training never touches says next to nothing."""
    return nn.Parameter(torch.randn(rows, width) * 0.01)


def look_up(table: Tensor, indexes: Tensor) -> Tensor:
    """As `functional.embedding`, whose backward pass is several times as slow on a CPU."""
    return table.index_select(0, indexes.flatten()).view(*indexes.shape, table.shape[1])


class Fields(nn.Module):
    """One table for several fields of indexes: (rows, fields) to (rows, `width`).

    `counts` says, for each field, about how many training rows have each index. The fewer they are, the more slowly
    its embedding moves, so that a small table's network learns the trend before it learns the rows by heart.
    """

    offsets: Tensor
    trust: Tensor

    def __init__(self, counts: Sequence[Sequence[float]]) -> None:
        super().__init__()
        rows = torch.tensor(list(itertools.chain(*counts)), dtype=torch.float32)[:, None]
        self.width = len(counts) * _FIELD_WIDTH
        self.table = new_table(len(rows), _FIELD_WIDTH)
        self.register_buffer(
            "offsets", torch.tensor([0, *itertools.accumulate(map(len, counts[:-1]))]), persistent=False
        )
        self.register_buffer("trust", 1 / (1 + _HALF_TRUSTED_ROWS / rows), persistent=False)

    def forward(self, indexes: Tensor) -> Tensor:
        indexes = indexes + self.offsets
        return (look_up(self.table, indexes) * look_up(self.trust, indexes)).flatten(1)
