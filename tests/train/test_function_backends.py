"""The function API where a test needs workers of its own."""

import numpy as np
import pytest
import torch

from feedline import train
from feedline.errors import ClusterError, ConfigError
from tests.cluster import run_script
from tests.train.own_loop import ROWS, descend, from_shard, single_process_weights

pytestmark = pytest.mark.distributed


class Announcing(train.Backend):
    def on_start(self, worker_group, backend_config):
        backend_config.events.append(("start", worker_group.execute(train.world_rank)))

    def on_shutdown(self, worker_group, backend_config):
        backend_config.events.append(("shutdown", worker_group.execute_single(1, train.world_size)))


class AnnouncingConfig(train.BackendConfig):
    backend_cls = Announcing

    def __init__(self):
        self.events = []


def test_a_users_backend_and_lazy_data_on_a_full_cluster(ray_session, tmp_path):
    import ray.data

    def train_func():
        return [row["id"] for row in train.get_dataset_shard().iter_rows()]

    config, cpus = AnnouncingConfig(), {"CPU": ray.cluster_resources()["CPU"] / 2}
    with train.Trainer(config, 2, resources_per_worker=cpus, logdir=tmp_path) as full:
        lazy = ray.data.range(5).map(lambda row: {"id": row["id"] * 10})
        assert full.run(train_func, dataset=lazy) == [[0, 20, 40], [10, 30]]
        with pytest.raises(ValueError, match="'loss' is not among"):
            full.run(lambda: train.save_checkpoint(epoch=1), checkpoint_strategy=train.CheckpointStrategy(1, "loss"))
    assert config.events == [("start", [0, 1]), ("shutdown", 2), ("start", [0, 1])]
    with pytest.raises(ClusterError, match="999 worker"):
        train.Trainer("torch", 999).start()


def test_horovod_ends_with_the_single_process_weights(forked_workers, tmp_path):
    def train_func():
        import horovod.torch as hvd

        hvd.init()
        with pytest.raises(ConfigError, match="wrap_ddp=False"):
            train.torch.prepare_model(torch.nn.Linear(1, 1))

        def wrap(model, optimizer):
            return model, hvd.DistributedOptimizer(optimizer, model.named_parameters())

        assert (hvd.rank(), hvd.size()) == (train.world_rank(), 2)
        return descend(from_shard(train.get_dataset_shard(), 2), wrap)

    with train.Trainer(train.horovod.HorovodConfig(), 2, logdir=tmp_path) as trainer:
        for weights in trainer.run(train_func, dataset=ROWS):
            torch.testing.assert_close(weights, single_process_weights(), rtol=0, atol=1e-5)
        with pytest.raises(ZeroDivisionError, match="rank 1"):
            trainer.run(lambda: 1 / (1 - train.world_rank()))


def test_a_worker_group_is_made_of_the_users_class(forked_workers):
    import ray

    class Summer:
        def __init__(self, start, *, step):
            self.value = torch.tensor(start + step * torch.distributed.get_rank())

        def total(self):
            torch.distributed.all_reduce(self.value)
            return self.value.item()

    workers = train.Trainer("torch", 2).to_worker_group(Summer, 10, step=1)
    try:
        assert ray.get([workers[rank].total.remote() for rank in range(len(workers))]) == [21, 21]
    finally:
        workers.shutdown()
    with pytest.raises(RuntimeError, match="shut down"):
        workers[0]


def test_trials_run_under_ray_tune(ray_session, tmp_path):
    import ray
    from ray import tune

    def train_func(config):
        rows = train.get_dataset_shard().count()
        for epoch in range(3):
            train.report(score=np.float32(config["scale"] * epoch * rows), workers=train.world_size())
            train.save_checkpoint(epoch=epoch)

    # Each trial needs the whole cluster, so it must train in the room that Tune reserved for it.
    trainer = train.Trainer(train.BackendConfig(), 2, resources_per_worker={"CPU": ray.cluster_resources()["CPU"] / 2})
    try:
        results = tune.Tuner(
            trainer.to_tune_trainable(train_func, ROWS),
            param_space={"scale": tune.grid_search([1, 2])},
            run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
        ).fit()
    finally:
        trainer.shutdown()
    assert not results.errors
    best = results.get_best_result("score", "max")
    assert (best.config["scale"], best.metrics["workers"]) == (2, 2)
    assert best.metrics_dataframe["score"].tolist() == [0, 330, 660]
    assert train.Trainer.load_checkpoint_from_path(best.checkpoint.path)["epoch"] == 2


def test_two_nodes_share_files_and_give_up_after_max_retries(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    source = """
        import os
        import pytest
        from feedline import train
        from tests.cluster import local_cluster

        def train_func():
            train.save_checkpoint(epoch=1)
            return train.local_rank(), sum(row["y"] for row in train.get_dataset_shard().iter_rows())

        with local_cluster([1, 1]) as cluster:
            os.environ["RAY_ADDRESS"] = cluster.address
            # A whole node each: Ray only tries to spread workers that could share one.
            options = {"resources_per_worker": {"CPU": 1}, "logdir": "memory://logs", "max_retries": 0}
            with train.Trainer(train.BackendConfig(), 2, **options) as trainer:
                print(*(value for result in trainer.run(train_func, dataset="rows.csv") for value in result))
                assert trainer.load_checkpoint_from_path(trainer.latest_checkpoint_dir)["epoch"] == 1
                with pytest.raises(train.WorkersLostError, match="max_retries"):
                    trainer.run(lambda: os._exit(1))
    """
    printed = run_script(tmp_path, source).stdout.splitlines()[0]
    assert list(map(float, printed.split())) == pytest.approx([0, ROWS.y[::2].sum(), 0, ROWS.y[1::2].sum()])
