"""The ways a run can end early. Lost workers are worth a restart; an exception in the user's code is not."""

from __future__ import annotations

import contextlib
import pickle
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass

from feedline.errors import FeedlineError, TrainingError


class WorkersLostError(TrainingError):
    """Workers died, froze or lost touch with each other.

    Args:
        message: What happened.
        ranks: Those that were lost, if that is known.
    """

    def __init__(self, message: str, ranks: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.ranks = list(ranks)


class WorkerError(TrainingError):
    """An exception on a worker. Where Python allows, it is also an instance of that exception's class."""

    rank: int

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[object, ...]:
        return WorkerError, self.args, {"rank": self.rank}


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training.

    Args:
        message: Says how to resume.
        signal_number: Which signal it was.
    """

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@dataclass(frozen=True)
class Raised:
    """An exception on its way to the driver, which may be unable to rebuild it."""

    rank: int
    traceback: str
    pickled: bytes | None

    @classmethod
    def of(cls, error: BaseException, rank: int) -> Raised:
        pickled = None
        with contextlib.suppress(Exception):
            pickled = sys.modules["ray"].cloudpickle.dumps(error)
        return cls(rank, "".join(traceback.format_exception(error)).rstrip(), pickled)

    def error(self) -> Exception:
        """What the driver raises: Feedline's own errors as they are, and others with their rank and traceback."""
        original = None
        with contextlib.suppress(Exception):
            original = pickle.loads(self.pickled or b"")
        if isinstance(original, FeedlineError):
            return original
        error = WorkerError()
        # A StopIteration would end the generator that raises it.
        if isinstance(original, Exception) and not isinstance(original, StopIteration):
            with contextlib.suppress(TypeError):
                both: type[WorkerError] = type("WorkerError", (WorkerError, type(original)), {"__module__": __name__})
                error = both.__new__(both)
                vars(error).update(vars(original))
        error.args = (f"The worker of rank {self.rank} raised an exception:\n{self.traceback}",)
        error.rank = self.rank
        return error
