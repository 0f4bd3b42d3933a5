"""Embedding tables whose steps cost as much as the rows that they use, however many rows there are."""

from typing import Any

from feedline._support.torch import Tensor, functional, nn, torch
from feedline.models.network._embeddings import look_up, new_table

_MOST_DENSE_CELLS = 1 << 18


class Table(nn.Module):
    """`pace` is how many times the network's learning rate its rows learn at."""

    def __init__(self, rows: int, width: int, pace: float) -> None:
        super().__init__()
        self.weight, self.pace = new_table(rows, width), pace
        self.sparse = False
        """Whether the gradient is, which few optimizers accept."""

    def forward(self, indexes: Tensor) -> Tensor:
        return functional.embedding(indexes, self.weight, sparse=True) if self.sparse else look_up(self.weight, indexes)

    def pool(self, indexes: Tensor, weights: Tensor) -> Tensor:
        """Each row's weighted sum of embeddings."""
        if torch.compiler.is_exporting():
            return (weights[:, None] @ self(indexes))[:, 0]
        used = weights != 0  # Most of a text's tensor is padding.
        lengths = used.sum(dim=1)
        starts = lengths.cumsum(0) - lengths
        return functional.embedding_bag(
            indexes[used], self.weight, starts, mode="sum", sparse=self.sparse, per_sample_weights=weights[used]
        )


def create_optimizer(network: nn.Module, learning_rate: float, weight_decay: float) -> Any:
    """AdamW, but for the rows of a `Table`, which take Adagrad's steps.

    Adagrad has no momentum, so a row without a gradient stays as it is: skipping it changes nothing, and workers that
    sum their gradients agree with a single process. A rare row also moves less in all than a common one.
    """
    tables = [each for each in network.modules() if isinstance(each, Table)]
    for table in tables:
        table.sparse = table.weight.numel() > _MOST_DENSE_CELLS
    embeddings = {table.weight for table in tables}
    groups: list[dict[str, Any]] = [{"params": [each for each in network.parameters() if each not in embeddings]}]
    groups += [{"params": [table.weight], "pace": table.pace} for table in tables]
    optimizer = torch.optim.AdamW(groups, learning_rate, (0.9, 0.99), weight_decay=weight_decay, fused=True)
    optimizer.register_step_pre_hook(_step_tables)
    return optimizer


@torch.no_grad()
def _step_tables(optimizer: Any, *_: object) -> None:
    for group in optimizer.param_groups:
        if "pace" not in group or (table := group["params"][0]).grad is None:
            continue
        state = optimizer.state[table]
        if not state:  # AdamW loads no state that lacks a step.
            state.update(step=torch.tensor(0.0), squares=table.new_full((len(table), 1), _FLOOR))
        gradient, table.grad, rate = table.grad, None, group["lr"] * group["pace"]
        if gradient.is_sparse:
            gradient = gradient.coalesce()
            rows, values = gradient.indices()[0], gradient.values()
            squares = state["squares"].index_select(0, rows).add_(values.square().mean(dim=1, keepdim=True))
            state["squares"].index_copy_(0, rows, squares)
            table.index_copy_(0, rows, table.index_select(0, rows).addcmul_(values, squares.rsqrt(), value=-rate))
        else:
            squares = state["squares"].add_(gradient.square().mean(dim=1, keepdim=True))
            table.addcmul_(gradient, squares.rsqrt(), value=-rate)


_FLOOR = 1e-10
