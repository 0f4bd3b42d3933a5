"""An iterable of any length as endless batches, downloaded a little ahead and always in the same order."""

from __future__ import annotations

import contextlib
import itertools
import reprlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from feedline._storage import redact
from feedline._support.extras import require
from feedline._support.options import Options
from feedline.errors import ConfigError, DataError

_MOST_THREADS = 32

_describe = reprlib.Repr()
_describe.maxstring = _describe.maxother = 500


class _Settings(Options):
    batch_size: PositiveInt = 32
    max_concurrency: NonNegativeInt = 0
    num_shards: PositiveInt = 1
    download_func: Callable[[Any], Any] | None = None
    transform: Callable[[Any], Any] | None = None


class Dataset:
    """Streams `data` over and over: an iterable, a function that returns one, or a Ray parallel iterator.

    `download_func` turns an item into (input, label), for up to `max_concurrency` items at once in each shard (with
    0, a batch's worth). `transform` then changes the input. Both run in the process that reads the shard.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int = 32,
        download_func: Callable[[Any], Any] | None = None,
        max_concurrency: int = 0,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        if not (callable(data) or hasattr(data, "__iter__") or hasattr(data, "__getitem__")):
            raise ConfigError(f"A Dataset streams an iterable, or a function that returns one, not {data!r}.")
        given = {"batch_size": batch_size, "max_concurrency": max_concurrency}
        _Settings.parse(given | {"download_func": download_func, "transform": transform}, "Dataset")
        self.batch_size, self.max_concurrency, self.transform = batch_size, max_concurrency, transform
        self._data = data
        self._maker = BatchMaker(download_func, transform, max_concurrency or min(batch_size, _MOST_THREADS))
        self._groups: Iterator[list[Any]] | None = None
        self._dealer: Dealer | None = None
        self._num_shards = 1

    def set_num_shards(self, num_shards: int) -> None:
        """Deal the batches to this many shards, in turn."""
        _Settings.parse({"num_shards": num_shards}, "Dataset")
        if num_shards != self._num_shards:
            self._num_shards, self._dealer = num_shards, None

    def get_shard(self, i: int) -> Iterator[Any]:
        """An endless iterator of this shard's batches."""
        if not (isinstance(i, Integral) and 0 <= i < self._num_shards):
            raise ConfigError(
                f"There is no shard {i!r}: this Dataset has {self._num_shards} shard(s), numbered from 0. "
                "Call set_num_shards first."
            )
        if isinstance(self._data, Iterator) or _is_parallel(self._data):  # There is only one way through these.
            self._dealer = self._dealer or Dealer(self._unread(), self._num_shards)
            return self._maker.batches(self._dealer.hand(i))
        groups = _grouped(_repeating(self._data), self.batch_size)
        return self._maker.batches(itertools.islice(groups, i, None, self._num_shards))

    def _unread(self) -> Iterator[list[Any]]:
        """Each batch's items, from where the last reader stopped."""
        if self._groups is None:
            self._groups = _Restartable(self._data, self.batch_size)
        return self._groups

    def _steps_per_pass(self, workers: int) -> int | None:
        return -(-len(self._data) // (self.batch_size * workers)) if isinstance(self._data, Sized) else None


class _Restartable:
    """A generator that has raised is finished, and would make the next reader's stream look empty."""

    def __init__(self, data: Any, batch_size: int) -> None:
        self._data, self._batch_size = data, batch_size
        self._groups: Iterator[list[Any]] = iter(())

    def __iter__(self) -> Iterator[list[Any]]:
        return self

    def __next__(self) -> list[Any]:
        if (group := next(self._groups, None)) is None:
            self._groups = _grouped(_repeating(self._data), self._batch_size)
            return next(self._groups)
        return group


class Dealer:
    """Deals in turn. What is dealt to a hand waits until that hand takes it."""

    def __init__(self, groups: Iterator[list[Any]], hands: int) -> None:
        self._turns = zip(itertools.cycle(range(hands)), groups)
        self._waiting: list[deque[list[Any]]] = [deque() for _ in range(hands)]

    def hand(self, index: int) -> Iterator[list[Any]]:
        while True:
            while not self._waiting[index]:
                if (turn := next(self._turns, None)) is None:
                    return
                self._waiting[turn[0]].append(turn[1])
            yield self._waiting[index].popleft()


@dataclass(frozen=True)
class BatchMaker:
    download_func: Callable[[Any], Any] | None
    transform: Callable[[Any], Any] | None
    concurrency: int

    def batches(self, groups: Iterable[list[Any]]) -> Generator[Any, None, None]:
        collate = require("torch.utils.data", "torch").default_collate
        with contextlib.closing(self._downloaded(groups)) as downloaded:
            for samples in downloaded:
                if self.transform:
                    samples = [(self.transform(sample[0]), *sample[1:]) for sample in samples]
                try:
                    batch = collate(samples)
                except (RuntimeError, TypeError) as error:
                    raise DataError(f"A Dataset's items cannot be stacked into a batch: {error}") from error
                yield batch

    def _downloaded(self, groups: Iterable[list[Any]]) -> Generator[list[Any], None, None]:
        if self.download_func is None:
            yield from groups
            return
        pool = ThreadPoolExecutor(self.concurrency, "feedline-download")
        ahead: deque[list[Future[Any]]] = deque()
        failure = None
        try:
            try:
                for group in groups:
                    ahead.append([pool.submit(self._download, item) for item in group])
                    # Enough stays under way to keep every thread busy while the first batch is used.
                    while sum(map(len, ahead)) - len(ahead[0]) >= self.concurrency:
                        yield [download.result() for download in ahead.popleft()]
            except _Spent as spent:  # What was read before the end is still good.
                failure = spent
            while ahead:
                yield [download.result() for download in ahead.popleft()]
            if failure:
                raise failure
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _download(self, item: Any) -> Any:
        assert self.download_func
        try:
            return self.download_func(item)
        except Exception as error:
            message = f"download_func failed on the item {_describe.repr(item)}: {type(error).__name__}: {error}"
            raise DataError(redact(message)) from error


class _Spent(DataError):
    """Data that cannot be gone through again."""


def _is_parallel(data: Any) -> bool:
    return hasattr(data, "gather_sync")


def _repeating(data: Any) -> Iterator[Any]:
    while True:
        empty = True
        iterable = hasattr(data, "__iter__") or not callable(data)
        for item in data.gather_sync() if _is_parallel(data) else data if iterable else data():
            empty = False
            yield item
        if empty:
            raise _Spent(
                "The Dataset's data has no items, or none left: an iterator can be read only once. "
                "To repeat one, pass a function that makes it, such as Dataset(lambda: read_items())."
            )


def _grouped(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    group = []
    try:
        for item in items:
            group.append(item)
            if len(group) == size:
                yield group
                group = []
    except _Spent:
        if group:
            yield group
        raise
