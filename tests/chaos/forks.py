"""Starts Ray's workers and the driver by forking a server that has imported torch, which is most of a trial's cost.

Run as a script, this file stands in for such a process: it lives as long as the fork, and the fork as long as it.
"""

import fcntl
import importlib
import json
import os
import runpy
import signal
import socket
import sys

# Not Ray, which reads each worker's environment when it is imported.
PRELOADED = (
    "torch._dynamo",
    "dask.dataframe",
    "feedline.backends",
    "feedline.models.network._network",
    "feedline.train._fit",
)
WORKER = "ray._private.workers.default_worker"
_ADDRESS = os.environ.get("FORKS_SOCKET", "\0forks")  # The default is private only to a network namespace.


def start_server():
    """Call it before this process has threads."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(_ADDRESS)
    listener.listen()
    if os.fork():
        listener.close()
        return
    _serve(listener)


def _serve(listener):
    for module in PRELOADED:
        importlib.import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            _become(connection)
        connection.close()


def _become(connection):
    message, streams, _, _ = socket.recv_fds(connection, 1 << 20, 3)
    module, arguments, environment = json.loads(message)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.update(environment)
    os.setpgid(0, 0)  # Ray kills a dead worker's whole group.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # The kernel sends SIGKILL as soon as the stand-in's end of the connection closes.
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)
    sys.exit()


def _stand_in(module, arguments):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(_ADDRESS)
        socket.send_fds(connection, [json.dumps([module, arguments, dict(os.environ)]).encode()], [0, 1, 2])
        connection.recv(1)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--serve", descriptor]:
            _serve(socket.socket(fileno=int(descriptor)))
        case ["-m", module, *arguments]:
            _stand_in(module, arguments)
        case ["--as-python", _, *arguments] | [*arguments]:
            _stand_in(WORKER, arguments)
