"""A lease is a small file beside a folder, which tells `prune` that a running job needs that folder.

On the holder's machine it lasts exactly as long as the process. Seen from another, it lasts while it is renewed.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import queue
import re
import socket
import threading
import time
import weakref
from pathlib import Path

from feedline._storage import Location, unique_name

RENEWAL_SECONDS = 60
LAPSE_SECONDS = 15 * 60
"""Long enough for a busy machine, a short outage and clocks that disagree."""
LEASE_NAME = re.compile(r"([0-9a-f]{16})\.[0-9a-f]{16}\.lease")
"""The group is the folder's name."""

_EXIT_SECONDS = 2
_held: weakref.WeakValueDictionary[tuple[int, str], Lease] = weakref.WeakValueDictionary()


class Lease:
    """Ends on `release`, or when it is no longer referred to. Where it cannot be written, work goes on without it."""

    def __init__(self, folder: Location) -> None:
        self.file = folder.parent / f"{folder.name}.{unique_name()}.lease"
        self._ended: queue.SimpleQueue[None] = queue.SimpleQueue()  # unlike an Event, safe inside a finalizer
        self._keeper = threading.Thread(target=_keep, args=(self.file, self._ended), name="feedline-lease", daemon=True)
        self._end = weakref.finalize(self, _end, self.file, self._ended, os.getpid())
        self._end.atexit = False
        _held[os.getpid(), folder.path] = self
        if _renew(self.file):
            self._keeper.start()

    def release(self, timeout: float | None = None) -> None:
        self._end()
        if self._keeper.is_alive():
            self._keeper.join(timeout)


def hold(folder: Location, *, while_alive: object) -> Lease:
    """This process's lease on the folder, which will last at least as long as the given object."""
    lease = _held.get((os.getpid(), folder.path)) or Lease(folder)
    weakref.finalize(while_alive, id, lease)  # the finalizer refers to its arguments until it has run
    return lease


def is_live(file: Location) -> bool:
    try:
        record = json.loads(file.read_bytes())
        if record["machine"] != _machine():
            return bool(time.time() - record["renewed"] < LAPSE_SECONDS)
        if record["pid"] == os.getpid():
            return any(lease.file.name == file.name for lease in list(_held.values()))
        return bool(record["pid"] > 0 and _start_of(record["pid"]) == record["started"])
    except (FileNotFoundError, ValueError, KeyError, TypeError, OverflowError):
        return False


def _keep(file: Location, ended: queue.SimpleQueue[None]) -> None:
    with contextlib.suppress(OSError, RuntimeError):  # the latter as the interpreter exits
        while True:
            try:
                ended.get(timeout=RENEWAL_SECONDS)
                break
            except queue.Empty:
                if not file.is_local or file.parent.exists():  # do not bring back a cache that the user deleted
                    _renew(file)
        file.parent.remove_files([file.name])


def _end(file: Location, ended: queue.SimpleQueue[None], owner: int) -> None:
    """The garbage collector may call this in a forked child, or on fsspec's own thread, which cannot wait for I/O."""
    if os.getpid() == owner:
        if file.is_local:
            with contextlib.suppress(OSError):
                os.unlink(file.path)
        ended.put(None)


@atexit.register
def _release_all() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    for lease in list(_held.values()):
        lease.release(max(0, deadline - time.monotonic()))


def _renew(file: Location) -> bool:
    pid = os.getpid()
    record = {"machine": _machine(), "pid": pid, "started": _start_of(pid), "renewed": time.time()}
    for _ in range(3):
        try:
            file.write_json(record)
        except FileNotFoundError:
            continue  # Until the lease is there, `prune` may take its empty folder or its draft.
        except OSError:
            break
        return True
    return False


def _machine() -> str:
    """The same wherever a process id means the same process. Containers can share a host name and not their ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _start_of(pid: int) -> str | None:
    """What tells a running process from an earlier one with its id, where the system says. None if it has ended."""
    with contextlib.suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if state in "ZX" else fields[18]
    try:
        if os.name == "posix":
            os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    return ""
