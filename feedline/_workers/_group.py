"""The workers that carry every kind of training, and the group of one that is the calling process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from feedline._support.extras import require
from feedline._support.messages import listed
from feedline._workers._context import WorkerContext, acting_as
from feedline.errors import ConfigError

T = TypeVar("T")
Listener = Callable[[int, Any], None]
"""Takes a rank, and a message that the worker of that rank sent."""


class WorkerGroup(ABC):
    """Processes that run functions together. Results come as lists by rank."""

    interrupted = False
    busy = False
    """Whether a run is under way, so that any other call would wait behind it."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def shutdown(self) -> None:
        """Stop every worker, whatever it is doing. The group can be started again."""

    @abstractmethod
    def execute_single_async(self, worker_index: int, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Begin `func(*args, **kwargs)` on the worker of rank `worker_index`. On Ray this gives an `ObjectRef`."""

    @abstractmethod
    def gather(self, pending: list[Any]) -> list[Any]:
        """The results of the `pending` `_async` calls, or the first failure among them."""

    @abstractmethod
    def run(self, func: Callable[[], T], listener: Listener) -> list[T]:
        """Call `func` on every worker, passing what they `send` to `listener`. The first failure stops them all."""

    def interrupt(self) -> None:
        """Ask the running function to wind up. Safe in a signal handler."""
        self.interrupted = True

    def execute_async(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Any]:
        """Begin `func(*args, **kwargs)` on every worker."""
        return [self.execute_single_async(rank, func, *args, **kwargs) for rank in range(len(self))]

    def execute(self, func: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        """Call `func(*args, **kwargs)` on every worker, and return the results."""
        return self.gather(self.execute_async(func, *args, **kwargs))

    def execute_single(self, worker_index: int, func: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call `func(*args, **kwargs)` on the worker whose rank is `worker_index`, and return the result."""
        return self.gather([self.execute_single_async(worker_index, func, *args, **kwargs)])[0]

    def _check_index(self, worker_index: int) -> None:
        if not 0 <= worker_index < len(self):
            raise ConfigError(f"There is no worker {worker_index}. Choose from: {listed(range(len(self)))}.")


class LocalGroup(WorkerGroup):
    """Runs code on the calling thread, where debuggers and profilers see it."""

    def __init__(self, *, setup: Callable[[], None] | None = None, use_gpu: bool = True) -> None:
        self._setup, self._use_gpu = setup, use_gpu
        self._context = WorkerContext()

    def __len__(self) -> int:
        return 1

    def start(self) -> None:
        if self._setup:
            self.execute(self._setup)
        if self._use_gpu and (cuda := require("torch", "torch").cuda).is_available():
            self._context.gpu = cuda.current_device()

    def shutdown(self) -> None:
        self._context = WorkerContext()

    def execute_single_async(self, worker_index: int, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._check_index(worker_index)
        done: Future[Any] = Future()
        with acting_as(self._context):
            done.set_result(func(*args, **kwargs))
        return done

    def gather(self, pending: list[Any]) -> list[Any]:
        return [call.result() for call in pending]

    def run(self, func: Callable[[], T], listener: Listener) -> list[T]:
        self._context.deliver = lambda message, _wait: listener(0, message)
        try:
            return self.execute(func)
        finally:
            self._context.deliver = None

    def interrupt(self) -> None:
        self.interrupted = self._context.interrupted = True
