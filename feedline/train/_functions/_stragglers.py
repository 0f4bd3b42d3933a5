"""Notice a worker that waits in a torch collective for one whose function has already returned."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from feedline._support.extras import loaded
from feedline._workers import Raised, current
from feedline.errors import TrainingError

_CHECK_SECONDS = 1.0
_WAITING_MODULES = ("torch.distributed", "torch.autograd", "torch.nn.parallel")
_runs = 0


@contextlib.contextmanager
def refusing_lone_collectives() -> Iterator[None]:
    """Whoever finishes posts how many collectives it joined. A worker that has begun more would wait in vain."""
    global _runs
    _runs += 1
    distributed = loaded("torch.distributed")
    if not (distributed and distributed.is_initialized()):
        yield
        return
    group, key, done = distributed.group.WORLD, f"feedline/finished/{_runs}", threading.Event()
    store = group.get_group_store()
    threading.Thread(target=_watch, args=(group, store, key, done, threading.get_ident()), daemon=True).start()
    try:
        yield
    finally:
        done.set()
    store.set(key, f"{current().rank} {group._get_sequence_number_for_group()}")


def _may_be_in_collective(thread: int) -> bool:
    """A GPU's collectives hold up whatever comes next. Gloo's block in torch's own code, or in a handle's `wait`."""
    frame = sys._current_frames().get(thread)
    if frame is None or frame.f_code.co_name in ("send", "recv"):
        return False
    in_torch = frame.f_globals.get("__name__", "").startswith(_WAITING_MODULES)
    return in_torch or "wait" in frame.f_code.co_names or current().gpu is not None


def _watch(group: Any, store: Any, key: str, done: threading.Event, thread: int) -> None:
    context, stuck_at = current(), None
    with contextlib.suppress(RuntimeError):  # The store's host has died, which the driver sees for itself.
        while not done.wait(_CHECK_SECONDS):
            if not store.check([key]):
                continue
            rank, joined = map(int, store.get(key).split())
            begun = group._get_sequence_number_for_group()
            # Sending and receiving count too, unevenly, so being ahead is not yet being stuck.
            before, stuck_at = stuck_at, begun if begun > joined and _may_be_in_collective(thread) else None
            if stuck_at is not None and stuck_at == before and not done.is_set():
                error = TrainingError(
                    f"The worker of rank {context.rank} is waiting for rank {rank}, whose training function has "
                    "returned. Every worker must take the same number of steps, and call report equally often."
                )
                context.send(Raised.of(error, context.rank))
                return
