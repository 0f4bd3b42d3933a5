"""The process's one connection to Ray: join a cluster, or start one that listens on loopback and contacts nobody."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

from feedline._execution import _ray_internals
from feedline._storage import Location, probe_file
from feedline._support.extras import loaded, require
from feedline.errors import ClusterError, FeedlineError, StorageError

logger = logging.getLogger("feedline")

_ANSWER_SECONDS = 5
_CLIENT = "ray://"
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HTTP2_SETTINGS_FRAME = b"\x04"
# A process is named by its id and its time of birth, since ids are reused.
_END_ORPHANS = """
import contextlib, sys
sys.stdin.read()
import psutil
for birth in sys.argv[1:]:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(int(birth.partition("@")[0]))
        if birth == f"{process.pid}@{process.create_time()}":
            process.kill()
"""


@dataclass(frozen=True)
class ClusterResources:
    cpus: float
    gpus: float
    nodes: int


@dataclass(eq=False)
class _Connection:
    """A `ray.init` of our own, and the sessions that rely on it."""

    identity: tuple[str, str]
    address: str | None
    embedded: bool
    undo: contextlib.ExitStack
    sessions: int = 0


_lock = threading.RLock()
_connection: _Connection | None = None


class RaySession:
    """A claim on the connection. Closing the last one undoes what `connect` did, and no more."""

    def __init__(self, connection: _Connection | None) -> None:
        self.embedded = connection is not None and connection.embedded
        self._connection = connection

    def close(self) -> None:
        with _lock:
            connection, self._connection = self._connection, None
            if connection is None:
                return
            connection.sessions -= 1
            if connection.sessions == 0 and connection is _our_connection():
                sys.modules["ray"].shutdown(wait_for_processes=True)
                _our_connection()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(address: str | None = None) -> RaySession:
    """Use an initialised Ray; else join `address`, RAY_ADDRESS or a cluster on this machine; else start one.

    A process has one connection, so an `address` that names another cluster than the connected one is an error.
    """
    global _connection
    with _lock:
        connection = _our_connection()
        if not is_connected():
            connection = _connection = _open(address or os.environ.get("RAY_ADDRESS") or None)
        elif address and not _is_connected_to(address, connection):
            current = "an embedded cluster" if connection and connection.embedded else "another cluster"
            raise ClusterError(
                f"Cannot use the Ray at {address}: this process is connected to {current}, and Ray allows only one. "
                "Shut down the backends and trainers that use it (or call ray.shutdown()), or leave the address out."
            )
        if connection:
            connection.sessions += 1
        return RaySession(connection)


def is_connected() -> bool:
    """Whether this process is connected to Ray, by anyone. Imports nothing."""
    return bool((ray := loaded("ray")) and ray.is_initialized())


def is_client() -> bool:
    """Whether the connection goes through Ray Client, as a ray:// address does, rather than from a node."""
    return is_connected() and _ray_internals.is_client()


def live_nodes() -> list[dict[str, Any]]:
    """Ray's records of the connected cluster's nodes."""
    return [node for node in require("ray", "ray").nodes() if node["Alive"]]


def cluster_resources() -> ClusterResources:
    """What the connected cluster has in all, in use or not."""
    nodes = [node["Resources"] for node in live_nodes()]
    return ClusterResources(sum(n.get("CPU", 0) for n in nodes), sum(n.get("GPU", 0) for n in nodes), len(nodes))


def submit_on(node: Mapping[str, Any], fn: Callable[..., Any], *args: Any, soft: bool = False) -> Any:
    """A task on one of `live_nodes` that needs no free CPU. If `soft`, it runs elsewhere when that node has died."""
    place = require("ray.util.scheduling_strategies", "ray").NodeAffinitySchedulingStrategy(node["NodeID"], soft=soft)
    return require("ray", "ray").remote(num_cpus=0, scheduling_strategy=place)(fn).remote(*args)


def unwrap(error: BaseException) -> BaseException:
    """The `FeedlineError` that a Ray task raised, without Ray's wrapping. Any other error comes back as it is."""
    if "ray" not in sys.modules:
        return error
    cause: Any = error
    while isinstance(cause, sys.modules["ray"].exceptions.RayTaskError):
        cause = cause.cause
    return cause if isinstance(cause, FeedlineError) else error


@contextlib.contextmanager
def unwrapping() -> Iterator[None]:
    """Raise a task's `FeedlineError` as if it had been raised here."""
    try:
        yield
    except Exception as error:
        if (cause := unwrap(error)) is error:
            raise
        raise cause from None


def check_shared(location: Location, *, writable: bool = True) -> None:
    """Refuse a folder that some node cannot see. With `writable=False`, only ask whether each node finds the path."""
    if not is_connected():
        return
    nodes, ours = live_nodes(), _our_connection()
    # The one node of a cluster that was joined may be another machine, or see another container's files.
    if len(nodes) == 1 and ours and ours.embedded and "memory" not in location.fs.protocol:
        return
    ray = require("ray", "ray")
    with probe_file(location) if writable else contextlib.nullcontext(location) as probe, unwrapping():
        # Soft, so that a node which dies at this moment does not fail the job.
        asked = [submit_on(node, _exists, probe, soft=True) for node in nodes]
        blind = [node["NodeManagerAddress"] for node, seen in zip(nodes, ray.get(asked), strict=True) if not seen]
    if blind:
        raise StorageError(
            f"The workers on {len(blind)} of the cluster's {len(nodes)} nodes (such as {blind[0]}) cannot see "
            f"{location}. Use shared storage: a URL such as s3://bucket/folder, or a folder mounted on every node."
        )


