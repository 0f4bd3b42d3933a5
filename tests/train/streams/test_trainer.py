import itertools
import os

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from feedline.errors import ConfigError, DataError
from feedline.train import Dataset, TorchTrainer
from feedline.train._streams._trainer import _ClassAccuracy
from tests.train.estimator import task
from tests.train.estimator.test_batches import Alone

X, Y = task.tensors(task.frame())
CREATORS = {"model_creator": task.model, "optimizer_creator": task.optimizer, "loss_creator": nn.BCELoss}


def loaders(config):
    return task.loader(config, config["batch_size"]), DataLoader(TensorDataset(X[:7], Y[:7]), 2)


def download(row):
    return X[row % 200].double().numpy() / 2, Y[row % 200]


@pytest.mark.distributed
def test_loaders_and_streams_on_two_workers(forked_workers, tmp_path):
    def hook():
        os.environ["FACTOR"] = "2"

    def transform(x):
        return x * int(os.environ["FACTOR"])

    options = {"scheduler_creator": task.scheduler, "scheduler_step_freq": "epoch", "initialization_hook": hook}
    with TorchTrainer(**CREATORS, data_creator=loaders, num_workers=2, config={"batch_size": 10}, **options) as trainer:
        untrained = trainer.save(tmp_path / "untrained")
        history = [trainer.train(), trainer.train(num_steps=3)]
        assert [(each["epoch"], each["batch_count"], each["num_samples"]) for each in history] == [
            (1, 11, 201),
            (2, 3, 60),
        ]
        net = task.plainly_trained(2, steps=14)[0]
        task.assert_same_weights(trainer.get_model(), net)
        loss = nn.functional.binary_cross_entropy(net(X[:7]), Y[:7]).item()
        figures = {"val_loss": loss, "val_accuracy": None, "num_samples": 7, "batch_count": 2}
        assert trainer.validate() == pytest.approx(figures, abs=1e-5)

        # A generator cannot be sent anywhere. Each call goes on where the last one stopped.
        trainer.load(untrained)
        counter = itertools.count()
        stream = Dataset((row for row in counter), 10, download, max_concurrency=4, transform=transform)
        history = [trainer.train(stream, num_steps=steps) for steps in (27, 3)]
        assert [(each["batch_count"], each["num_samples"]) for each in history] == [(27, 540), (3, 60)]
        assert next(counter) == 600
        net = task.model({})
        descent = task.optimizer(net, {})
        for step, start in enumerate(range(0, 600, 20)):
            descent.param_groups[0]["lr"] = 0.2 if step < 27 else 0.16
            descent.zero_grad()
            nn.functional.binary_cross_entropy(net(X[start % 200 :][:20]), Y[start % 200 :][:20]).backward()
            descent.step()
        task.assert_same_weights(trainer.get_model(), net)

        assert trainer.train(Dataset(range(50), 10, download))["batch_count"] == 3
        with pytest.raises(ConfigError, match="Pass num_steps"):
            trainer.train(stream)
        with pytest.raises(DataError, match="item 'thirteen': TypeError"):
            trainer.train(Dataset([*range(13), "thirteen"], 10, download), num_steps=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_workers": 0}, "num_workers"),
        ({"scheduler_step_freq": "step"}, "scheduler_step_freq"),
        ({"data_creator": [1]}, "data_creator"),
        ({"model_creator": nn.Linear(1, 1)}, "model_creator must be a function"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        TorchTrainer(**CREATORS | {"data_creator": None} | options)


def test_the_accuracy_is_over_all_rows_of_batches_of_any_size():
    logits, classes = torch.tensor([[2.0, 1.0], [0.0, 1.0], [3.0, 0.0], [0.0, 5.0]]), torch.tensor([0, 1, 0, 0])
    batches = DataLoader(TensorDataset(logits, classes), 3)
    alone = Alone(lambda config: nn.PReLU(), nn.CrossEntropyLoss, {"accuracy": _ClassAccuracy()})
    assert alone.evaluate(lambda config, size: batches)["accuracy"] == 0.75
