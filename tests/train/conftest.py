import pytest
import torch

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
