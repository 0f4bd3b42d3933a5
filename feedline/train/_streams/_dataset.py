"""RaySGD's streaming `Dataset`."""

import itertools
from collections.abc import Callable, Iterator, Sized
from numbers import Integral
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from feedline._support.options import Options
from feedline.errors import ConfigError
from feedline.loader import BatchMaker, Dealer, ItemGroups

_MOST_THREADS = 32


class _Settings(Options):
    batch_size: PositiveInt = 32
    max_concurrency: NonNegativeInt = 0
    num_shards: PositiveInt = 1
    download_func: Callable[[Any], Any] | None = None
    transform: Callable[[Any], Any] | None = None


class Dataset:
    """Streams items over and over, as batches. Its functions run in the process that reads the shard.

    Args:
        data: An iterable, a function that returns one, or a Ray parallel iterator.
        batch_size: Items in each worker's batch.
        download_func: Turns an item into (input, label).
        max_concurrency: Downloads at once in each shard. With 0, a batch's worth, up to 32.
        transform: Changes each input.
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
        self._unread = ItemGroups(data, batch_size)
        self._dealer: Dealer | None = None
        self._num_shards = 1

    def set_num_shards(self, num_shards: int) -> None:
        """Deal the batches to several shards, in turn.

        Args:
            num_shards: How many.
        """
        _Settings.parse({"num_shards": num_shards}, "Dataset")
        if num_shards != self._num_shards:
            self._num_shards, self._dealer = num_shards, None

    def get_shard(self, i: int) -> Iterator[Any]:
        """An endless iterator of one shard's batches.

        Args:
            i: Its number, from 0.
        """
        if not (isinstance(i, Integral) and 0 <= i < self._num_shards):
            raise ConfigError(
                f"There is no shard {i!r}: this Dataset has {self._num_shards} shard(s), numbered from 0. "
                "Call set_num_shards first."
            )
        if self._unread.single_pass:
            self._dealer = self._dealer or Dealer(self._unread, self._num_shards)
            return self._maker.batches(self._dealer.shard(i))
        groups = ItemGroups(self._data, self.batch_size)
        return self._maker.batches(itertools.islice(groups, i, None, self._num_shards))

    def _steps_per_pass(self, workers: int) -> int | None:
        return -(-len(self._data) // (self.batch_size * workers)) if isinstance(self._data, Sized) else None
