"""A user's own loop, and what one process makes of it."""

import numpy as np
import pandas as pd
import torch

from feedline import train
from feedline.loader import Shard, share

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(330, 3)), columns=["a", "b", "y"])


def descend(batches, wrap=lambda model, optimizer: (model, optimizer)):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    wrapped, optimizer = wrap(model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9))
    for features, label in batches:
        optimizer.zero_grad()
        train.torch.backward(torch.nn.functional.mse_loss(wrapped(features), label))
        optimizer.step()
    return model.state_dict()


def from_shard(shard, workers):
    """55 steps; each epoch's last batch is short."""
    for epoch in shard.iter_epochs(5):
        yield from epoch.to_torch(
            label_column="y",
            label_column_dtype=torch.float,
            feature_column_dtypes=torch.float,
            batch_size=32 // workers,
        )


def single_process_weights():
    with share(ROWS) as table:
        return descend(from_shard(Shard(table, 0, 1), 1))
