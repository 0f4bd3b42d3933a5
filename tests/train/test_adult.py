"""With no options, the default network beats the published baselines on the census data."""

import pytest

from feedline import LocalBackend, infer_config
from feedline._workers._scaling import Scaling
from feedline.train import ModelTrainer


@pytest.fixture(scope="module")
def adult(shared, tmp_path_factory):
    source = str(shared / "data/adult/adult.data")
    return LocalBackend(cache_dir=str(tmp_path_factory.mktemp("adult"))).preprocess(
        source, infer_config(source, "column_14")
    )


def accuracy(data, scaling):
    trainer = ModelTrainer(scaling)
    trainer.train(data.train, data.validation, data.test)
    return trainer.test_metrics["column_14"]["accuracy"]


def test_in_one_process(adult):
    assert accuracy(adult, None) >= 0.85


@pytest.mark.distributed
@pytest.mark.alone
def test_on_two_workers(adult, strategy):
    assert accuracy(adult, Scaling(strategy=strategy, num_workers=2)) >= 0.85
