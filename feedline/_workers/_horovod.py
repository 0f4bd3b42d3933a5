"""Data-parallel training over Horovod, whose own Ray coordinator brings the workers together."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from feedline._execution.ray_cluster import replaced
from feedline._support.extras import require
from feedline._workers import _actor
from feedline._workers._backend import Backend, BackendConfig
from feedline._workers._collectives import Collectives, losing_touch
from feedline._workers._context import current
from feedline._workers._group import WorkerGroup
from feedline._workers._horovod_address import pin_interface
from feedline.errors import ClusterError, MissingExtraError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class HorovodConfig(BackendConfig):
    """`nics` are the interfaces to use, by default the one with each node's Ray address. `timeout_s` bounds each
    collective. The other fields are accepted for Ray Train's sake and have no effect, since Ray starts the workers.
    """

    nics: Collection[str] | None = None
    verbose: int = 0
    timeout_s: int = 300
    key: str | None = field(default=None, repr=False)
    ssh_port: int | None = None
    ssh_identity_file: str | None = None
    ssh_str: str | None = field(default=None, repr=False)
    placement_group_timeout_s: int = 100

    @property
    def backend_cls(self) -> type[Backend]:
        return HorovodBackend


class HorovodBackend(Backend):
    """Leaves each worker ready for `hvd.init()`."""

    def on_start(self, worker_group: WorkerGroup, backend_config: HorovodConfig) -> None:
        hosts = worker_group.execute(_actor.host)
        environments = worker_group.execute_single(0, _coordinate, hosts, backend_config.verbose)
        worker_group.execute(_prepare, environments, sorted(backend_config.nics or ()), backend_config.timeout_s)

    def on_shutdown(self, worker_group: WorkerGroup, backend_config: HorovodConfig) -> None:
        worker_group.execute(_leave)


class HorovodCollectives(Collectives):
    def __init__(self) -> None:
        self._hvd = require("horovod.torch", "horovod")
        if not hasattr(self._hvd, "init"):
            raise MissingExtraError("Horovod was built for another torch. Rebuild it with: feedline install-horovod")
        self._errors = self._hvd.HorovodInternalError
        with losing_touch(ValueError):
            self._hvd.init()

    def sum(self, tensor: Tensor) -> None:
        with losing_touch(self._errors):
            self._hvd.allreduce_(tensor, name="feedline.sum", op=self._hvd.Sum)

    def broadcast(self, tensor: Tensor) -> None:
        with losing_touch(self._errors):
            self._hvd.broadcast_(tensor, root_rank=0, name="feedline.broadcast")

    def gather_bytes(self, data: bytes) -> list[bytes]:
        with losing_touch(self._errors):
            return list(self._hvd.allgather_object(data, name="feedline.gather"))


def _coordinate(hosts: list[_actor.Host], verbose: int) -> list[dict[str, str]]:
    """Start the rendezvous server here on rank 0, where it ends with the group. Returns each worker's environment."""
    runner = require("horovod.ray.runner", "horovod")
    coordinator = runner.Coordinator(runner.MiniSettings(verbose=verbose))
    for rank, host in enumerate(hosts):
        coordinator.register(host.hostname, host.node_id, rank)
    places = coordinator.finalize_registration()

    def on_this_node(make_server: Any) -> tuple[Any, int]:
        server = make_server((hosts[0].address, 0))
        return server, server.server_port

    # The server has no authentication, and Horovod would open it on every interface.
    with replaced(require("horovod.runner.http.http_server", "horovod"), "find_port", on_this_node):
        shared = coordinator.establish_rendezvous()
    environments = [
        {"HOROVOD_HOSTNAME": host.node_id, "HOROVOD_RANK": rank, "HOROVOD_SIZE": len(hosts), **places[rank], **shared}
        for rank, host in enumerate(hosts)
    ]
    return [{name: str(value) for name, value in environment.items()} for environment in environments]


def _prepare(environments: list[dict[str, str]], nics: list[str], timeout_s: int) -> None:
    context = current()
    present = require("psutil", "horovod").net_if_addrs()
    interface = next((nic for nic in nics if nic in present), None) if nics else _actor.network_interface()
    if interface is None:
        raise ClusterError(
            f"Horovod has no network interface to use on {_actor.host().address}. Set nics to one of {list(present)}."
        )
    os.environ.update(environments[context.rank], HOROVOD_GLOO_IFACE=interface)
    pin_interface(interface)
    os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    os.environ.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", str(int(timeout_s)))
    if context.gpu is not None:
        require("torch", "torch").cuda.set_device(context.gpu)
    context.join = HorovodCollectives


def _leave() -> None:
    hvd = sys.modules.get("horovod.torch")
    if hvd and hasattr(hvd, "init") and hvd.is_initialized():
        hvd.shutdown()
