"""The loop as a front uses it: its own batches, forward pass and hooks."""

import pytest
import torch
from torch import nn

from feedline._workers._context import current
from feedline._workers._executor import Executor
from feedline._workers._scaling import Scaling
from feedline.train import Callback, MainCallback
from feedline.train._callbacks import Callbacks
from feedline.train._runner import Runner


class Mixed(nn.Module):
    """Sparse gradients, a parameter that nothing reaches, and a layer that is laid out transposed."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4, sparse=True)
        self.matrix = nn.Parameter(torch.randn(3, 4).T)
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, ids):
        return (self.table(ids) @ self.matrix).sum(1)


class Regression(Runner):
    def compute_loss(self):
        ids, self.target = self.batch
        self.output = self.model(ids)
        self.loss = nn.functional.mse_loss(self.output, self.target)


def train(shares, *, hooks=(), dtype=torch.float64):
    """`shares[rank]` lists that worker's batches of row ids."""
    rank = current().rank
    torch.manual_seed(rank)
    model = Mixed().to(dtype)
    groups = [{"params": [model.table.weight]}, {"params": [model.matrix, model.unused], "weight_decay": 0.1}]
    runner = Regression(model, torch.optim.SGD(groups, lr=0.01))
    runner.hooks, totals = Callbacks(hooks).hooks, runner.totals
    ids = [torch.tensor(batch, dtype=torch.int64) for batch in shares[rank]]
    list(runner.train([(batch, batch.to(dtype) / 10) for batch in ids]))
    return model.state_dict(), (totals.steps, totals.rows), totals.loss


class OwnBackward(MainCallback):
    def on_iter_backward(self, runner):
        runner.optimizer.zero_grad()
        runner.loss.backward()
        runner.optimizer.step()


class StopRankZero(Callback):
    def after_train_iter(self, runner):
        runner.stop = runner.context.rank == 0 and runner.global_step == 1


class StopUnasked(StopRankZero):
    """The others learn of it with the next step's gradients."""

    _may_stop = False


def test_a_hook_stops_training_before_the_next_step():
    assert train([[[1], [2], [3]]], hooks=[StopRankZero()])[1] == (1, 1)


@pytest.mark.distributed
def test_unequal_and_empty_shares_train_as_one_process(strategy, forked_workers):
    shares = [[[0, 1, 2], [], [5]], [[3], [4, 9], [6], [7, 8]]]
    weights, counts, loss = train([[[0, 1, 2, 3], [4, 9], [5, 6], [7, 8]]])
    assert counts == (4, 10)
    with Executor(Scaling(strategy=strategy, num_workers=2)) as executor:
        for hooks in ([], [OwnBackward()]):
            for got in executor.group.execute(train, shares, hooks=hooks):
                torch.testing.assert_close(got, (weights, counts, loss), rtol=0, atol=1e-12)
        for hook, done in ((StopRankZero(), (1, 4)), (StopUnasked(), (2, 6))):
            first, second = executor.group.execute(train, shares, hooks=[hook], dtype=torch.bfloat16)
            torch.testing.assert_close(first, second, rtol=0, atol=0)
            assert first[1] == done
