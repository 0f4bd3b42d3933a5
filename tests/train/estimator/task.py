"""A small classification task, and plain torch's answer to it."""

import itertools

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from feedline.train import AUC, MAE, Accuracy, Callback, F1Score, PyTorchRayEstimator

ROWS, BATCH = 201, 20
"""Three workers divide neither, and two of them have no share of the last batch."""
FEATURES = ["a", "b", "c"]
COLUMNS = {"feature_cols": FEATURES, "label_cols": ["label"]}


def frame(rows=ROWS, seed=0):
    random = np.random.default_rng(seed)
    a, b, c = random.normal(size=rows), random.normal(size=rows), random.integers(3, size=rows)
    label = (a - b + c - 1 + random.normal(size=rows) > 0).astype(np.int64)
    return pd.DataFrame({"name": [f"row {row}" for row in range(rows)], "a": a, "b": b, "c": c, "label": label})


def tensors(rows):
    return torch.tensor(rows[FEATURES].to_numpy(np.float32)), torch.tensor(rows[["label"]].to_numpy(np.float32))


def loader(config, batch_size):
    return DataLoader(TensorDataset(*tensors(frame())), batch_size=batch_size)


def model(config):
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1), nn.Sigmoid())


def optimizer(model, config):
    return torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)


def scheduler(optimizer, config):
    return torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)


def estimator(**options):
    creators = {"model_creator": model, "optimizer_creator": optimizer, "scheduler_creator": scheduler}
    usual = {"loss_creator": nn.BCELoss, "metrics": [Accuracy(), AUC(), MAE, F1Score()], "config": {"shuffle": False}}
    return PyTorchRayEstimator(**creators | usual | options)


def plainly_trained(epochs, *, steps=None, clip=None, accumulate=1):
    """The model, and each step's loss."""
    net, losses = model({}), []
    descent = optimizer(net, {})
    schedule = scheduler(descent, {})
    for _ in range(epochs):
        for x, y in itertools.islice(loader({}, BATCH), None if steps is None else steps - len(losses)):
            loss = nn.functional.binary_cross_entropy(net(x), y)
            loss.backward()
            losses.append(loss.item())
            if len(losses) % accumulate == 0:
                if clip:
                    nn.utils.clip_grad_norm_(net.parameters(), clip)
                descent.step()
                descent.zero_grad()
        schedule.step()
    return net, losses


def outputs(net, rows):
    return net(tensors(rows)[0]).detach().numpy().ravel()


def assert_same_weights(net, expected, tolerance=1e-5):
    torch.testing.assert_close(net.state_dict(), expected.state_dict(), atol=tolerance, rtol=0)


class InStep(Callback):
    """Fails a fit whose workers end with different weights."""

    def after_run(self, runner):
        first, *others = runner.collectives.gather(runner.model.state_dict())
        for other in others:
            torch.testing.assert_close(other, first, atol=0, rtol=0)
