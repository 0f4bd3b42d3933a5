"""Data-parallel training over Horovod, whose own Ray coordinator brings the workers together."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from feedline._support.extras import loaded, require
from feedline._workers import _actor
from feedline._workers._backend import Backend, BackendConfig
from feedline._workers._collectives import Collectives, translate_lost_peers
from feedline._workers._context import current
from feedline._workers._gpus import any_gpu_is_shared, claim_gpu
from feedline._workers._group import WorkerGroup
from feedline._workers._horovod_internals import pin_interface, start_rendezvous
from feedline.errors import ClusterError, MissingExtraError

if TYPE_CHECKING:
    from torch import Tensor

_ROUND_BYTES = 1 << 30


@dataclass
class HorovodConfig(BackendConfig):
    """Makes the workers ready for `hvd.init()`.

    Ray starts them: `key`, `ssh_port`, `ssh_identity_file`, `ssh_str` and `placement_group_timeout_s` have no effect.

    Args:
        nics: The network interfaces to use. By default, the one with each node's Ray address.
        verbose: How much Horovod logs.
        timeout_s: Seconds that each collective may take.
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
        environments = worker_group.execute_single(0, start_rendezvous, hosts, backend_config.verbose)
        worker_group.execute(
            _prepare,
            environments,
            sorted(backend_config.nics or ()),
            backend_config.timeout_s,
            any_gpu_is_shared(hosts),
        )

    def on_shutdown(self, worker_group: WorkerGroup, backend_config: HorovodConfig) -> None:
        worker_group.execute(_leave)


class HorovodCollectives(Collectives):
    def __init__(self, gpus_are_shared: bool) -> None:
        self._hvd = require("horovod.torch", "horovod")
        if not hasattr(self._hvd, "init"):
            raise MissingExtraError("Horovod was built for another torch. Rebuild it with: feedline install-horovod")
        self._errors = self._hvd.HorovodInternalError
        with translate_lost_peers(ValueError):
            self._hvd.init()
        # A build for CPUs refuses a GPU's tensors, and NCCL refuses two ranks on one GPU.
        self._through_host = gpus_are_shared or not (self._hvd.cuda_built() or self._hvd.rocm_built())

    def sum(self, tensor: Tensor) -> None:
        self._in_place(partial(self._hvd.allreduce_, name="feedline.sum", op=self._hvd.Sum), tensor)

    def broadcast(self, tensor: Tensor) -> None:
        self._in_place(partial(self._hvd.broadcast_, root_rank=0, name="feedline.broadcast"), tensor)

    def gather_bytes(self, data: bytes) -> list[bytes]:
        """In rounds, since Horovod counts an exchange's bytes in 32 bits."""
        size, more = _ROUND_BYTES // current().world_size, True
        rounds: list[tuple[bytes, ...]] = []
        while more:
            start = len(rounds) * size
            with translate_lost_peers(self._errors):
                own = data[start : start + size], len(data) > start + size
                pieces, unfinished = zip(*self._hvd.allgather_object(own, name="feedline.gather"), strict=True)
            rounds.append(pieces)
            more = any(unfinished)
        return [b"".join(pieces) for pieces in zip(*rounds, strict=True)]

    def _in_place(self, exchange: Callable[[Tensor], object], tensor: Tensor) -> None:
        exchanged = tensor.cpu() if self._through_host else tensor
        with translate_lost_peers(self._errors):
            exchange(exchanged)
        if exchanged is not tensor:
            tensor.copy_(exchanged)


def _prepare(environments: list[dict[str, str]], nics: list[str], timeout_s: int, gpus_are_shared: bool) -> None:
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
    claim_gpu()
    context.join = partial(HorovodCollectives, gpus_are_shared)


def _leave() -> None:
    hvd = loaded("horovod.torch")
    if hvd and hasattr(hvd, "init") and hvd.is_initialized():
        hvd.shutdown()
