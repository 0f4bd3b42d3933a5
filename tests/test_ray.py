"""Each case that starts a cluster runs in a process of its own, since a process has one connection to Ray."""

import http.server
import socket
import threading

import pytest

from feedline import _ray
from feedline._storage import Location
from feedline.errors import DataError, StorageError
from tests.cluster import run_script

pytestmark = pytest.mark.distributed


def test_sessions_are_counted_and_the_last_leaves_no_trace(tmp_path):
    done = run_script(
        tmp_path,
        """
        import os, signal, psutil, ray
        from feedline import _ray

        stale = ray._private.utils.get_ray_address_file(None)
        os.makedirs(os.path.dirname(stale))
        with open(stale, "w") as file:
            file.write("127.0.0.1:1")
        environment, handler = dict(os.environ), signal.getsignal(signal.SIGTERM)
        first, second = _ray.connect(), _ray.connect()
        assert first.embedded and second.embedded
        assert dict(os.environ) == environment | {"RAY_USAGE_STATS_ENABLED": "0"}
        assert _ray.cluster_resources().nodes == 1
        first.close()
        first.close()
        assert ray.get(ray.remote(lambda: (__import__("feedline").__name__, os.environ["HOME"])).remote()) == (
            "feedline", os.environ["HOME"]
        )
        children = psutil.Process().children(recursive=True)
        second.close()
        assert not _ray.is_connected()
        assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == (environment, handler)
        psutil.wait_procs(children, timeout=20)
        assert all(not child.is_running() or child.status() == "zombie" for child in children)
        """,
    )
    assert done.stdout == ""
    assert [line for line in done.stderr.splitlines() if "authentication token" not in line] == []


def test_other_peoples_clusters_are_joined_and_left_running(tmp_path):
    run_script(
        tmp_path,
        """
        import os, pytest, ray
        from feedline import _ray
        from tests.cluster import local_cluster

        with local_cluster(cpus=[1, 2]) as cluster:
            with _ray.connect(cluster.address) as session:
                assert not session.embedded
                assert _ray.cluster_resources() == _ray.ClusterResources(cpus=3, gpus=0, nodes=2)
                _ray.check_shared(_ray.Location.of("new"))
                assert not os.path.exists("new")
                # Each process has a /proc/self of its own: a path that only the driver sees.
                with pytest.raises(_ray.StorageError, match="2 of the cluster's 2 nodes.*Use shared storage"):
                    _ray.check_shared(_ray.Location.of(f"/proc/self/task/{os.getpid()}"), writable=False)
            assert not _ray.is_connected()

            ray._private.utils.write_ray_address(cluster.address, None)
            ours = _ray.connect()
            assert not ours.embedded and _ray.cluster_resources().nodes == 2
            ray.shutdown()
            ray.init(cluster.address)
            ours.close()
            _ray.connect().close()
            assert ray.is_initialized()
            ray.shutdown()
        """,
    )


def test_an_address_where_no_cluster_answers_is_refused(tmp_path):
    with socket.socket() as closed, http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as web:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=web.handle_request, daemon=True).start()
        run_script(
            tmp_path,
            f"""
            import os, pytest
            from feedline import _ray

            for port in ({closed.getsockname()[1]}, {web.server_port}):
                with pytest.raises(_ray.ClusterError, match=f"No Ray cluster answers at 127.0.0.1:{{port}}"):
                    _ray.connect(f"127.0.0.1:{{port}}")
            with pytest.raises(_ray.ClusterError, match="No Ray cluster is running"):
                _ray.connect("auto")
            os.environ["RAY_ADDRESS"] = "no-port"
            with pytest.raises(_ray.ClusterError, match="'no-port' is not a Ray address"):
                _ray.connect()
            assert not _ray.is_connected()
            """,
        )


def test_a_tasks_feedline_error_is_unwrapped(ray_session):
    import ray

    @ray.remote
    def fail(error, depth):
        if depth:
            ray.get(fail.remote(error, depth - 1))
        raise error

    with pytest.raises(DataError, match=r"^Bad data\.$") as caught, _ray.unwrapping():
        ray.get(fail.remote(DataError("Bad data."), 1))
    assert type(caught.value) is DataError
    with pytest.raises(ray.exceptions.RayTaskError), _ray.unwrapping():
        ray.get(fail.remote(KeyError(), 0))


def test_the_drivers_memory_is_not_shared_even_on_one_node(ray_session, tmp_path):
    _ray.check_shared(Location.of(tmp_path))
    with pytest.raises(StorageError, match=r"cannot see memory://.*Use shared storage"):
        _ray.check_shared(Location.of("memory://cache"))


def test_frames_end_with_their_cluster_and_the_next_one_works(tmp_path):
    run_script(
        tmp_path,
        """
        import pandas as pd, pytest, ray
        from feedline import FeedlineError, RayBackend

        for _ in range(2):
            with RayBackend("modin") as modin, RayBackend("dask") as dask:
                frames = [each.df_engine.from_pandas(pd.DataFrame({"x": [1, 2, 3]})) for each in (modin, dask)]
                held = dask.df_engine.persist(frames[1])
                assert frames[0]["x"].sum() == 6
            with pytest.raises(FeedlineError, match="has been shut down"):
                held.compute()
            assert not ray.is_initialized()
        """,
    )


def test_an_embedded_cluster_outlives_a_signal_to_the_process_group(tmp_path):
    run_script(
        tmp_path,
        """
        import os, signal, time, ray
        from feedline import _ray

        if os.getpgrp() != os.getpid():
            os.setpgrp()
        with _ray.connect():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.killpg(os.getpid(), signal.SIGTERM)
            time.sleep(1)
            assert ray.get(ray.remote(lambda: 7).remote(), timeout=20) == 7
        """,
    )
