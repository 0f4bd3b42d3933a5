import pytest

from tests.train import problem


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return problem.prepare(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=["ddp", "horovod"])
def strategy(request, ray_session):
    return request.param
