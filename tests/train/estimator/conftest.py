import pytest

from tests.train.estimator import task


@pytest.fixture(scope="package", params=["ray", "horovod"])
def _started(request, ray_session, tmp_path_factory):
    with task.estimator(backend=request.param, workers_per_node=3) as estimator:
        yield estimator, estimator.save(tmp_path_factory.mktemp("estimator") / "untrained")


@pytest.fixture
def estimator(_started):
    """An untrained estimator on three workers, which tests share because starting them is slow."""
    estimator, untrained = _started
    estimator.load(untrained)
    return estimator
