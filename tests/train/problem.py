"""A small problem to train on, and plain torch's answer to it."""

import json
import os
import signal
import time

import numpy as np
import pandas as pd
import torch
from torch import nn

from feedline import LocalBackend
from feedline._workers._context import current
from feedline._workers._scaling import Scaling
from feedline.train._trainer import ModelTrainer
from tests.train.processes import first_time

ROWS, BATCH, STEPS_PER_EPOCH = 1001, 100, 11
"""The last batch has one row, so some workers' shares of it are empty."""

CONFIG = {
    "input_features": [
        {"name": "id", "type": "number", "preprocessing": {"normalization": None}},
        {"name": "x", "type": "number"},
        {"name": "colour", "type": "category"},
    ],
    "output_features": [{"name": "y", "type": "binary"}],
}


def frame(rows, seed):
    random = np.random.default_rng(seed)
    x, colour = random.normal(size=rows), random.integers(4, size=rows)
    y = x + colour - 1.5 + random.normal(scale=0.7, size=rows) > 0
    return pd.DataFrame({"id": np.arange(rows), "x": x, "colour": np.array(list("rgbk"))[colour], "y": y})


def prepare(cache_dir, rows=ROWS, seed=0, **config):
    sets = {"training_set": frame(rows, seed), "validation_set": frame(203, 1), "test_set": frame(101, 2)}
    return LocalBackend(cache_dir=str(cache_dir)).preprocess(config=CONFIG | config, **sets)


class Net(nn.Module):
    """`rare` is reached by about one row in a hundred: in some steps by one worker, and in some by none."""

    def __init__(self, config):
        super().__init__()
        self.colours = nn.Embedding(5, 3)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(config.get("dropout", 0)), nn.Linear(8, 1))
        self.rare = nn.Linear(1, 1)
        self.watch = config.get("watch")

    def forward(self, inputs):
        if self.watch and self.training:
            self.watch(inputs)
        x = inputs["x"][:, None]
        output = self.layers(torch.cat([x, self.colours(inputs["colour"])], dim=1))
        if (chosen := inputs["id"] % 97 == 0).any():
            output = output + self.rare(x) * chosen[:, None]
        return output[:, 0]


def sgd(model, config):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)


def trainer(strategy=None, workers=2, *, scaling=None, **arguments):
    """50 SGD steps, in this process unless a strategy is given."""
    defaults = {"model_creator": Net, "optimizer_creator": sgd, "batch_size": BATCH, "max_steps": 50, "seed": 3}
    return ModelTrainer(
        strategy and Scaling(strategy=strategy, num_workers=workers, **scaling or {}), **defaults | arguments
    )


def noisy():
    """Arguments that give a resume every kind of state to get wrong."""
    return {
        "optimizer_creator": lambda model, config: torch.optim.AdamW(model.parameters(), lr=0.02),
        "scheduler_creator": lambda optimizer, config: torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3], 0.5),
        "checkpoint_every": 5,
    }


def plain_torch(dataset, steps=50):
    """The weights that `trainer()` must reach, and the ids in each step."""
    torch.manual_seed(3)
    model = Net({})
    optimizer = sgd(model, {})
    batches = [batch for epoch in range(5) for batch in dataset.batches(BATCH, seed=3, epoch=epoch)][:steps]
    for batch in batches:
        tensors = {name: torch.tensor(batch[name]) for name in ("id", "x", "colour", "y")}
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(tensors), tensors["y"]).backward()
        optimizer.step()
    return model.state_dict(), [batch["id"].tolist() for batch in batches]


def assert_weights(trained, expected, tolerance=0.0):
    torch.testing.assert_close(trained.get_model().state_dict(), expected, rtol=0, atol=tolerance)


class Fault:
    """A `watch` that strikes once, on the last rank's nth forward pass. Every worker leaves its pid in `folder`."""

    def __init__(self, folder, action, at=18):
        self.folder, self.action, self.at, self.calls = folder, action, at, 0

    def __call__(self, inputs):
        self.calls += 1
        (self.folder / f"{os.getpid()}.pid").touch()
        if self.calls == self.at and current().rank == current().world_size - 1 and first_time(self.folder / "struck"):
            self.action()

    def pids(self):
        return [int(path.stem) for path in self.folder.glob("*.pid")]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    time.sleep(600)


def divide_by_zero():
    return 1 / 0


class Witness:
    """A `watch` that writes down the ids that each worker trains on."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def __call__(self, inputs):
        with (self.folder / str(current().rank)).open("a") as file:
            print(json.dumps(inputs["id"].tolist()), file=file)

    def assert_saw(self, batches):
        """Each batch is made of the workers' next shares, and nothing is left over."""
        shares = [[json.loads(line) for line in path.read_text().splitlines()] for path in self.folder.iterdir()]
        for batch in batches:
            seen = [
                row
                for rest in shares
                if rest and rest[0][0] in batch and len(rest[0]) <= len(batch)
                for row in rest.pop(0)
            ]
            assert sorted(seen) == sorted(batch)
        assert not any(shares)
