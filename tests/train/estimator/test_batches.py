"""What models, losses and hooks are handed. The worker here is the test's own process."""

import logging

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler, SubsetRandomSampler, TensorDataset

from feedline._support.randomness import seeded
from feedline._workers._context import WorkerContext, acting_as
from feedline.errors import ConfigError, DataError
from feedline.train import Accuracy, Callback, MainCallback, XShards
from feedline.train._callbacks import Callbacks
from feedline.train._estimator._blueprint import Blueprint, checked_recipe, named_metrics
from feedline.train._estimator._columns import Columns
from feedline.train._estimator._feeds import feeding
from feedline.train._estimator._predictions import predict
from feedline.train._estimator._replica import Replica
from feedline.train._messages import EpochEnded, Schedule
from tests.train.estimator import task


@pytest.fixture(autouse=True)
def _own_randomness():
    with seeded(0):
        yield


class Alone:
    def __init__(self, model=task.model, loss=nn.BCELoss, metrics=None, scheduler=None, **config):
        self.sent = []
        recipe = checked_recipe(model, task.optimizer, loss, scheduler)
        with acting_as(WorkerContext(deliver=lambda message, _: self.sent.append(message))):
            self.replica = Replica(Blueprint(model, recipe, config, named_metrics(metrics), log_level=logging.INFO))

    def fit(self, data, features=None, labels=None, *, epochs=1, callbacks=(), batch_size=4):
        with feeding(data, Columns.of(features, labels), batch_size) as feed:
            self.replica.fit(feed, feed, Callbacks(callbacks).hooks, Schedule(epochs), 0, False)
        return [message.record for message in self.sent if isinstance(message, EpochEnded)]

    def evaluate(self, data, callbacks=()):
        with feeding(data, Columns(), 4) as feed:
            return self.replica.evaluate(feed, Callbacks(callbacks).hooks)[0]

    def predict(self, data, features=None, callbacks=()):
        hooks = Callbacks(callbacks).hooks
        return predict(lambda action: [action(self.replica)], data, Columns.of(features, None), 4, hooks)


class Watching(Callback):
    def __init__(self):
        self.batches, self.targets = [], []

    def after_train_iter(self, runner):
        self.batches.append(runner.batch)
        self.targets.append(runner.target)