def _exists(location: Location) -> bool:
    return location.exists()


def _our_connection() -> _Connection | None:
    """Our connection, forgetting it if Ray has since been shut down, or started again by the user."""
    global _connection
    if _connection and not (is_connected() and _connection.identity == _identity()):
        _connection.undo.close()
        _connection = None
    return _connection


def _is_connected_to(address: str, ours: _Connection | None) -> bool:
    if address == "auto" or (ours and address == ours.address):
        return True
    if address == "local":
        return ours is None or ours.embedded
    if address.startswith(_CLIENT) or is_client():
        return ours is None and address.startswith(_CLIENT) and is_client()  # A client does not say where it went.
    (host, port), (head, head_port) = map(
        _host_and_port, (address, sys.modules["ray"].get_runtime_context().gcs_address)
    )
    with contextlib.suppress(OSError):
        named = {found[4][0] for found in socket.getaddrinfo(host, port)}
        # Ray gives a head on this machine the machine's outward address.
        here = host in _LOOPBACK_HOSTS and head == sys.modules["ray"].util.get_node_ip_address()
        return port == head_port and (head in named or here)
    return False


def _identity() -> tuple[str, str]:
    if is_client():
        return _CLIENT, ""
    context = sys.modules["ray"].get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _open(address: str | None) -> _Connection:
    with contextlib.ExitStack() as undo:
        with _environment_restored():
            embedded = _initialise(address, undo)
        if embedded:  # Ray Data reads this on the driver, and otherwise asks a local Prometheus for figures to report.
            undo.enter_context(_variable_set("RAY_USAGE_STATS_ENABLED", "0"))
        return _Connection(_identity(), address, embedded, undo.pop_all())


def _initialise(address: str | None, undo: contextlib.ExitStack) -> bool:
    """Returns whether the cluster is a new, embedded one."""
    require("ray", "ray")
    undo.callback(_restore_sigterm, signal.getsignal(signal.SIGTERM))
    target = _choose_cluster(address)
    if target is None or _host_and_port(target)[0] in _LOOPBACK_HOSTS:
        undo.enter_context(_ray_internals.keeping_loopback())
    if target is None:
        _start_embedded()
        undo.enter_context(_agents_ending_with_us())
    else:
        _join(target)
    return target is None


def _choose_cluster(address: str | None) -> str | None:
    """The address of a cluster that answers, or None to start one. Ray itself retries a dead one for many minutes."""
    if address == "local":
        return None
    if address in (None, "auto"):
        running = _ray_internals.last_local_address()
        if running and _answers(running):
            return running
        if address is None:
            return None
        raise ClusterError("No Ray cluster is running on this machine. Start one, or leave the address out.")
    if not _answers(address):
        raise ClusterError(
            f"No Ray cluster answers at {address}. Give the host and port that `ray start --head` printed, "
            "or leave the address (and RAY_ADDRESS) out to run on this machine."
        )
    return address


def _host_and_port(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    raise ClusterError(f"{address!r} is not a Ray address. Give a host and port, such as head-node:6379.")


def _answers(address: str) -> bool:
    """Whether a gRPC server listens there, and not nothing or, say, the dashboard."""
    try:
        with socket.create_connection(_host_and_port(address), timeout=_ANSWER_SECONDS) as peer:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return True
            peer.sendall(_HTTP2_GREETING)
            return peer.recv(4, socket.MSG_WAITALL)[3:] == _HTTP2_SETTINGS_FRAME
    except OSError:
        return False


@contextlib.contextmanager
def _agents_ending_with_us() -> Iterator[None]:
    """If this process is killed, the kernel ends Ray's servers, but the raylet's two agents spend a minute trying to
    report that. A small process that reads a pipe from us sees our death as the end of its input, and ends them."""
    psutil, births = require("psutil", "ray"), []
    for child in psutil.Process(_ray_internals.raylet_pid()).children():
        with contextlib.suppress(psutil.Error):
            births.append(f"{child.pid}@{child.create_time()}")
    command = [sys.executable, "-c", _END_ORPHANS, *births]
    silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **silent) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def _join(address: str) -> None:
    ray = sys.modules["ray"]
    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        ray.shutdown()
        raise ClusterError(f"Cannot join the Ray cluster at {address}: {error}") from error
    logger.info("Joined the Ray cluster at %s", address)


def _start_embedded() -> None:
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        # Workers import whatever the driver can.
        PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)),
    )
    with _ray_internals.starting_embedded():
        try:
            sys.modules["ray"].init(
                address="local", include_dashboard=False, logging_level=logging.ERROR, _node_ip_address="127.0.0.1"
            )
        except Exception as error:  # a start that times out is a bare Exception
            raise ClusterError(f"Cannot start Ray on this machine: {error}") from error
    logger.info("Started an embedded Ray cluster")


@contextlib.contextmanager
def _environment_restored() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _variable_set(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)
        if before is not None:
            os.environ[name] = before


def _restore_sigterm(handler: Any) -> None:
    """`ray.init` installs a handler of its own, and `ray.shutdown` leaves it."""
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
