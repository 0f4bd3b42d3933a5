"""For training functions that use TensorFlow's `MultiWorkerMirroredStrategy`."""

import contextlib
import functools
import ipaddress
import json
import os
import socket
import sys
from dataclasses import dataclass
from typing import Any

from feedline._support.extras import require
from feedline._workers import Backend, BackendConfig, WorkerGroup, current, host, show_gpus
from feedline.loader import without_auto_shard

__all__ = ["TensorflowConfig", "prepare_dataset_shard"]


@dataclass
class TensorflowConfig(BackendConfig):
    """Sets `TF_CONFIG` on each worker, from which the strategy finds the others."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _TensorflowBackend


def prepare_dataset_shard(tf_dataset_shard: Any) -> Any:
    """Tell TensorFlow not to shard a data set again, which would drop rows.

    Args:
        tf_dataset_shard: A `tf.data.Dataset` that is one worker's share already.
    """
    return without_auto_shard(tf_dataset_shard)


class _TensorflowBackend(Backend):
    def on_start(self, worker_group: WorkerGroup, backend_config: TensorflowConfig) -> None:
        worker_group.execute(_load)
        # Only now, so that the ports stay free for as short a time as may be.
        worker_group.execute(_join, worker_group.execute(_free_address))


def _load() -> None:
    context = current()
    if context.gpu is not None:  # The strategy would take every GPU that it can see.
        show_gpus(host().gpu_ids)
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", os.environ["OMP_NUM_THREADS"])
    require("tensorflow", "tensorflow")


def _free_address() -> tuple[str, int]:
    address = host().address
    with socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        return address, probe.getsockname()[1]


def _join(addresses: list[tuple[str, int]]) -> None:
    rank = current().rank
    workers = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in addresses]
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}})
    if sys.platform == "linux" and all(ipaddress.ip_address(host).is_loopback for host, _ in addresses):
        _confine_when_started(addresses[rank][1])


def _confine_when_started(port: int) -> None:
    """TensorFlow binds every interface and has no setting against it, so its socket is tied to loopback afterwards."""
    context = require("tensorflow.python.eager.context", "tensorflow").context()
    start_server = context.ensure_initialized

    @functools.wraps(start_server)
    def start_and_confine() -> None:
        start_server()
        _confine(port)
        del context.ensure_initialized

    context.ensure_initialized = start_and_confine


def _confine(port: int) -> None:
    for connection in require("psutil", "ray").Process().net_connections("tcp"):
        if connection.status == "LISTEN" and connection.laddr.port == port:
            # Linux before 5.7 allows this to root alone.
            with socket.socket(fileno=os.dup(connection.fd)) as listener, contextlib.suppress(PermissionError):
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
