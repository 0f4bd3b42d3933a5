"""Embedding tables, as every encoder makes and reads them."""

from feedline.models._torch import Tensor, nn, torch


def new_table(rows: int, width: int) -> nn.Parameter:
    """Starts near zero, so that a row which training never touches says next to nothing."""
    return nn.Parameter(torch.randn(rows, width) * 0.01)


def look_up(table: Tensor, indexes: Tensor) -> Tensor:
    """As `functional.embedding`, whose backward pass is several times as slow on a CPU."""
    return table.index_select(0, indexes.flatten()).view(*indexes.shape, table.shape[1])