class TwoInputs(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.users, self.out = nn.Embedding(9, 2), nn.Linear(3, 3)

    def forward(self, user, amount):
        return self.out(torch.cat([self.users(user), amount[:, None]], 1))


class TwoOutputs(nn.Linear):
    def __init__(self, config):
        super().__init__(2, 3)

    def forward(self, x):
        return super().forward(x).split([1, 2], 1)


def of(*arrays):
    return lambda config, batch_size: DataLoader(TensorDataset(*map(torch.as_tensor, arrays)), batch_size)


def layout(tensor):
    return tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")


def test_hooks_come_in_order():
    events = []
    names = [name for name in vars(Callback) if name.startswith(("before", "after"))]
    everything = type("Everything", (Callback,), {n: lambda _, runner, n=n: events.append(n) for n in names})()
    alone, data = Alone(), of(torch.ones(3, 3), torch.ones(3))
    alone.fit(data, callbacks=everything)
    alone.predict(data, callbacks=everything)
    assert " ".join(events) == (
        "before_run before_train_epoch before_train_iter after_train_iter before_val_epoch before_val_iter "
        "after_val_iter after_val_epoch after_train_epoch after_run "
        "before_pred_epoch before_pred_iter after_pred_iter after_pred_epoch"
    )


def test_a_main_callback_replaces_each_part_of_the_step():
    class Own(MainCallback):
        def on_iter_forward(self, runner):
            runner.loss = runner.model(runner.batch["x"]).mean()

        def on_lr_adjust(self, runner):
            runner.optimizer.param_groups[0]["lr"] = 0

        def on_pred_forward(self, runner):
            runner.output = np.full(len(runner.batch[0]), runner.global_step)

    alone = Alone(loss=None, scheduler=task.scheduler)
    first, second = alone.fit(
        lambda config, size: DataLoader([{"x": torch.ones(3)}] * 8, size), epochs=2, callbacks=Own()
    )
    assert first["train_loss"] > first["val_loss"] == second["val_loss"]
    assert alone.predict(of(torch.ones(5, 3)), callbacks=Own()).collect()[0]["prediction"].tolist() == [4] * 5


def test_a_hook_stops_training_within_an_epoch():
    class Stopping(Callback):
        def after_train_iter(self, runner):
            runner.stop = runner.global_step == 3

    (record,) = Alone().fit(task.loader, epochs=4, callbacks=Stopping())
    assert (record["batch_count"], record["num_samples"]) == (3, 12)


def test_logits_are_judged_as_probabilities_and_functions_are_metrics():
    def identity(config):
        return nn.PReLU(init=1)

    def largest_label(output, target):
        return target.max()

    alone = Alone(identity, nn.BCEWithLogitsLoss(), [Accuracy, largest_label])
    figures = alone.evaluate(of([0.2, 0.3, -0.1, 2.0, -3.0], [1, 1, 0, 0, 0]))
    assert (figures["Accuracy"], figures["largest_label"]) == (0.8, 1.0)


@pytest.mark.parametrize(
    ("options", "batches"),
    [
        ({"batch_size": 4, "drop_last": True}, [[0, 1, 2, 3]]),
        ({"batch_size": 5}, [[0, 1, 2, 3, 4], [5]]),
        ({"batch_size": 4, "sampler": SubsetRandomSampler([2])}, [[2]]),
        ({"batch_sampler": BatchSampler(SequentialSampler(range(3)), 2, False)}, [[0, 1], [2]]),
        ({"batch_size": 4, "collate_fn": lambda rows: [part[None] for part in rows[-1]]}, [[3], [5]]),
    ],
)
def test_a_loaders_own_options_hold(options, batches):
    rows, watching = TensorDataset(torch.arange(6.0)[:, None].repeat(1, 3), torch.ones(6)), Watching()
    Alone().fit(lambda config, size: DataLoader(rows, **options), callbacks=watching)
    assert [x[:, 0].tolist() for x, _ in watching.batches] == batches


@pytest.mark.parametrize(
    "loss", [nn.L1Loss, nn.L1Loss(reduction="none"), lambda config: nn.L1Loss(), nn.functional.l1_loss]
)
def test_a_loss_may_come_in_any_form(loss):
    assert Alone(lambda config: nn.PReLU(), loss).evaluate(of([1.0, 2.0], [4, 4]))["val_loss"] == 2.5


def test_a_models_arguments_may_come_nested():
    rows = [((1, np.float32(2)), 0)] * 3
    assert Alone(TwoInputs, nn.CrossEntropyLoss).fit(lambda config, size: DataLoader(rows, size))[0]["num_samples"] == 3


@pytest.mark.parametrize(
    ("creator", "error", "message"),
    [
        (of(torch.ones(2, 3)), ConfigError, "then the target"),
        (lambda config, size: None, ConfigError, "must return a DataLoader"),
        (of(torch.ones(0, 3), torch.ones(0)), DataError, "no batches"),
    ],
)
def test_a_wrong_loader_is_explained(creator, error, message):
    with pytest.raises(error, match=message):
        Alone().fit(creator)


@pytest.mark.distributed
@pytest.mark.usefixtures("ray_session")
class TestTables:
    rows = pd.DataFrame(
        {"user": np.arange(6, dtype=np.int32), "amount": np.arange(6) / 2, "pair": [[1.0, 2.0]] * 6, "y": [0, 1] * 3}
    )

    def test_columns_join_for_one_argument_and_the_label_takes_the_outputs_shape(self):
        Alone().fit(self.rows, ["user", "pair"], "y", callbacks=(watching := Watching()))
        assert layout(watching.batches[0][0]) == ((4, 3), "float32")
        assert layout(watching.targets[0]) == ((4, 1), "float32")

    def test_each_column_is_an_argument_and_classes_are_whole_numbers(self):
        alone, watching = Alone(TwoInputs, nn.CrossEntropyLoss), Watching()
        alone.fit(self.rows.assign(y=[[2.0]] * 6), ["user", "amount"], "y", callbacks=watching)
        assert list(map(layout, watching.batches[0][:2])) == [((4,), "int64"), ((4,), "float32")]
        assert layout(watching.targets[0]) == ((4,), "int64")
        assert np.stack(alone.predict(self.rows, ["user", "amount"])["prediction"]).shape == (6, 3)
        with pytest.raises(ConfigError, match="takes 2 arguments, but feature_cols has 1"):
            alone.fit(self.rows, "user", "y")

    @pytest.mark.parametrize("nest", [list, lambda arrays: dict(zip(["user", "amount"], arrays, strict=True))])
    def test_shards_may_hold_several_arrays(self, nest):
        x = nest([self.rows["user"].to_numpy(), self.rows["amount"].to_numpy()])
        shards, alone = XShards.partition({"x": x, "y": np.zeros(6)}, 2), Alone(TwoInputs, nn.CrossEntropyLoss)
        assert alone.fit(shards)[0]["num_samples"] == 6
        assert [part["prediction"].shape for part in alone.predict(shards).collect()] == [(3, 3), (3, 3)]

    def test_images_keep_their_axes(self):
        def net(config):
            return nn.Sequential(nn.Conv2d(1, 1, 2), nn.Flatten(), nn.Sigmoid())

        shards, watching = XShards.partition({"x": np.ones((6, 1, 2, 2)), "y": np.ones(6, bool)}), Watching()
        Alone(net).fit(shards, callbacks=watching)
        assert layout(watching.batches[0][0]) == ((4, 1, 2, 2), "float32")

    def test_several_outputs_meet_several_labels(self):
        def loss(config):
            return lambda first, second, y, pair: (first - y).abs().mean() + (second - pair).abs().mean()

        alone, watching = Alone(TwoOutputs, loss), Watching()
        alone.fit(self.rows, ["user", "amount"], ["y", "pair"], callbacks=watching)
        assert list(map(layout, watching.targets[0])) == [((4, 1), "float32"), ((4, 2), "float32")]
        (part,) = alone.predict(XShards([{"x": np.ones((5, 2))}])).collect()
        assert [each.shape for each in part["prediction"]] == [(5,), (5, 2)]
        assert list(alone.predict(self.rows, ["user", "amount"])["prediction"][0]) == ["output_0", "output_1"]

    def orders(self, **config):
        Alone(**config).fit(self.rows, ["user", "pair"], "y", epochs=2, callbacks=(watching := Watching()))
        return [x[:, 0].tolist() for x, _ in watching.batches]

    def test_rows_are_shuffled_anew_each_epoch(self):
        a, b, c, d = self.orders()
        assert sorted(a + b) == sorted(c + d) == list(range(6))
        assert a + b != c + d
        assert [a, b, c, d] == self.orders() != self.orders(seed=1)

    def test_loader_options_in_the_config_hold(self):
        def first_only(samples):
            return torch.utils.data.default_collate(samples[:1])

        assert self.orders(shuffle=False, drop_last=True) == [[0, 1, 2, 3]] * 2
        assert self.orders(sampler=[5, 5, 0]) == [[5, 5, 0]] * 2
        assert self.orders(shuffle=False, collate_fn=first_only, num_workers=1) == [[0], [4]] * 2

    def test_text_is_refused_by_its_column(self):
        with pytest.raises(DataError, match="'name' holds"):
            Alone().fit(task.frame(), ["a", "b", "name"], "label")
