"""The internals of Ray that Feedline leans on. A patch of a name that Ray no longer calls would fail in silence."""

import inspect
import os

import psutil
import pytest

from feedline._execution import _ray_internals

pytestmark = pytest.mark.distributed


def test_ray_still_goes_through_each_name_that_is_patched():
    from ray._private import node, services

    head = inspect.getsource(node.Node.start_head_processes)
    assert "self.start_api_server(" in head
    assert "self.start_monitor(" in head
    assert "ConsolePopen(" in inspect.getsource(services.start_ray_process)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)


def test_an_embedded_cluster_has_only_the_servers_that_it_needs(ray_session):
    import ray

    assert set(ray._private.worker._global_node.all_processes) <= {"gcs_server", "raylet", "log_monitor", "reaper"}
    raylet = psutil.Process(_ray_internals.raylet_pid())
    assert raylet.name() == "raylet"
    assert os.getpgid(raylet.pid) != os.getpgrp()
    assert "logs" in os.listdir(_ray_internals.session_folder())
    assert not _ray_internals.is_client()


def test_dask_is_patched_only_within_the_block():
    import dask

    before = dask.persist, dask.base.DaskMethodsMixin.persist
    with _ray_internals.dask_on_ray():
        assert dask.persist is not before[0]
    assert (dask.persist, dask.base.DaskMethodsMixin.persist) == before
