"""The loop as a front uses it: its own batches, forward pass and hooks."""

import pytest
import torch
from torch import nn

from feedline._workers._context import current
from feedline._workers._executor import Executor
from feedline._workers._scaling import Scaling
from feedline.train._loop import Runner


class Mixed(nn.Module):
    """Sparse gradients, a parameter that nothing reaches, and a layer that is laid out transposed."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4, sparse=True)
        self.matrix = nn.Parameter(torch.randn(3, 4).T)
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, ids):
        return (self.table(ids) @ self.matrix).sum(1)


def forward(runner):
    ids, runner.target = runner.batch
    runner.output = runner.model(ids)
    runner.loss = nn.functional.mse_loss(runner.output, runner.target)


def train(shares, *, backward=None, hooks=(), dtype=torch.float64):
    """`shares[rank]` lists that worker's batches of row ids."""
    rank = current().rank
    torch.manual_seed(rank)
    model = Mixed().to(dtype)
    groups = [{"params": [model.table.weight]}, {"params": [model.matrix, model.unused], "weight_decay": 0.1}]
    runner = Runner(model, torch.optim.SGD(groups, lr=0.01), forward=forward, backward=backward, hooks=hooks)
    ids = [torch.tensor(batch, dtype=torch.int64) for batch in shares[rank]]
    totals = runner.train_epoch([(batch, batch.to(dtype) / 10) for batch in ids])
    return model.state_dict(), (totals.steps, totals.rows), totals.loss


def own_backward(runner):
    runner.optimizer.zero_grad()
    runner.loss.backward()
    runner.optimizer.step()


class StopRankZero:
    def after_train_iter(self, runner):
        runner.stop = runner.context.rank == 0 and runner.global_step == 1


def test_a_hook_stops_training_before_the_next_step():
    assert train([[[1], [2], [3]]], hooks=[StopRankZero()])[1] == (1, 1)


@pytest.mark.distributed
def test_unequal_and_empty_shares_train_as_one_process(strategy):
    shares = [[[0, 1, 2], [], [5]], [[3], [4, 9], [6], [7, 8]]]
    weights, counts, loss = train([[[0, 1, 2, 3], [4, 9], [5, 6], [7, 8]]])
    assert counts == (4, 10)
    with Executor(Scaling(strategy=strategy, num_workers=2)) as executor:
        for backward in (None, own_backward):
            for got in executor.group.execute(train, shares, backward=backward):
                torch.testing.assert_close(got, (weights, counts, loss), rtol=0, atol=1e-12)
        first, second = executor.group.execute(train, shares, hooks=[StopRankZero()], dtype=torch.bfloat16)
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert first[1] == (2, 6)
