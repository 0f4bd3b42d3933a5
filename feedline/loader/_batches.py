"""What the adapters for Ludwig and torch need of a `Dataset`, which makes them."""

from collections.abc import Callable, Generator
from typing import Any, Protocol


class Batches(Protocol):
    def __len__(self) -> int: ...

    def steps(self, batch_size: int) -> int: ...

    @property
    def batches(self) -> Callable[..., Generator[dict[str, Any], None, None]]: ...

    @property
    def stream(self) -> Callable[..., Generator[dict[str, Any], None, None]]: ...
