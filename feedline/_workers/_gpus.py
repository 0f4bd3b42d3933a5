"""What Ray calls a GPU need not be one that torch can use: Apple's is not, and a CPU build of torch uses none."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedline._execution import ray_cluster
from feedline._support.extras import installed, require
from feedline._workers._actor import Host
from feedline._workers._context import current
from feedline.errors import ClusterError


@dataclass(frozen=True)
class GpuSupport:
    """Which libraries on the cluster's GPU nodes were built for CUDA or ROCm."""

    torch: bool = False
    horovod: bool = False


_support_by_node: dict[str, GpuSupport] = {}


def gpu_support() -> GpuSupport:
    """Asks a node that has a GPU, since the driver's own builds may differ."""
    nodes = ray_cluster.live_nodes() if ray_cluster.is_connected() else []
    node = next((each for each in nodes if each["Resources"].get("GPU")), None)
    if node is None:
        return GpuSupport()
    if node["NodeID"] not in _support_by_node:
        _support_by_node[node["NodeID"]] = require("ray", "ray").get(ray_cluster.submit_on(node, _builds, soft=True))
    return _support_by_node[node["NodeID"]]


def any_gpu_is_shared(hosts: Sequence[Host]) -> bool:
    """As when each worker reserves a fraction of one."""
    claims = [(host.node_id, host.gpu_ids[0]) for host in hosts if host.gpu_ids]
    return len(set(claims)) < len(claims)


def claim_gpu() -> None:
    """Make this worker's GPU, if it has one, torch's current device."""
    torch, gpu = require("torch", "torch"), current().gpu
    if gpu is None:
        return
    if not torch.cuda.is_available():
        raise ClusterError(
            f"Ray gave this worker a GPU that torch {torch.__version__} cannot use. "
            "Install a build of torch for CUDA or ROCm, or set use_gpu to false."
        )
    torch.cuda.set_device(gpu)


def _builds() -> GpuSupport:
    if not (installed("torch") and require("torch", "torch").backends.cuda.is_built()):
        return GpuSupport()
    hvd = require("horovod.torch", "horovod") if installed("horovod") else None
    return GpuSupport(torch=True, horovod=bool(hvd and hasattr(hvd, "init") and hvd.nccl_built()))
