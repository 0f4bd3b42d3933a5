import socket
import subprocess
import sys
import tempfile

import pytest
import torch

from tests.chaos import forks
from tests.train import problem


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return problem.prepare(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _one_thread():
    """Tiny models gain nothing from a second thread, and on a busy machine lose much."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["ddp", "horovod"])
def strategy(request, ray_session):
    return request.param


@pytest.fixture(scope="session")
def _forking_python(ray_session):
    """A command that Ray can start a worker with, which forks a process that has already imported torch."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        serve = [sys.executable, "-m", forks.__name__, "--serve", str(listener.fileno())]
        with subprocess.Popen(serve, pass_fds=[listener.fileno()]) as server:
            yield f"env FORKS_SOCKET={address} {sys.executable} {forks.__file__} --as-python"
            server.kill()


@pytest.fixture
def forked_workers(_forking_python, monkeypatch):
    """For tests that must start workers of their own, since importing torch is most of what that costs."""
    import ray

    remote = ray.remote

    def forking(*arguments, **options):
        is_worker = "concurrency_groups" in options
        return remote(*arguments, **options, **{"runtime_env": {"py_executable": _forking_python}} if is_worker else {})

    monkeypatch.setattr(ray, "remote", forking)
