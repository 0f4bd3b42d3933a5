"""Faults that need a cluster of their own."""

import os
import signal

import psutil
import pytest

from tests.cluster import run_script, script
from tests.train.problem import assert_weights, plain_torch, trainer
from tests.train.processes import wait_until, wait_until_gone

pytestmark = pytest.mark.distributed

SLOW_DRIVER = """
import os, time
from tests.train.problem import prepare, trainer

os.setpgid(0, 0)
slow = trainer("ddp", checkpoint_every=5, config={"watch": lambda _: time.sleep(0.5)})
slow.train(prepare("cache").train, save_path="run")
"""


@pytest.mark.parametrize("ending", ["killed", "ctrl-c"])
def test_a_driver_that_ends_leaves_no_process_and_can_resume(data, tmp_path, ending):
    with script(tmp_path, SLOW_DRIVER) as driver:
        wait_until(lambda: (tmp_path / "run/checkpoints/step-5").exists(), "there is a checkpoint", 200)
        children = [child.pid for child in psutil.Process(driver.pid).children(recursive=True)]
        if ending == "killed":
            driver.kill()
        else:  # A terminal signals the whole process group.
            os.killpg(driver.pid, signal.SIGINT)
            assert "resume=True" in driver.communicate()[1]
        wait_until_gone(children, seconds=30)
    resumed = trainer()
    resumed.train(data.train, save_path=tmp_path / "run", resume=True)
    assert resumed.resumed_from_step > (4 if ending == "killed" else 5)
    assert_weights(resumed, plain_torch(data.train)[0], 1e-5)


def test_with_min_workers_training_outlives_a_node(tmp_path):
    run_script(
        tmp_path,
        """
        from feedline._execution import ray_cluster
        from feedline.train import TrainingCallback
        from tests.cluster import local_cluster
        from tests.train.problem import assert_weights, plain_torch, prepare, trainer

        class RemoveNode(TrainingCallback):
            workers = []

            def handle_result(self, results, **info):
                self.workers.append(len(results))
                if results[0]["epoch"] == 2:
                    cluster.remove_node(next(iter(cluster.worker_nodes)))

        data = prepare("cache")
        with local_cluster(cpus=[1, 1]) as cluster, ray_cluster.connect(cluster.address):
            scaling = {"min_workers": 1, "resources_per_worker": {"CPU": 1}}
            trained = trainer("ddp", None, scaling=scaling, callbacks=[RemoveNode()])
            trained.train(data.train)
        assert RemoveNode.workers == [2, 2, 1, 1, 1]
        assert_weights(trained, plain_torch(data.train)[0], 1e-5)
        """,
    )


def test_each_worker_gets_its_own_gpu_and_sees_its_neighbours(tmp_path):
    """Ray takes a node's word for its GPUs, so placement can be tested without any."""
    run_script(
        tmp_path,
        """
        import os, pytest, threading
        from feedline import FeedlineError, RayBackend
        from feedline._workers import _gpus
        from feedline._execution import ray_cluster
        from feedline.train import BackendConfig
        from feedline._workers._context import current
        from feedline._workers._executor import Executor
        from feedline._workers._scaling import Scaling
        from tests.cluster import local_cluster

        def place():
            return current().local_rank, current().gpu, os.environ["CUDA_VISIBLE_DEVICES"]

        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        with local_cluster(cpus=[1, 1], num_gpus=2) as cluster, ray_cluster.connect(cluster.address):
            import ray

            with Executor(Scaling(use_gpu=True), BackendConfig()) as executor:
                places = executor.group.execute(place)
                assert places == [(0, 0, "0,1"), (1, 1, "0,1")] * 2, places

            # This torch is built for CPUs, so it can no more use them than it could Apple's.
            assert Scaling(num_workers=2).worker_resources() == {"CPU": 0.5}
            with pytest.raises(FeedlineError, match="a GPU that torch .* cannot use"):
                Executor(Scaling(use_gpu=True, num_workers=1, strategy="ddp")).start()
            with RayBackend(trainer={"use_gpu": True}) as backend:
                assert backend.num_training_workers == 4
                backend.initialize_pytorch(gpus=-1)
                assert backend.num_training_workers == 2

            # As if the nodes had reported other builds.
            nodes = [node["NodeID"] for node in ray_cluster.live_nodes()]
            for horovod, strategy in ((False, "ddp"), (True, "horovod")):
                _gpus._support_by_node.update(dict.fromkeys(nodes, _gpus.GpuSupport(torch=True, horovod=horovod)))
                assert (Scaling().chosen_strategy(), Scaling().worker_resources()["GPU"]) == (strategy, 1)
                too_many = Scaling(num_workers=5)
                assert (too_many.chosen_strategy(), too_many.worker_resources()) == ("horovod", {"CPU": 0.5})

            # Workers without a GPU get a node each, even if one node is still being vacated.
            leaving = ray.util.placement_group([{"CPU": 1}])
            assert leaving.wait(60)
            threading.Timer(0.5, ray.util.remove_placement_group, [leaving]).start()
            with Executor(Scaling(use_gpu=False), BackendConfig()) as executor:
                places = executor.group.execute(place)
                assert places == [(0, None, "")] * 2, places
        """,
    )
