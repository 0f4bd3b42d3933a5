"""The global random generators that a model may draw from: Python's, NumPy's and torch's."""

import contextlib
import os
import random
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline._support.torch import torch


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def random_state() -> dict[str, Any]:
    version, words, spare = random.getstate()
    state = {
        "python": (version, np.array(words), spare),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
    }
    return state | ({"cuda": torch.cuda.get_rng_state()} if torch.cuda.is_initialized() else {})


def set_random_state(state: Mapping[str, Any]) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if "cuda" in state and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])


class _Turn(threading.local):
    """The generators belong to the process, so threads that seed them take turns, each with its own state."""

    lock, queue = threading.Lock(), threading.Lock()
    outside: dict[str, Any] | None = None
    """While this thread has the turn: the state that it found."""

    def take(self) -> None:
        with self.queue:  # Makes it fair: whoever has just left cannot pass one who is waiting.
            self.lock.acquire()
        self.outside = random_state()

    def leave(self) -> None:
        if self.outside:
            set_random_state(self.outside)
            self.outside = None
            self.lock.release()

    def forget_other_threads(self) -> None:
        _Turn.lock, _Turn.queue = threading.Lock(), threading.Lock()
        if self.outside:
            self.lock.acquire()


_turn = _Turn()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_turn.forget_other_threads)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the generators for a block, whatever other threads seed, and leave the caller's as they were."""
    with contextlib.ExitStack() as afterwards:
        if _turn.outside:
            afterwards.callback(set_random_state, random_state())
        else:
            _turn.take()
            afterwards.callback(_turn.leave)
        seed_everything(seed)
        yield


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    """A pause in a `seeded` block. Other threads may draw, and nothing that is drawn in it counts."""
    own, had_turn = random_state(), bool(_turn.outside)
    _turn.leave()
    try:
        yield
    finally:
        if had_turn:
            _turn.take()
        set_random_state(own)


def let_others_draw() -> None:
    """Call this now and then in a long `seeded` block."""
    if _turn.outside and _turn.queue.locked():
        with set_aside():
            pass
