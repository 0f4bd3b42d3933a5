"""Work on threads that runs a bounded distance ahead of its consumer, and keeps its order."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(fn: Callable[[T], R], items: Iterable[T], *, threads: int, ahead: int) -> Generator[R, None, None]:
    """`map`, with up to `ahead` results in the making. Closing the generator drops them."""
    pool = ThreadPoolExecutor(threads, "feedline-ahead")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(fn, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def prefetch_first(items: Generator[T, None, None]) -> Iterator[Iterator[T]]:
    """The same items, of which the first is already being made. The generator is closed with the block."""
    with contextlib.closing(items), ThreadPoolExecutor(1, "feedline-ahead") as pool:
        first = pool.submit(list, itertools.islice(items, 1))
        yield itertools.chain.from_iterable(part() for part in (first.result, lambda: items))
