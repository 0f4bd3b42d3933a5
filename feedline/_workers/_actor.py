"""The worker's side of a Ray group. One thread runs functions, while another answers the driver."""

import os
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from feedline._support.extras import loaded, require
from feedline._workers import _context
from feedline._workers._failures import Raised

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Host:
    """Where a worker runs."""

    node_id: str
    address: str
    hostname: str
    pid: int
    gpu_ids: tuple[str, ...]


@dataclass(frozen=True)
class Returned:
    """A worker's last message: what its function returned."""

    value: Any


class _Outbox:
    """Messages for the driver, which asks for more only when it has handled those that it took."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Any] = []
        self._sent = self._handled = 0

    def put(self, message: Any, wait: bool) -> None:
        with self._changed:
            self._waiting.append(message)
            self._sent = number = self._sent + 1
            self._changed.notify_all()
            if wait:
                self._changed.wait_for(lambda: self._handled >= number)

    def take(self) -> list[Any]:
        with self._changed:
            self._handled = self._sent - len(self._waiting)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._waiting, POLL_SECONDS)
            taken, self._waiting = self._waiting, []
            return taken


class Worker:
    """The actor. It has no constructor and prefixes its names, so that a user's class can be combined with it."""

    def feedline_execute(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def feedline_run(self, func: Callable[[], Any]) -> None:
        context = _context.current()
        try:
            context.send(Returned(func()))
        except BaseException as error:
            context.send(Raised.of(error, context.rank))

    def feedline_open(self) -> None:
        """Get ready for a run."""
        self._feedline_outbox = _Outbox()
        context = _context.current()
        context.deliver, context.interrupted, context.beats = self._feedline_outbox.put, False, 0

    def feedline_poll(self, interrupted: bool) -> tuple[list[Any], int]:
        context = _context.current()
        context.interrupted = interrupted
        return self._feedline_outbox.take(), context.beats

    def feedline_ping(self) -> None:
        pass


def host() -> Host:
    ray = require("ray", "ray")
    node_id, address = ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()
    return Host(node_id, address, socket.gethostname(), os.getpid(), tuple(map(str, ray.get_gpu_ids())))


def take_place(context: _context.WorkerContext, *, threads: int, gpu_ids: list[str], import_paths: list[str]) -> None:
    _context.install(context)
    sys.path.extend(path for path in import_paths if path not in sys.path and os.path.exists(path))
    os.environ.update(
        RANK=str(context.rank),
        WORLD_SIZE=str(context.world_size),
        LOCAL_RANK=str(context.local_rank),
        LOCAL_WORLD_SIZE=str(context.local_size),
        OMP_NUM_THREADS=str(threads),
    )
    show_gpus(gpu_ids)  # NCCL's fast paths need each worker to see the GPUs of its neighbours.
    if torch := loaded("torch"):
        torch.set_num_threads(threads)


def show_gpus(gpu_ids: Sequence[object]) -> None:
    """Let this process see these GPUs and no others. It has no effect on a library that has already looked."""
    # ROCm reads both, and prefers its own, which Ray sets on AMD's GPUs.
    for name in {"CUDA_VISIBLE_DEVICES", *({"HIP_VISIBLE_DEVICES"} & os.environ.keys())}:
        os.environ[name] = ",".join(map(str, gpu_ids))


def network_interface() -> str | None:
    """The interface that holds this node's Ray address: the loopback one on an embedded cluster."""
    address = require("ray", "ray").util.get_node_ip_address()
    interfaces = require("psutil", "ray").net_if_addrs()
    return next((name for name, held in interfaces.items() if any(each.address == address for each in held)), None)
