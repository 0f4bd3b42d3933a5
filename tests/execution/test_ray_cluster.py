"""Each case that starts a cluster runs in a process of its own, since a process has one connection to Ray."""

import http.server
import socket
import threading

import pytest

from feedline._execution import ray_cluster
from feedline._storage import Location
from feedline.errors import DataError, StorageError
from tests.cluster import run_script

pytestmark = pytest.mark.distributed


def test_sessions_are_counted_and_the_last_leaves_no_trace(tmp_path):
    done = run_script(
        tmp_path,
        """
        import os, signal, psutil, pytest, ray
        from feedline import RayBackend
        from feedline._execution import ray_cluster

        stale = ray._private.utils.get_ray_address_file(None)
        os.makedirs(os.path.dirname(stale))
        with open(stale, "w") as file:
            file.write("127.0.0.1:1")
        environment, handler = dict(os.environ), signal.getsignal(signal.SIGTERM)
        first, second = ray_cluster.connect(), ray_cluster.connect()
        assert first.embedded and second.embedded
        assert dict(os.environ) == environment | {"RAY_USAGE_STATS_ENABLED": "0"}
        assert ray_cluster.cluster_resources().nodes == 1
        with pytest.raises(ray_cluster.ClusterError, match="127.0.0.1:1: this process is connected to an embedded"):
            RayBackend(address="127.0.0.1:1").initialize()
        port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
        for same in ("auto", "local", f"127.0.0.1:{port}", f"localhost:{port}"):
            ray_cluster.connect(same).close()
        first.close()
        first.close()
        assert ray.get(ray.remote(lambda: (__import__("feedline").__name__, os.environ["HOME"])).remote()) == (
            "feedline", os.environ["HOME"]
        )
        children = psutil.Process().children(recursive=True)
        second.close()
        assert not ray_cluster.is_connected()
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
        from feedline._execution import ray_cluster
        from tests.cluster import local_cluster

        with local_cluster(cpus=[1, 2]) as cluster:
            with ray_cluster.connect(cluster.address) as session:
                assert not session.embedded
                assert ray_cluster.cluster_resources() == ray_cluster.ClusterResources(cpus=3, gpus=0, nodes=2)
                ray_cluster.check_shared(ray_cluster.Location.of("new"))
                assert not os.path.exists("new")
                # Each process has a /proc/self of its own: a path that only the driver sees.
                with pytest.raises(ray_cluster.StorageError, match="2 of the cluster's 2 nodes.*Use shared storage"):
                    ray_cluster.check_shared(ray_cluster.Location.of(f"/proc/self/task/{os.getpid()}"), writable=False)
            assert not ray_cluster.is_connected()

            ray._private.utils.write_ray_address(cluster.address, None)
            ours = ray_cluster.connect()
            assert not ours.embedded and ray_cluster.cluster_resources().nodes == 2
            ray.shutdown()
            ray.init(cluster.address)
            ours.close()
            ray_cluster.connect().close()
            assert ray.is_initialized()
            ray.shutdown()
        """,
    )


def test_ray_client_prepares_data_and_is_refused_for_training(tmp_path):
    run_script(
        tmp_path,
        """
        import socket, subprocess, sys, time
        import pandas as pd, pytest
        from feedline import FeedlineError, RayBackend
        from feedline._execution.ray_cluster import _answers
        from feedline.train import Trainer
        from tests.cluster import local_cluster

        with local_cluster(cpus=[2]) as cluster:
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            flags = ["--mode=legacy", "--host=127.0.0.1", f"--port={port}", f"--address={cluster.address}"]
            with subprocess.Popen([sys.executable, "-m", "ray.util.client.server", *flags]) as server:
                try:
                    while not _answers(address := f"ray://127.0.0.1:{port}") and server.poll() is None:
                        time.sleep(0.2)
                    with RayBackend(address=address, cache_dir="cache") as backend:
                        frame = pd.DataFrame({"x": [0.5, 1.5] * 10, "y": [0, 1] * 10})
                        assert len(backend.preprocess(frame, {"output_features": [{"name": "y"}]}).train) == 14
                        for begin in (backend.create_trainer, Trainer("torch", 1).start):
                            with pytest.raises(FeedlineError, match="Ray Client.*ray job submit"):
                                begin()
                finally:
                    server.kill()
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
            from feedline._execution import ray_cluster

            for port in ({closed.getsockname()[1]}, {web.server_port}):
                with pytest.raises(ray_cluster.ClusterError, match=f"No Ray cluster answers at 127.0.0.1:{{port}}"):
                    ray_cluster.connect(f"127.0.0.1:{{port}}")
            with pytest.raises(ray_cluster.ClusterError, match="No Ray cluster is running"):
                ray_cluster.connect("auto")
            os.environ["RAY_ADDRESS"] = "no-port"
            with pytest.raises(ray_cluster.ClusterError, match="'no-port' is not a Ray address"):
                ray_cluster.connect()
            assert not ray_cluster.is_connected()
            """,
        )


def test_a_tasks_feedline_error_is_unwrapped(ray_session):
    import ray

    @ray.remote
    def fail(error, depth):
        if depth:
            ray.get(fail.remote(error, depth - 1))
        raise error

    with pytest.raises(DataError, match=r"^Bad data\.$") as caught, ray_cluster.unwrapping():
        ray.get(fail.remote(DataError("Bad data."), 1))
    assert type(caught.value) is DataError
    with pytest.raises(ray.exceptions.RayTaskError), ray_cluster.unwrapping():
        ray.get(fail.remote(KeyError(), 0))


def test_the_drivers_memory_is_not_shared_even_on_one_node(ray_session, tmp_path):
    ray_cluster.check_shared(Location.of(tmp_path))
    with pytest.raises(StorageError, match=r"cannot see memory://.*Use shared storage"):
        ray_cluster.check_shared(Location.of("memory://cache"))


def test_the_one_node_of_a_joined_cluster_is_asked_what_it_sees(ray_session, tmp_path, monkeypatch):
    monkeypatch.setattr(ray_cluster._connection, "embedded", False)
    ray_cluster.check_shared(Location.of(tmp_path))
    monkeypatch.chdir(tmp_path)  # Each process has a /proc/self of its own, so this folder is the driver's alone.
    with pytest.raises(StorageError, match=r"1 of the cluster's 1 nodes .* cannot see /proc/self/cwd/out"):
        ray_cluster.check_shared(Location.of("/proc/self/cwd/out"))
    assert not list(tmp_path.iterdir())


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
        from feedline._execution import ray_cluster

        if os.getpgrp() != os.getpid():
            os.setpgrp()
        with ray_cluster.connect():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.killpg(os.getpid(), signal.SIGTERM)
            time.sleep(1)
            assert ray.get(ray.remote(lambda: 7).remote(), timeout=20) == 7
        """,
    )
