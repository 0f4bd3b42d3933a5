"""Version 2 of the network, whose dropout and sparse steps must not depend on the workers or on a resume."""

import numpy as np
import pandas as pd
import pytest
import torch

import feedline
from feedline.errors import ConfigError
from feedline.models.network._dropout import Dropout
from feedline.train import Callback

NETWORK = {"type": "network", "members": 2, "width": 32, "dropout": 0.3}
CONFIG = {
    "input_features": [
        {"name": "x", "type": "number"},
        {"name": "shop", "type": "category", "preprocessing": {"hash_buckets": 40_000}},
    ],
    "output_features": [{"name": "y"}],
}
"""So many buckets that a step updates only the rows that it used."""


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    return feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def data(backend):
    random = np.random.default_rng(0)
    x, shop = random.normal(size=430), random.integers(30, size=430)
    return backend.preprocess(pd.DataFrame({"x": x, "shop": shop, "y": x + shop % 3}), CONFIG)


def fit(backend, data, *, save_path=None, resume=False, **arguments):
    """The last of an epoch's 7 steps has one row, so some workers' shares of it are empty."""
    trainer = backend.create_trainer(**{"model": NETWORK, "batch_size": 50, "epochs": 3} | arguments)
    trainer.history = trainer.train(data.train, data.validation, save_path=save_path, resume=resume)
    return trainer


def weights(trainer):
    return trainer.get_model().state_dict()


@pytest.fixture(scope="module")
def unbroken(backend, data):
    return fit(backend, data)


def test_a_rows_dropout_depends_on_its_id_the_step_and_the_member_alone():
    ids, ones = np.arange(300) * 7, torch.ones(2, 300, 64)
    whole = Dropout(ids, 5)(ones, 0.25)
    assert torch.equal(Dropout(ids[100:130], 5)(ones[:, :30], 0.25), whole[:, 100:130])
    assert (float(whole.mean()), float((whole == 0).float().mean())) == pytest.approx((1, 0.25), abs=0.02)
    for other in (whole[1], whole[0].roll(1, 0), Dropout(ids, 6)(ones, 0.25)[0]):
        assert float(((whole[0] == 0) & (other == 0)).float().mean()) == pytest.approx(0.25**2, abs=0.01)


class Crash(Callback):
    def after_train_iter(self, runner):
        if runner.global_step == 11:
            raise ZeroDivisionError


def test_a_resume_within_an_epoch_ends_bit_for_bit(backend, data, unbroken, tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(backend, data, save_path=tmp_path, checkpoint_every=5, callbacks=[Crash()])
    resumed = fit(backend, data, save_path=tmp_path, resume=True)
    assert resumed.resumed_from_step == 10
    torch.testing.assert_close(weights(resumed), weights(unbroken), rtol=0, atol=0)


@pytest.mark.distributed
def test_three_workers_take_the_steps_of_one_process(ray_backend, data, unbroken):
    spread = fit(ray_backend(num_workers=3, strategy="ddp"), data)
    assert len(data.train) % 50 == 1
    torch.testing.assert_close(weights(spread), weights(unbroken), rtol=0, atol=1e-4)
    assert [each["train_loss"] for each in spread.history] == pytest.approx(
        [each["train_loss"] for each in unbroken.history], rel=1e-5
    )


def test_a_step_leaves_the_embeddings_that_it_did_not_use(backend, data):
    one, two = (weights(fit(backend, data, max_steps=steps, batch_size=4)) for steps in (1, 2))
    moved = (one["columns.embeddings.weight"] != two["columns.embeddings.weight"]).any(dim=1)
    assert 1 <= moved.sum() <= 4


def test_the_options_shape_it(backend, data, unbroken):
    shapes = {name: tuple(each.shape) for name, each in weights(unbroken).items()}
    assert (shapes["head_views"], shapes["layers.1.weight"]) == ((2, 1, 32), (32, 32))
    assert "layers.1.weight" not in weights(fit(backend, data, model=NETWORK | {"depth": 1}, max_steps=1))
    without_dropout = fit(backend, data, model=NETWORK | {"dropout": 0}, epochs=1)
    assert without_dropout.history[0]["train_loss"] != pytest.approx(unbroken.history[0]["train_loss"], rel=1e-3)
    with pytest.raises(ConfigError, match="dropout"):
        fit(backend, data, model=NETWORK | {"dropout": 1})
