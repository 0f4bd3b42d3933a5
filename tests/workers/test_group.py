import os
import signal
import threading
import time

import pytest

from feedline._workers._context import current
from feedline._workers._executor import Executor, Restarted
from feedline._workers._scaling import Scaling
from feedline.errors import ClusterError, ConfigError, DataError, TrainingError
from feedline.train import Backend, BackendConfig, WorkerError, WorkersLostError
from tests.train.processes import first_time, wait_until, wait_until_gone

pytestmark = [pytest.mark.distributed, pytest.mark.usefixtures("ray_session")]


def plain(workers=2, *, max_retries=3, config=None, setup=None, **scaling):
    return Executor(
        Scaling(num_workers=workers, **scaling), config or BackendConfig(), max_retries=max_retries, setup=setup
    )


def run(executor, func):
    messages = []
    return executor.run(lambda: func, lambda rank, message: messages.append((rank, message))), messages


def test_workers_know_their_places_and_leave_nothing_behind():
    import ray

    with plain(3, setup=lambda: os.environ.update(GREETING="hello")) as executor:
        group = executor.group
        assert len(group) == 3
        assert group.execute(lambda n: (current().rank * n, current().world_size), 10) == [(0, 3), (10, 3), (20, 3)]
        assert group.execute_single(2, lambda: (current().local_rank, os.environ["GREETING"])) == (2, "hello")
        assert ray.get(group.execute_async(lambda: current().rank)) == [0, 1, 2]
        with pytest.raises(ConfigError, match="no worker 3"):
            group.execute_single(3, print)
        pids = group.execute(os.getpid)
    wait_until_gone(pids)
    wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], "the CPUs are free")
    with pytest.raises(TrainingError, match="not running"):
        group.execute(print)


def test_messages_arrive_in_order_and_a_sender_can_wait_for_the_driver(tmp_path):
    def talk():
        for number in range(50):
            current().send(number)
        current().send("write", wait=True)
        return (tmp_path / str(current().rank)).exists()

    heard = {0: [], 1: []}

    def listen(rank, message):
        heard[rank].append(message)
        if message == "write":
            time.sleep(0.2)
            (tmp_path / str(rank)).touch()

    with plain() as executor:
        assert executor.run(lambda: talk, listen) == [True, True]
    assert heard[0] == heard[1] == [*range(50), "write"]


def test_an_exception_stops_everyone_is_not_retried_and_keeps_its_class(tmp_path):
    def fail_on_one():
        if current().rank == 1:
            raise KeyError("no such thing")
        time.sleep(600)

    def refuse():
        raise DataError("Bad data.")

    with plain() as executor:
        pids = executor.group.execute(os.getpid)
        with pytest.raises(KeyError, match=r"(?s)rank 1.*in fail_on_one.*no such thing") as caught:
            run(executor, fail_on_one)
        assert isinstance(caught.value, WorkerError)
        assert (caught.value.rank, executor.restarts) == (1, 0)
        wait_until_gone(pids)
        assert run(executor, lambda: current().rank)[0] == [0, 1]
        lock = threading.Lock()
        with pytest.raises(ConfigError, match="cannot be sent to the workers"):
            run(executor, lambda: lock)
        with pytest.raises(DataError, match=r"^Bad data\.$"):
            run(executor, refuse)


def test_unfinished_work_never_blocks_what_comes_next():
    class Tidy(Backend):
        def on_shutdown(self, worker_group, backend_config):
            worker_group.execute(os.getpid)

    class Config(BackendConfig):
        backend_cls = Tidy

    def linger():
        current().send("begun")
        time.sleep(600)

    with plain(config=Config()) as executor:
        abandoned, also_abandoned = executor.stream(lambda: linger), executor.stream(lambda: linger)
        next(abandoned)
        assert run(executor, lambda: current().rank)[0] == [0, 1]
        abandoned.close()
        with pytest.raises(ZeroDivisionError, match="rank 0"):
            executor.group.execute(lambda: time.sleep(600 / current().rank))
        assert len(executor.group) == 0
        next(also_abandoned)
    with pytest.raises(TrainingError, match="have been stopped"):
        next(also_abandoned)


def test_a_killed_worker_restarts_the_group_through_the_backend(tmp_path):
    events = []

    class Recording(Backend):
        def on_start(self, worker_group, backend_config):
            events.append(("start", len(worker_group)))

        def on_shutdown(self, worker_group, backend_config):
            events.append(("shutdown", len(worker_group)))

        def handle_failure(self, worker_group, failed_worker_indexes, backend_config):
            events.append(("failure", failed_worker_indexes))
            super().handle_failure(worker_group, failed_worker_indexes, backend_config)

    class Config(BackendConfig):
        backend_cls = Recording

    def die_once():
        if current().rank == 1 and first_time(tmp_path / "died"):
            os.kill(os.getpid(), signal.SIGKILL)
        return current().rank

    with plain(config=Config()) as executor:
        results, messages = run(executor, die_once)
    assert results == [0, 1]
    assert [type(message) for _, message in messages] == [Restarted]
    assert events == [("start", 2), ("failure", [1]), ("start", 2), ("shutdown", 2)]


def test_restarts_end_at_max_retries():
    with (
        plain(1, max_retries=1) as executor,
        pytest.raises(WorkersLostError, match=r"rank 0.*died.*1 restart.*max_retries"),
    ):
        run(executor, lambda: os._exit(1))


@pytest.mark.parametrize(
    "freeze", [lambda: os.kill(os.getpid(), signal.SIGSTOP), lambda: time.sleep(600)], ids=["stopped", "stuck"]
)
@pytest.mark.alone
def test_a_frozen_worker_times_out_and_is_ended(tmp_path, freeze):
    def freeze_once():
        current().beat()
        current().send("begun", wait=True)
        if current().rank == 1 and first_time(tmp_path / "froze"):
            freeze()

    with plain(timeout_s=3) as executor:
        pids = executor.group.execute(os.getpid)
        _, messages = run(executor, freeze_once)
        assert ["timed out" in message.cause for _, message in messages if isinstance(message, Restarted)] == [True]
        wait_until_gone(pids)


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ({"workers": 5000}, r"5000 worker.*2500 CPU in all.*has \d+ CPU"),
        ({"workers": 1, "resources_per_worker": {"GPU": 64}}, r"64 GPU.*has .* \d+ GPU"),
        ({"workers": 2, "resources_per_worker": {"abacus": 1}}, r"2 abacus in all.*has .* 0 abacus"),
    ],
)
def test_a_request_that_can_never_be_met_is_refused_with_both_numbers(scaling, message):
    with pytest.raises(ClusterError, match=message):
        plain(**scaling).start()


@pytest.mark.alone
def test_busy_resources_time_out_unless_fewer_workers_will_do():
    import ray

    half = {"CPU": ray.cluster_resources()["CPU"] / 2}
    with plain(1, resources_per_worker=half):
        with pytest.raises(ClusterError, match="no room for 2 worker"):
            plain(2, resources_per_worker=half, placement_group_timeout_s=1).start()
        with plain(2, resources_per_worker=half, min_workers=1) as executor:
            assert executor.group.execute(lambda: current().world_size) == [1]
