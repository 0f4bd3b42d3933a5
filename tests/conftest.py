import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from feedline.models import MODELS
from feedline.preprocessing import FEATURES
from feedline.split import SPLITTERS

pytest_plugins = [
    "tests.servers",
    "tests.cluster",
    "tests.engines",
    "tests.spark",
    "tests.no_skips",
    "tests.storage.faults",
]

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    SPARK_LOCAL_IP="127.0.0.1",
    OMP_WAIT_POLICY="passive",  # spinning threads starve the many small processes that tests start
)

# A shell's background job starts with Ctrl-C ignored, which training respects, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Importing torch or TensorFlow makes millions of objects, and no garbage.
gc.set_threshold(50_000)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public files, which lies beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the public data sets are not in ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keep the default cache folder out of the user's home."""
    os.environ["FEEDLINE_CACHE_DIR"] = str(tmp_path_factory.mktemp("default-cache"))


@pytest.fixture
def registries_restored(monkeypatch):
    """Forgets the feature types, splitters and model types that a program registers."""
    for registry in (FEATURES, SPLITTERS, MODELS):
        monkeypatch.setattr(registry, "_classes", dict(registry._classes))


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Two stages of `make test` run on two processes, unless `-n` says otherwise. Each has its own shared clusters."""
    if hasattr(config, "workerinput"):
        # So that neither finds the other's Ray, and joins it.
        with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as os.environ["RAY_TMPDIR"]:
            return (yield)
    side_by_side = config.option.markexpr in ("not distributed", "distributed and not alone")
    if side_by_side and getattr(config.option, "numprocesses", 0) is None and not config.option.usepdb:
        config.option.numprocesses, config.option.dist = 2, "loadfile"
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # each process has one core
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that needs the S3 server says so by its fixtures."""
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        stores = (str(params.get(name)) for name in ("failing_store", "folder"))
        if "s3_endpoint" in getattr(item, "fixturenames", ()) or any(store.startswith("s3") for store in stores):
            item.add_marker("distributed")


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Every collection of garbage, which each `prune` asks for, would otherwise walk all the imported modules."""
    gc.collect()
    gc.freeze()
