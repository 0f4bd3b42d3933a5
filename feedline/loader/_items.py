"""An iterable of any length as endless batches, downloaded a little ahead and always in the same order."""

from __future__ import annotations

import contextlib
import itertools
import reprlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from feedline._storage import redact
from feedline._support.extras import require
from feedline.errors import DataError

_describe = reprlib.Repr()
_describe.maxstring = _describe.maxother = 500


class ItemGroups:
    """Each batch's items, over and over. No generator: one that has raised would look empty to the next reader."""

    def __init__(self, data: Any, batch_size: int) -> None:
        self._data, self._batch_size = data, batch_size
        self._groups: Iterator[list[Any]] = iter(())
        self.single_pass = isinstance(data, Iterator) or _is_parallel(data)
        """Whether all readers must share one way through the data."""

    def __iter__(self) -> Iterator[list[Any]]:
        return self

    def __next__(self) -> list[Any]:
        if (group := next(self._groups, None)) is None:
            self._groups = _grouped(_repeating(self._data), self._batch_size)
            return next(self._groups)
        return group


class Dealer:
    """Deals groups to shards in turn. What is dealt waits until its shard takes it."""

    def __init__(self, groups: Iterator[list[Any]], shards: int) -> None:
        self._turns = zip(itertools.cycle(range(shards)), groups)
        self._waiting: list[deque[list[Any]]] = [deque() for _ in range(shards)]

    def shard(self, index: int) -> Iterator[list[Any]]:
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
            except _Exhausted as error:  # What was read before the end is still good.
                failure = error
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


class _Exhausted(DataError):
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
            raise _Exhausted(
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
    except _Exhausted:
        if group:
            yield group
        raise
