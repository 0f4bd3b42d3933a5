"""A lease is a small file beside a folder, which tells other processes that a running job needs that folder.

On the holder's machine it lasts exactly as long as the process. Seen from another, it lasts while it is renewed.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import queue
import socket
import threading
import time
import weakref
from pathlib import Path

from feedline._storage._location import Location, unique_name
from feedline.errors import FeedlineError

RENEWAL_SECONDS = 60
LAPSE_SECONDS = 15 * 60
"""Long enough for a busy machine, a short outage and clocks that disagree."""

_EXIT_SECONDS = 2
_held: weakref.WeakValueDictionary[tuple[int, str], Lease] = weakref.WeakValueDictionary()
_running: weakref.WeakSet[Lease] = weakref.WeakSet()


class Lease:
    """Ends on `release`, or when it is no longer referred to. Where it cannot be written, work goes on without it."""

    def __init__(self, folder: Location, *, renewal_seconds: float | None = None, revocable: bool = False) -> None:
        """A `revocable` lease is not renewed while its file is gone."""
        self.file = folder.parent / f"{folder.name}.{unique_name()}.lease"
        self._ended: queue.SimpleQueue[None] = queue.SimpleQueue()  # unlike an Event, safe inside a finalizer
        keeping = (self.file, self._ended, renewal_seconds or RENEWAL_SECONDS, revocable)
        self._keeper = threading.Thread(target=_keep, args=keeping, name="feedline-lease", daemon=True)
        self._end = weakref.finalize(self, _end, self.file, self._ended, os.getpid())
        self._end.atexit = False
        _held[os.getpid(), folder.path] = self
        _running.add(self)
        self.failure: Exception | None = None
        """Why its file could not be written."""
        try:
            _renew(self.file)
        except (OSError, FeedlineError) as error:
            self.failure = error.with_traceback(None)
        else:
            self._keeper.start()

    def release(self, timeout: float | None = None) -> None:
        _running.discard(self)
        self._end()
        if self._keeper.is_alive():
            self._keeper.join(timeout)


def hold(folder: Location, *, while_alive: object) -> Lease:
    """This process's lease on the folder, which will last at least as long as the given object."""
    lease = _held.get((os.getpid(), folder.path)) or Lease(folder)
    weakref.finalize(while_alive, id, lease)  # the finalizer refers to its arguments until it has run
    return lease


def is_live(file: Location) -> bool:
    state = holder_state(file)
    return state if isinstance(state, bool) else time.time() - state < LAPSE_SECONDS


def holder_state(file: Location) -> bool | float:
    """Whether the holder is running. Of one on another machine, all that is known is the time of its last renewal."""
    try:
        record = json.loads(file.read_bytes())
        if record["machine"] != _machine():
            return float(record["renewed"])
        if record["pid"] == os.getpid():
            return any(lease.file.name == file.name for lease in list(_running))
        return bool(record["pid"] > 0 and _start_of(record["pid"]) == record["started"])
    except (FileNotFoundError, ValueError, KeyError, TypeError, OverflowError):
        return False


def _keep(file: Location, ended: queue.SimpleQueue[None], seconds: float, revocable: bool) -> None:
    outages = (OSError, FeedlineError, RuntimeError)  # the last as the interpreter exits
    while True:
        try:
            ended.get(timeout=seconds)
            break
        except queue.Empty:
            with contextlib.suppress(*outages):
                # Do not bring back a cache that the user deleted.
                if file.exists() if revocable else (not file.is_local or file.parent.exists()):
                    _renew(file)
    with contextlib.suppress(*outages):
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
    for lease in list(_running):
        lease.release(max(0, deadline - time.monotonic()))


def _renew(file: Location) -> None:
    pid = os.getpid()
    record = {"machine": _machine(), "pid": pid, "started": _start_of(pid), "renewed": time.time()}
    for _ in range(2):
        # Until the lease is there, `prune` may take its empty folder or its draft.
        with contextlib.suppress(FileNotFoundError):
            return file.write_json(record)
    return file.write_json(record)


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
