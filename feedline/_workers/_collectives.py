"""The three exchanges that training needs, whatever library carries them."""

from __future__ import annotations

import contextlib
import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from feedline._support.extras import require
from feedline._workers._context import current
from feedline._workers._failures import WorkersLostError

if TYPE_CHECKING:
    from torch import Tensor


class Collectives(ABC):
    """Every worker must make the same calls in the same order."""

    @abstractmethod
    def sum(self, tensor: Tensor) -> None:
        """Replace `tensor` with its sum over the workers."""

    @abstractmethod
    def broadcast(self, tensor: Tensor) -> None:
        """Replace `tensor` with rank 0's."""

    @abstractmethod
    def gather_bytes(self, data: bytes) -> list[bytes]: ...

    def gather(self, value: Any) -> list[Any]:
        """Every worker's `value`, by rank."""
        # Ray's pickler also carries classes that the user's script defines.
        return [pickle.loads(data) for data in self.gather_bytes(require("ray.cloudpickle", "ray").dumps(value))]


class Alone(Collectives):
    def sum(self, tensor: Tensor) -> None:
        pass

    def broadcast(self, tensor: Tensor) -> None:
        pass

    def gather_bytes(self, data: bytes) -> list[bytes]:
        return [data]

    def gather(self, value: Any) -> list[Any]:
        return [value]


def join_collectives() -> Collectives:
    """This worker's collectives, under the strategy that its group was started with."""
    context = current()
    joined = context.join() if context.join else None
    return joined if joined and context.world_size > 1 else Alone()


@contextlib.contextmanager
def translate_lost_peers(errors: type[Exception] | tuple[type[Exception], ...]) -> Iterator[None]:
    """A failed exchange is no fault of the user's code, so the driver may restart from it."""
    try:
        yield
    except errors as error:
        rank = current().rank
        raise WorkersLostError(f"The worker of rank {rank} lost touch with the others: {error}", [rank]) from error
