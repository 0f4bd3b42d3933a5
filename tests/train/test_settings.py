import subprocess
import sys

import pytest

from feedline._workers._horovod_build import install_horovod
from feedline._workers._scaling import Scaling
from feedline._workers._watchdog import Watchdog
from feedline.errors import ConfigError, FeedlineError
from feedline.models import TrainerSettings
from feedline.train import WorkersLostError


@pytest.mark.parametrize(("rows", "batch_size"), [(2, 32), (22_793, 128), (10**9, 1024)])
def test_the_batch_size_follows_the_rows(rows, batch_size):
    assert (
        TrainerSettings.parse({"batch_size": "auto"}, "trainer").settled(rows=rows, validated=True).batch_size
        == batch_size
    )


def test_only_an_open_ended_run_stops_early_by_default():
    def patience(**given):
        return TrainerSettings(**given).settled(rows=10, validated=True).early_stop

    assert patience() > 0
    assert (patience(epochs=20), patience(early_stop=-1), patience(epochs=20, early_stop=2)) == (-1, -1, 2)


def test_horovods_names_are_accepted():
    scaling = Scaling.parse(
        {"cpus_per_worker": 2, "gpus_per_worker": 1, "nics": ["lo"], "ssh_port": 22}, "horovod_kwargs"
    )
    assert (scaling.worker_resources(), scaling.nics) == ({"CPU": 2, "GPU": 1}, {"lo"})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"num_worker": 2}, "Did you mean 'num_workers'"),
        ({"strategy": "fsdp"}, r"trainer\.strategy.*'ddp'"),
        ({"num_workers": 2, "min_workers": 3}, r"min_workers \(3\) is more than num_workers \(2\)"),
        ({"use_gpu": False, "resources_per_worker": {"GPU": 1}}, "use_gpu is False"),
    ],
)
def test_bad_scaling_is_named(values, message):
    with pytest.raises(ConfigError, match=message):
        Scaling.parse(values, "trainer")


@pytest.mark.distributed
def test_the_driver_needs_no_framework_to_check_a_config():
    code = (
        "import sys, feedline.train._trainer, feedline.predict;"
        "assert not {'torch', 'ray', 'horovod', 'safetensors'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_building_horovod_without_cmake_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FeedlineError, match=r"needs cmake.*apt-get install cmake"):
        install_horovod(tmp_path)


@pytest.mark.parametrize(
    ("seconds_between_checks", "beats", "verdict"),
    [
        pytest.param(1, lambda t: {0: t, 1: 1}, None, id="one waits for another"),
        pytest.param(1, lambda t: {0: 0}, None, id="still starting"),
        pytest.param(1, lambda t: {0: 1, 1: 1}, "none has advanced for 5 s", id="all stuck"),
        pytest.param(1, lambda t: {0: t, 1: 1} if t == 1 else {0: t}, "rank 1 timed out", id="one silent"),
        pytest.param(999, lambda t: {0: t, 1: t} if t % 2 else {}, None, id="the driver was suspended"),
    ],
)
def test_the_watchdog_tells_waiting_from_hanging(seconds_between_checks, beats, verdict):
    def watch():
        watchdog = Watchdog(2, 5, clock=iter(range(0, 10**6, seconds_between_checks)).__next__)
        for tick in range(1, 30):
            for rank, count in beats(tick).items():
                watchdog.heard(rank, count)
            watchdog.check()

    if verdict is None:
        watch()
    else:
        with pytest.raises(WorkersLostError, match=verdict):
            watch()
