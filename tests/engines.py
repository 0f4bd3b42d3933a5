"""One `backend` fixture and one `engine` fixture, so that no test is written for one engine alone."""

import pytest

import feedline

SETUPS = [
    "pandas",
    *(pytest.param(name, marks=pytest.mark.distributed) for name in ("dask", "dask-cluster", "dask-on-ray", "modin")),
]


@pytest.fixture(scope="session")
def dask_cluster():
    """The address of a real `distributed` scheduler with two worker processes, on loopback."""
    import dask
    from distributed import LocalCluster

    # It lives for the whole session, and with Dask's own intervals an idle worker takes a tenth of a core.
    quiet = {
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "60s",
        "distributed.worker.memory.monitor-interval": "60s",
        "distributed.worker.profile.enabled": False,
    }
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with dask.config.set(quiet):
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster:
        yield cluster.scheduler_address


@pytest.fixture(params=SETUPS)
def make_backend(request, tmp_path_factory):
    """Makes started backends of one kind, each with an empty cache unless it is given one."""
    made = []

    def make(parallelism=3, **options):
        options.setdefault("cache_dir", tmp_path_factory.mktemp("cache"))
        processor = {"parallelism": parallelism}
        if request.param == "pandas":
            backend = feedline.LocalBackend(processor, **options)
        elif request.param == "dask":
            backend = feedline.DaskBackend(processor, **options)
        elif request.param == "dask-cluster":
            backend = feedline.DaskBackend(processor, address=request.getfixturevalue("dask_cluster"), **options)
        else:
            request.getfixturevalue("ray_session")
            backend = feedline.RayBackend(processor | {"type": request.param.partition("-")[0]}, **options)
        made.append(backend)
        backend.initialize()
        return backend

    yield make
    for backend in reversed(made):
        backend.shutdown()


@pytest.fixture
def backend(make_backend):
    return make_backend()


@pytest.fixture
def engine(backend):
    return backend.df_engine


@pytest.fixture
def local(tmp_path_factory):
    """A `LocalBackend` with an empty cache: the reference that the others are held to."""
    with feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("local-cache")) as backend:
        yield backend
