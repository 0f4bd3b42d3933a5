"""Ray clusters for tests: the embedded one that most share, and private ones for scripts."""

import contextlib
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from feedline import RayBackend
from feedline._execution import ray_cluster


@pytest.fixture(scope="session")
def ray_session():
    """An embedded cluster, which stays up so that each later `connect` is free."""
    with ray_cluster.connect("local") as session:
        yield session


@pytest.fixture
def ray_backend(ray_session):
    """Makes backends on the shared cluster from their `trainer` settings, and shuts them down after the test."""
    with contextlib.ExitStack() as made:
        yield lambda **trainer: made.enter_context(RayBackend(trainer=trainer))


@contextlib.contextmanager
def script(folder, source, *, prefix=()):
    """Run Python source in `folder`, which is also its home, out of sight of any other cluster on this machine."""
    (folder / "script.py").write_text(textwrap.dedent(source))
    # Ray's socket paths must be short, and pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as scratch:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment.update(HOME=str(folder), RAY_TMPDIR=scratch, PYTHONPATH=str(Path(__file__).parents[1]))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*prefix, sys.executable, "script.py"], cwd=folder, env=environment, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()


def run_script(folder, source, *, prefix=()):
    with script(folder, source, prefix=prefix) as process:
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return subprocess.CompletedProcess(process.args, 0, stdout, stderr)


@contextlib.contextmanager
def local_cluster(cpus, **node_options):
    """Several nodes on loopback, one for each entry of `cpus`. Use it in a `script`: it changes the process."""
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    from ray._private import node, ray_constants
    from ray.cluster_utils import Cluster

    ray_constants.ENABLE_RAY_CLUSTER = False
    node.Node.start_api_server = lambda *_, **__: None  # It would ask cloud metadata addresses where it runs.
    cluster = Cluster()
    try:
        for count in cpus:
            cluster.add_node(num_cpus=count, node_ip_address="127.0.0.1", include_dashboard=False, **node_options)
        yield cluster
    finally:
        sys.modules["ray"].shutdown()
        cluster.shutdown()
