"""What the rest of Feedline knows of a table: ordered partitions that workers read for themselves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import pyarrow as pa

from feedline.sources._options import SourceOptions

T = TypeVar("T")


class Workers(Protocol):
    """Whatever runs a source's tasks. Every engine is one."""

    @property
    def parallelism(self) -> int: ...

    def map(self, fn: Callable[[Any], T], items: Sequence[Any], *, stage: str | None = None) -> list[T]:
        """`fn` of each item, in order. `stage` names the work in progress reports."""


@dataclass(frozen=True)
class Spelling:
    """How one column writes its values as text."""

    untyped: bool = False
    """Whether the format has only text, so that `7` may be a number."""
    decimal: str = "."
    thousands: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a source, some tens of megabytes at most."""

    table: pa.Table
    locate: Callable[[int], str]
    """Where a row of `table` came from, such as "a.csv, line 12". May be slow: it is for errors."""
    malformed: int = 0
    """How many rows were left out under `on_bad_rows: drop`."""


class Source(ABC):
    """An opened table. Opening reads no more than footers and the top of each file."""

    name: str
    """What messages call this source."""
    columns: list[str]
    options: SourceOptions
    """The user's options, with what was detected filled in."""
    notes: list[str]
    """What a user should know about how this source is read."""
    untyped: bool
    """Whether the format has only text."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the rows might have."""

    @abstractmethod
    def map(
        self,
        fn: Callable[[Iterator[Chunk]], T],
        workers: Workers,
        columns: Sequence[str],
        *,
        repetitive: Collection[str] = (),
        stage: str | None = None,
    ) -> list[T]:
        """Run `fn` on the workers, once for each partition's chunks, and return its results in row order.

        `fn` must use up its iterator. It may also run on rows whose result is then thrown away. A column's Arrow
        type may differ between chunks, and the `repetitive` columns may come dictionary-encoded where that is faster.
        """
