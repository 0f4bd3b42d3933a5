"""Keep the ranks' `report` and `save_checkpoint` calls in step, so that a restart finds them all at one place."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any

from feedline._workers import current
from feedline.errors import TrainingError
from feedline.runs import Checkpoint
from feedline.train._messages import Reported, Round, Saved

_PATIENCE_SECONDS = 5.0
"""How long a call waits for the other ranks' same call. Not for ever: they may be in a collective, waiting for us."""

_sent: Counter[type] = Counter()
_matched: Counter[type] = Counter()
_changed = threading.Condition()


def reset_lockstep() -> None:
    """On a worker, before each run."""
    with _changed:
        _sent.clear()
        _matched.clear()


def send_in_step(message: Reported | Saved) -> bool:
    """On a worker: send, and wait for the other ranks to send the same. Returns whether they have."""
    kind = type(message)
    _sent[kind] = number = _sent[kind] + 1
    current().send(message, wait=True)
    with _changed:
        # A rank that is already a whole call ahead does not wait again.
        patience = _PATIENCE_SECONDS if _matched[kind] >= number - 1 else 0
        return _changed.wait_for(lambda: _matched[kind] >= number, patience)


def _release(kind: type, number: int) -> None:
    with _changed:
        if number <= _sent[kind]:  # Otherwise it was meant for an earlier run.
            _matched[kind] = max(_matched[kind], number)
            _changed.notify_all()


class Lockstep:
    """The driver's side, for one attempt at a run. The workers go on when the caller has taken what was yielded."""

    def __init__(self, group: Any) -> None:
        self.returned: dict[int, Any] = {}
        self._group = group
        self._reports: defaultdict[int, deque[dict[str, Any]]] = defaultdict(deque)
        self._rounds = 0
        self._saves: Counter[int] = Counter()
        self._unkept: Checkpoint | None = None

    def reported(self, rank: int, metrics: dict[str, Any]) -> Iterator[Round]:
        self._reports[rank].append(metrics)
        ranks = range(len(self._group))
        if all(self._reports[each] for each in ranks):
            self._rounds += 1
            yield [self._reports[each].popleft() for each in ranks]
            self._group.tell(_release, Reported, self._rounds)
        self._check_reports()

    def saved(self, rank: int, checkpoint: Checkpoint | None) -> Iterator[Checkpoint]:
        self._saves[rank] = number = self._saves[rank] + 1
        self._unkept = checkpoint or self._unkept
        if all(self._saves[each] >= number for each in range(len(self._group))):
            yield from self.unkept()
            self._group.tell(_release, Saved, number)

    def unkept(self) -> Iterator[Checkpoint]:
        checkpoint, self._unkept = self._unkept, None
        if checkpoint:
            yield checkpoint

    def finished(self, rank: int, value: Any) -> None:
        self.returned[rank] = value
        self._check_reports()

    def _check_reports(self) -> None:
        finished = [rank for rank in self.returned if not self._reports[rank]]
        if finished and (ahead := [rank for rank, waiting in self._reports.items() if waiting]):
            raise TrainingError(
                f"The workers called report unequally often: rank {finished[0]} returned after {self._rounds} "
                f"report(s), and rank {ahead[0]} has made more. Call report on every worker, equally often."
            )
