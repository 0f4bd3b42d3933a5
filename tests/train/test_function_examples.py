import json
import os
import runpy
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from feedline import train

pytestmark = [pytest.mark.distributed, pytest.mark.usefixtures("ray_session")]

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.mark.parametrize("name", ["function_api.py", "horovod_function.py"])
def test_the_torch_examples_find_the_weights(run_example, capsys, name):
    run_example(name)
    assert "Weights: [[2.0, -1.0]]" in capsys.readouterr().out


def test_two_tensorflow_workers_match_one(run_example):
    example = run_example("tensorflow_two_workers.py")
    expected = np.zeros(2)
    for epoch in range(4):
        for batch in example["config"]["dataset"].batches(64, epoch=epoch):
            features = np.stack([batch["a"], batch["b"]], axis=1)
            expected -= 0.1 * 2 * features.T @ (features @ expected - batch["y"]) / len(features)
    np.testing.assert_allclose(example["weights"], expected, rtol=0, atol=1e-5)


def test_tensorflow_reads_shards_and_stays_on_loopback(tmp_path):
    def train_func():
        import tensorflow as tf

        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        shard, spec = train.get_dataset_shard(), tf.TensorSpec
        pairs = shard.to_tf(output_signature=(spec((None, 2)), spec((None,), tf.int32)), label_column="y", batch_size=2)
        dealt = strategy.distribute_datasets_from_function(lambda _: train.tensorflow.prepare_dataset_shard(pairs))
        sums = [int(strategy.reduce("sum", label, axis=0)) for _, label in dealt]
        (_, label), *_ = shard.to_tf(output_signature=(spec(None), spec(None)), label_column="y", batch_size=2)
        assert label.shape.rank == 1
        named = shard.to_tf(
            output_signature={"z": spec((None,)), "k": spec((None, 1))},
            feature_columns={"z": ["a"], "k": ["b"]},
            batch_size=None,
        )
        cluster = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"]
        port = int(cluster[train.world_rank()].rpartition(":")[2])
        (server,) = [
            each for each in psutil.Process().net_connections() if each.status == "LISTEN" and each.laddr.port == port
        ]
        with socket.socket(fileno=os.dup(server.fd)) as listener:
            device = listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
        first = {name: values.tolist() for name, values in next(named.as_numpy_iterator()).items()}
        return sums, first, device.rstrip(b"\0")

    rows = pd.DataFrame({"a": np.arange(5.0), "b": -np.arange(5.0), "y": [1, 10, 100, 1000, 10000]})
    with train.Trainer("tensorflow", 2, logdir=tmp_path) as trainer:
        first, second = trainer.run(train_func, dataset=rows)
    assert first == ([111, 11000], {"z": [0, 2, 4], "k": [[0], [-2], [-4]]}, b"lo")
    assert second == ([111, 11000], {"z": [1, 3], "k": [[-1], [-3]]}, b"lo")
