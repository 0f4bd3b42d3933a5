"""What is settled before any worker starts."""

import numpy as np
import pandas as pd
import pytest
from torch import nn

from feedline.errors import ConfigError, DataError
from feedline.train import Accuracy, Callback, Estimator, MainCallback, ModelCheckpoint, XShards, init_orca_context
from feedline.train._callbacks import Callbacks
from tests.train.estimator import task


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": {"batch_size": 8}}, "batch_size does not belong in config"),
        ({"model_creator": nn.Linear(1, 1)}, "model_creator must be a function.*it is a Linear"),
        ({"optimizer_creator": "sgd"}, "optimizer_creator must be a function"),
        ({"backend": "mpi"}, "backend.*'ray', 'horovod'"),
        ({"workers_per_node": 0}, "workers_per_node"),
        ({"metrics": ["accuracy"]}, r"such as Accuracy\(\)"),
        ({"metrics": [Accuracy(), Accuracy]}, "dict by name"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        task.estimator(**options)


def test_other_wrong_arguments(tmp_path):
    for call, message in [
        (lambda: Callbacks([MainCallback(), MainCallback()]), "At most one MainCallback"),
        (lambda: Callbacks([Callback]), "an instance of Callback"),
        (lambda: ModelCheckpoint("net-{loss}"), "'loss'"),
        (lambda: init_orca_context("yarn-client"), "launches no 'yarn-client' cluster"),
        (lambda: XShards.partition({"x": np.ones(2)}, 0), "num_shards"),
        (lambda: XShards.partition("rows.csv"), "not a str"),
    ]:
        with pytest.raises(ConfigError, match=message):
            call()
    with pytest.raises(FileNotFoundError, match=r"last\.ckpt"):
        Estimator.latest_checkpoint(tmp_path)
    with pytest.raises(DataError, match=r"\[2, 3\]"):
        XShards.partition({"x": np.ones(2), "y": np.ones(3)})


def test_shards_cut_nested_arrays_alike():
    shards = XShards.partition({"x": (np.arange(7), np.ones((7, 2))), "y": np.arange(7) * 2}, 3)
    assert (shards.num_partitions(), len(shards)) == (3, 7)
    assert [part["x"][0].tolist() for part in shards.collect()] == [[0, 1, 2], [3, 4], [5, 6]]
    assert [part["y"].tolist() for part in shards.repartition(2).collect()] == [[0, 2, 4, 6], [8, 10, 12]]


@pytest.mark.parametrize("on_ray", [False, pytest.param(True, marks=pytest.mark.distributed)])
def test_a_transform_leaves_its_source_alone(on_ray, request):
    def scale(part, factor):
        part["a"] *= factor
        return part

    if on_ray:
        request.getfixturevalue("ray_session")
    rows = pd.DataFrame({"a": [1, 2, 3]})
    shards = XShards.partition(rows, 2)
    assert pd.concat(shards.transform_shard(scale, 10).collect())["a"].tolist() == [10, 20, 30]
    assert pd.concat(shards.collect())["a"].tolist() == rows["a"].tolist() == [1, 2, 3]
