"""Everything that reaches into Ray's internals. A test fails when any of them changes."""

import contextlib
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from feedline._support.extras import require
from feedline._support.patching import replaced


def last_local_address() -> str | None:
    """Of the cluster that was last started on this machine, which may have ended since."""
    return _private("utils").read_ray_address()


def keeping_loopback() -> contextlib.AbstractContextManager[None]:
    """Stop Ray from swapping a loopback address for the machine's outward one.

    It reads the matching environment variable when it is imported, which the user may have done already.
    """
    return replaced(_private("ray_constants"), "ENABLE_RAY_CLUSTER", False)


@contextlib.contextmanager
def starting_embedded() -> Iterator[None]:
    """Within this block, `ray.init` starts a cluster that contacts nobody and outlives a signal to our group."""
    node, services = _private("node").Node, _private("services")
    with contextlib.ExitStack() as patches:
        # The API server asks cloud metadata addresses where it runs, even with the dashboard and usage statistics off.
        patches.enter_context(replaced(node, "start_api_server", _do_nothing))
        # The monitor is the autoscaler, which has nothing to do on one machine.
        patches.enter_context(replaced(node, "start_monitor", _do_nothing))
        # In a process group of their own, Ray's servers outlive a SIGTERM to ours while we checkpoint. Without fate
        # sharing, though, only the group would end them if we were killed.
        if _private("utils").detect_fate_sharing_support():
            patches.enter_context(replaced(services, "ConsolePopen", partial(services.ConsolePopen, process_group=0)))
        yield


def raylet_pid() -> int:
    """Of the cluster that this process started."""
    return _private("worker")._global_node.all_processes["raylet"][0].process.pid


def session_folder() -> str:
    """Where this node keeps the cluster's logs."""
    return _private("worker").global_worker.node.get_session_dir_path()


def is_client() -> bool:
    return "ray.util.client" in sys.modules and sys.modules["ray.util.client"].ray.is_connected()


@contextlib.contextmanager
def dask_on_ray() -> Iterator[Any]:
    """Ray's scheduler for Dask, with `persist` patched for it within this block alone."""
    dask, first = require("dask", "dask"), "ray.util.dask" not in sys.modules
    module = require("ray.util.dask", "ray")
    # Importing it patches `persist` for good, which is no concern of the user's other Dask code.
    before = (
        (module.dask_persist, module.dask_persist_mixin)
        if first
        else (dask.persist, dask.base.DaskMethodsMixin.persist)
    )
    module.patch_dask(module.ray_dask_persist, module.ray_dask_persist_mixin)
    try:
        yield module.ray_dask_get
    finally:
        module.patch_dask(*before)


def _private(module: str) -> Any:
    return require(f"ray._private.{module}", "ray")


def _do_nothing(*_: object, **__: object) -> None:
    pass
