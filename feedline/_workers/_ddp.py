"""Data-parallel training over torch.distributed."""

from __future__ import annotations

import itertools
import os
import socket
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from feedline._execution import session_folder
from feedline._storage import unique_name
from feedline._support.extras import loaded, require
from feedline._support.messages import unknown
from feedline._workers import _actor
from feedline._workers._backend import Backend, BackendConfig
from feedline._workers._collectives import Collectives, translate_lost_peers
from feedline._workers._context import current
from feedline._workers._gpus import any_gpu_is_shared, claim_gpu
from feedline._workers._group import WorkerGroup
from feedline.errors import ConfigError

if TYPE_CHECKING:
    from torch import Tensor

_serving: list[Any] = []
"""Keeps rank 0's rendezvous server alive."""
_meet: list[Callable[[], None]] = []


@dataclass
class TorchConfig(BackendConfig):
    """Joins the workers in a torch.distributed process group.

    Args:
        backend: By default NCCL on GPUs, and otherwise Gloo.
        init_method: "env" or "tcp". Both meet through a file on one node, and at rank 0's Ray address on several.
        timeout_s: Seconds that each collective may take.
    """

    backend: str | None = None
    init_method: str = "env"
    timeout_s: int = 1800

    def __post_init__(self) -> None:
        if self.init_method not in ("env", "tcp"):
            raise ConfigError(unknown("init_method", self.init_method, ["env", "tcp"]))

    @property
    def backend_cls(self) -> type[Backend]:
        return TorchBackend


class TorchBackend(Backend):
    def on_start(self, worker_group: WorkerGroup, backend_config: TorchConfig) -> None:
        hosts = worker_group.execute(_actor.host)
        # torch's TCP rendezvous looks its peers up in the DNS, which one machine has no need for.
        if len({host.node_id for host in hosts}) == 1:
            meeting_point: str | tuple[str, int] = worker_group.execute_single(0, _rendezvous_file)
        else:
            meeting_point = worker_group.execute_single(0, _serve_rendezvous, backend_config)
        worker_group.execute(_join, meeting_point, backend_config, backend_config.backend or default_library(hosts))

    def on_shutdown(self, worker_group: WorkerGroup, backend_config: TorchConfig) -> None:
        worker_group.execute(_leave)


class TorchCollectives(Collectives):
    def __init__(self) -> None:
        self._distributed = require("torch.distributed", "torch")

    def sum(self, tensor: Tensor) -> None:
        with translate_lost_peers(RuntimeError):
            self._distributed.all_reduce(tensor)

    def broadcast(self, tensor: Tensor) -> None:
        with translate_lost_peers(RuntimeError):
            self._distributed.broadcast(tensor, src=0)

    def gather_bytes(self, data: bytes) -> list[bytes]:
        gathered = [b""] * current().world_size
        with translate_lost_peers(RuntimeError):
            self._distributed.all_gather_object(gathered, data)
        return gathered


def default_library(hosts: Sequence[_actor.Host]) -> str:
    """NCCL refuses two ranks on one GPU."""
    return "nccl" if all(host.gpu_ids for host in hosts) and not any_gpu_is_shared(hosts) else "gloo"


def _rendezvous_file() -> str:
    # Beside Ray's logs, since killed workers cannot remove it.
    return os.path.join(session_folder(), f"rendezvous-{unique_name()}")


def _serve_rendezvous(config: TorchConfig) -> tuple[str, int]:
    address = _actor.host().address
    # Unless it is handed a socket, torch listens on every interface.
    listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    port = listener.getsockname()[1]
    _serving.append(
        require("torch.distributed", "torch").TCPStore(
            address,
            port,
            is_master=True,
            timeout=timedelta(seconds=config.timeout_s),
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
    )
    return address, port


def _join(meeting_point: str | tuple[str, int], config: TorchConfig, backend: str) -> None:
    torch, context = require("torch", "torch"), current()
    if interface := _actor.network_interface():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    claim_gpu()
    timeout = timedelta(seconds=config.timeout_s)
    if isinstance(meeting_point, str):
        store = torch.distributed.FileStore(meeting_point, context.world_size)
    else:
        os.environ.update(MASTER_ADDR=meeting_point[0], MASTER_PORT=str(meeting_point[1]))
        store = torch.distributed.TCPStore(*meeting_point, timeout=timeout)
    meetings = itertools.count()

    def meet() -> None:
        afresh = torch.distributed.PrefixStore(str(next(meetings)), store)
        torch.distributed.init_process_group(
            backend, store=afresh, rank=context.rank, world_size=context.world_size, timeout=timeout
        )

    meet()
    _meet[:] = [meet]
    context.join = TorchCollectives


def rejoin_if_left() -> None:
    """Scripts written for torchrun end in `destroy_process_group`."""
    if _meet and not sys.modules["torch.distributed"].is_initialized():
        _meet[0]()


def _leave() -> None:
    distributed = loaded("torch.distributed")
    if distributed and distributed.is_initialized():
        distributed.destroy_process_group()
