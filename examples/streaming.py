"""RaySGD's streams: two Ray workers learn f(x) = 2x + 1 from an endless generator."""

import random

import torch
from torch import nn

from feedline.train import Dataset, TorchTrainer


def endless_items():
    numbers = random.Random(0)
    while True:
        yield numbers.uniform(-1, 1)


def download(item):
    """Runs on the worker that trains. A real one would fetch and decode the file that the item names."""
    return torch.tensor([item]), torch.tensor([2 * item + 1])


dataset = Dataset(endless_items(), batch_size=16, download_func=download, max_concurrency=4)
with TorchTrainer(
    model_creator=lambda config: nn.Linear(1, 1),
    data_creator=None,
    optimizer_creator=lambda model, config: torch.optim.SGD(model.parameters(), lr=0.2),
    loss_creator=nn.MSELoss,
    num_workers=2,
) as trainer:
    for _ in range(3):
        print(trainer.train(dataset=dataset, num_steps=20))
print("f(0.5) =", trainer.get_model()(torch.tensor([0.5])).item())
