"""Losses, loaders and hooks beyond the plain step give one process's weights, or an error."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from feedline.errors import ConfigError, TrainingError
from feedline.train import Callback, MainCallback, Recall, XShards
from tests.train.estimator import task
from tests.train.estimator.task import BATCH, COLUMNS, FEATURES, ROWS, InStep, assert_same_weights

pytestmark = pytest.mark.distributed

on_one_backend = pytest.mark.parametrize("_started", ["ray"], indirect=True)


def test_a_stop_on_one_worker_ends_all_at_that_step(estimator):
    class Stopping(Callback):
        def after_train_iter(self, runner):
            runner.stop = runner.rank == 1 and runner.global_step == 2

    (epoch,) = estimator.fit(task.loader, 3, batch_size=BATCH, callbacks=[InStep(), Stopping()])
    assert epoch["num_samples"] == 2 * BATCH
    assert_same_weights(estimator.get_model(), task.plainly_trained(1, steps=2)[0])


def test_a_layer_thawed_within_an_epoch_is_shared(estimator):
    class Thawing(Callback):
        def before_run(self, runner):
            runner.model[0].requires_grad_(False)

        def before_train_iter(self, runner):
            runner.model[0].requires_grad_(True)

    estimator.fit(task.loader, batch_size=BATCH, callbacks=[InStep(), Thawing()])
    assert_same_weights(estimator.get_model(), task.plainly_trained(1)[0])


@on_one_backend
def test_a_loader_s_subclass_iterates_its_own_way(estimator):
    class Halving(DataLoader):
        def __iter__(self):
            return ((x / 2, y) for x, y in super().__iter__())

    def doubled(config, batch_size):
        x, y = task.tensors(task.frame())
        return Halving(TensorDataset(x * 2, y), batch_size)

    estimator.fit(doubled, batch_size=BATCH)
    assert_same_weights(estimator.get_model(), task.plainly_trained(1)[0])


@on_one_backend
def test_a_loader_that_ignores_its_sampler_still_gives_each_row_once(estimator):
    class Slicing(DataLoader):
        def __iter__(self):
            return (self.dataset[at : at + self.batch_size] for at in range(0, ROWS, self.batch_size))

    def sliced(config, batch_size):
        return Slicing(TensorDataset(*task.tensors(task.frame())), batch_size)

    assert estimator.fit(sliced, batch_size=BATCH)[0]["num_samples"] == ROWS


@on_one_backend
def test_a_stop_after_the_update_ends_the_fit(estimator):
    class Once(MainCallback):
        def on_iter_backward(self, runner):
            super().on_iter_backward(runner)
            runner.stop = runner.rank == 2

    assert [epoch["batch_count"] for epoch in estimator.fit(task.loader, 2, callbacks=Once())] == [1]


@on_one_backend
def test_batches_with_time_first_are_counted_by_their_rows(estimator):
    def time_first(config, batch_size):
        def collate(rows):
            x, y = torch.utils.data.default_collate(rows)
            return x.expand(5, -1, -1), y

        return DataLoader(TensorDataset(*task.tensors(task.frame())), batch_size, collate_fn=collate)

    class LastStep(MainCallback):
        def on_iter_forward(self, runner):
            runner.loss = runner.criterion(runner.model(runner.batch[0][-1]), runner.batch[1])

    (epoch,) = estimator.fit(time_first, batch_size=BATCH, callbacks=LastStep())
    assert epoch["num_samples"] == ROWS
    assert_same_weights(estimator.get_model(), task.plainly_trained(1)[0])


@on_one_backend
def test_each_fit_lets_its_creator_draw_anew(estimator):
    def some(config, batch_size):
        return DataLoader(TensorDataset(*task.tensors(task.frame(np.random.randint(1, 1000)))), batch_size)

    assert len({estimator.fit(some, batch_size=999)[0]["num_samples"] for _ in range(3)}) == 3


@on_one_backend
def test_ids_may_lie_beside_the_arrays(estimator):
    rows = task.frame(7)
    shards = XShards.partition({"x": rows[FEATURES].to_numpy(), "id": rows["name"].tolist()}, 2)
    predicted = estimator.predict(shards).collect()
    assert [name for part in predicted for name in part["id"]] == rows["name"].tolist()
    assert [len(part["prediction"]) for part in predicted] == [4, 3]


@on_one_backend
def test_a_second_backward_pass_is_refused(estimator):
    class Twice(MainCallback):
        def on_iter_backward(self, runner):
            runner.loss.backward()
            runner.compute_loss()
            runner.loss.backward()
            runner.optimizer.step()

    with pytest.raises(TrainingError, match="call backward once"):
        estimator.fit(task.loader, batch_size=BATCH, callbacks=Twice())


def test_weighted_and_ignored_classes_and_a_collate_fn(forked_workers):
    def model(config):
        torch.manual_seed(0)
        return nn.Linear(3, 2)

    def collate(pairs):
        x, y = torch.utils.data.default_collate(pairs)
        return x * 3, y

    rows, loss = task.frame(200), nn.CrossEntropyLoss(torch.tensor([1.0, 9.0]))
    rows.loc[:9, "label"] = -100  # all of one worker's first share
    x, y = task.tensors(rows)
    x, y, net = x * 3, y[:, 0].long(), model({})
    descent = task.optimizer(net, {})
    for inputs, target in zip(x.split(BATCH), y.split(BATCH), strict=True):
        descent.zero_grad()
        loss(net(inputs), target).backward()
        descent.step()

    options = {"config": {"shuffle": False, "collate_fn": collate}, "metrics": None, "workers_per_node": 2}
    with task.estimator(model_creator=model, loss_creator=loss, **options) as estimator:
        estimator.fit(rows, batch_size=BATCH, **COLUMNS)
        assert_same_weights(estimator.get_model(), net)
        assert estimator.evaluate(rows)["val_loss"] == pytest.approx(loss(net(x), y).item(), abs=1e-5)
        np.testing.assert_allclose(np.stack(estimator.predict(rows)["prediction"]), net(x).detach(), atol=1e-4)


def test_a_functional_loss_of_logits_and_a_collate_fn_that_reorders(forked_workers):
    def model(config):
        net = nn.Linear(3, 1)
        net.load_state_dict({"weight": torch.zeros(1, 3), "bias": torch.tensor([0.2])})
        return net

    loss = nn.functional.binary_cross_entropy_with_logits
    config = {"collate_fn": lambda pairs: torch.utils.data.default_collate(pairs[::-1])}
    with task.estimator(model_creator=model, loss_creator=loss, metrics=Recall(), config=config) as estimator:
        assert estimator.evaluate(task.frame(), **COLUMNS)["Recall"] == 1
        with pytest.raises(ConfigError, match="reorders a batch"):
            estimator.predict(task.frame(), feature_cols=FEATURES)
