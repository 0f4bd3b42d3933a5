"""Reserve room for a group of workers, or say why there is none. Left to itself, Ray would wait for ever."""

import time
from collections.abc import Mapping
from typing import Any

from feedline._execution import ray_cluster
from feedline._support.extras import require
from feedline._workers._scaling import Scaling, workers_that_fit
from feedline.errors import ClusterError

# How long to hold out for a size before trying fewer workers. If the room looks free, Ray is only slow, or has yet
# to notice that a node is gone.
_PATIENCE_IF_TAKEN, _PATIENCE_IF_FREE = 3.0, 20.0


def check_not_client() -> None:
    """The driver watches its workers through a second thread of each actor, which Ray Client cannot reach."""
    if ray_cluster.is_client():
        raise ClusterError(
            "Training cannot go through Ray Client, which a ray:// address uses. Run this program on a node of the "
            "cluster, for instance with `ray job submit`, and give the head's own address, such as head-node:6379."
        )


def check_feasible(scaling: Scaling, workers: int) -> None:
    """Refuse a request that the cluster's nodes could not meet even when idle."""
    resources, fewest = scaling.worker_resources(), scaling.min_workers or workers
    if (room := _capacity(resources)) >= fewest:
        return
    nodes = [node["Resources"] for node in ray_cluster.live_nodes()]
    needed = {name: amount * fewest for name, amount in resources.items()}
    total = {name: sum(node.get(name, 0) for node in nodes) for name in resources}
    raise ClusterError(
        f"Training asks for {fewest} worker(s) with {_spelled(resources)} each ({_spelled(needed)} in all), but the "
        f"cluster has {_spelled(total)} on {len(nodes)} node(s), which is room for {room}. "
        "Lower num_workers or resources_per_worker, set use_gpu to match the cluster, or add nodes."
    )


def inherited_reservation(resources: Mapping[str, float], workers: int) -> tuple[Any, int] | None:
    """What `reserve` would give, if this process runs in just such a placement group, as a Tune trial does."""
    group = require("ray", "ray").util.get_current_placement_group()
    return (group, workers) if group and group.bundle_specs == [resources] * workers else None


def reserve(scaling: Scaling, resources: Mapping[str, float], workers: int) -> tuple[Any, int]:
    """A placement group with a bundle for each worker, and their number: `workers`, or down to `min_workers`."""
    ray = require("ray", "ray")
    if not resources:
        return None, workers
    fewest, most = scaling.min_workers or workers, workers
    deadline = time.monotonic() + scaling.placement_group_timeout_s
    while (left := deadline - time.monotonic()) > 0:
        count = max(fewest, min(most, _capacity(resources)))
        looks_free = workers_that_fit(resources, ray.available_resources()) >= count
        patience = _PATIENCE_IF_FREE if looks_free else _PATIENCE_IF_TAKEN
        if group := _place(resources, count, left if count == fewest else min(left, patience)):
            return group, count
        most = min(count - 1, workers_that_fit(resources, ray.available_resources()))
    free = ray.available_resources()
    raise ClusterError(
        f"After {scaling.placement_group_timeout_s:g} s there is no room for {fewest} worker(s) with "
        f"{_spelled(resources)} each: the cluster has {_spelled({name: free.get(name, 0) for name in resources})} "
        "free. End other jobs, set min_workers to go on with fewer, or raise placement_group_timeout_s."
    )


def _place(resources: Mapping[str, float], count: int, seconds: float) -> Any | None:
    """GPUs exchange gradients fastest within a node, while workers without one each want a node's cores."""
    bundles = [dict(resources)] * count
    if "GPU" in resources:
        return _group(bundles, "PACK", seconds)
    # SPREAD does not wait: it would put two workers on one node because the group before has yet to leave another.
    nodes = sum(workers_that_fit(resources, node["Resources"]) > 0 for node in ray_cluster.live_nodes())
    apart = _group(bundles, "STRICT_SPREAD", min(seconds, _PATIENCE_IF_TAKEN)) if 1 < count <= nodes else None
    return apart or _group(bundles, "SPREAD", seconds)


def _group(bundles: list[dict[str, float]], strategy: str, seconds: float) -> Any | None:
    ray = require("ray", "ray")
    group, placed = ray.util.placement_group(bundles, strategy), False
    deadline = time.monotonic() + seconds
    try:
        # In short waits, since Ctrl-C cannot break into one.
        while not (placed := group.wait(1)) and time.monotonic() < deadline:
            pass
    finally:
        if not placed:
            ray.util.remove_placement_group(group)
    return group if placed else None


def _capacity(resources: Mapping[str, float]) -> int:
    return sum(workers_that_fit(resources, node["Resources"]) for node in ray_cluster.live_nodes())


def _spelled(resources: Mapping[str, float]) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in resources.items())
