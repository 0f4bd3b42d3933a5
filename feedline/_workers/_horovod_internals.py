"""Everything that reaches into Horovod's internals. A test fails when any of them changes."""

import ctypes
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feedline._support.extras import installed, require
from feedline._support.patching import replaced
from feedline._workers._actor import Host

_WRITABLE = 3  # PROT_READ | PROT_WRITE
_GetHostName = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
_answers: list[object] = []
"""Kept for as long as the library may call them."""


def start_rendezvous(hosts: list[Host], verbose: int) -> list[dict[str, str]]:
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


def pin_interface(interface: str) -> None:
    """Make Horovod use this interface. Call it before `hvd.init()`; outside Linux it does nothing.

    Horovod 0.28 applies HOROVOD_GLOO_IFACE only to its first connections. Those that carry the gradients listen
    wherever the host's name resolves: beyond loopback in a container, on 127.0.1.1 where no other node can connect,
    or, if the name does not resolve, nowhere, with a segmentation fault. No setting changes that, and users bring
    their own builds. So Horovod's library, and nothing else in the process, is given a `gethostname` that answers
    with the address.
    """
    library = getattr(require("horovod.torch", "horovod"), "mpi_lib_v2", None) if installed("torch") else None
    held = require("psutil", "horovod").net_if_addrs()[interface]
    addresses = [each.address for family in (socket.AF_INET, socket.AF_INET6) for each in held if each.family == family]
    if library and addresses and sys.platform == "linux":
        _answer_with(addresses[0], library.__file__)


def _answer_with(address: str, library: str) -> None:
    """Point the loaded library's link to `gethostname` at our own."""
    name = address.encode() + b"\0"

    def answer(buffer: int, size: int) -> int:
        ctypes.memmove(buffer, name, min(len(name), size))
        return 0

    libc, ours = ctypes.CDLL(None), _GetHostName(answer)
    _answers.append(ours)
    original = bytes(ctypes.cast(libc.gethostname, ctypes.c_void_p))
    for start, size in _data_of(library):
        offset = ctypes.string_at(start, size).find(original)
        # The loader may have made the table of links read-only.
        if offset >= 0 and libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(size), _WRITABLE) == 0:
            ctypes.memmove(start + offset, bytes(ctypes.cast(ours, ctypes.c_void_p)), len(original))


def _data_of(library: str) -> Iterator[tuple[int, int]]:
    """The start and size of each part of the library's memory that is not code."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, *_, path = line.split(maxsplit=5)
        if permissions in ("r--p", "rw-p") and path == os.path.realpath(library):
            start, stop = (int(edge, 16) for edge in span.split("-"))
            yield start, stop - start
