"""The cache folder: an entry for each key, and within it a folder for each attempt to write it."""

import builtins
import contextlib
import gc
import math
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Real
from pathlib import Path
from typing import Any

from feedline._storage import Lease, Location, unique_name
from feedline.cache._entries import SCRATCH, CacheEntry, EntryFolder, discard, folders_named, sweep
from feedline.cache._formats import get_format
from feedline.cache._manifest import KEY_NAME
from feedline.cache._reading import Verifier
from feedline.errors import ConfigError


@dataclass(frozen=True)
class Pruned:
    """What `Cache.prune` did.

    Attributes:
        removed: The entries that it deleted.
        kept: The entries that are left.
        freed: In bytes, with the debris of killed jobs.
    """

    removed: tuple[CacheEntry, ...]
    kept: tuple[CacheEntry, ...]
    freed: int


def default_cache_dir() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return os.environ.get("FEEDLINE_CACHE_DIR") or os.path.join(home, "feedline", "data")


class Cache:
    """Prepared data at any fsspec URL. Each attempt writes its own files, so writers need no lock.

    Args:
        cache_dir: A folder or URL. By default `$FEEDLINE_CACHE_DIR`, or `~/.cache/feedline/data`.
        cache_format: In what format new entries are written: `"parquet"` or `"tfrecord"`.
        storage_options: What fsspec needs for `cache_dir`, such as credentials.
    """

    def __init__(
        self,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_format: str = "parquet",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        get_format(cache_format)
        self.location = Location.of(default_cache_dir() if cache_dir is None else cache_dir, storage_options)
        self._storage_options = storage_options
        self.cache_format = cache_format

    def __repr__(self) -> str:
        return f"Cache({self.cache_dir!r}, {self.cache_format!r})"

    @property
    def cache_dir(self) -> str:
        return str(self.location)

    def list(self) -> builtins.list[CacheEntry]:
        """The entries of every format, the most recently used first. This checks sizes, and reads no rows."""
        keys = folders_named(KEY_NAME, self.location.listing())
        entries = filter(None, (EntryFolder(self.location / key).describe() for key in keys))
        return sorted(entries, key=_last_used, reverse=True)

    def verify(self) -> builtins.list[CacheEntry]:
        """`list`, after checking every row against its checksum. A damaged entry is rebuilt when it is next needed."""
        entries, verifier = self.list(), Verifier(self._storage_options)
        for index, entry in enumerate(entries):
            if entry.state == "complete" and (problems := verifier.problems(self.location / entry.key)):
                entries[index] = replace(entry, state="damaged", problems=problems)
        return entries

    def prune(self, *, older_than: timedelta | float | None = None, max_bytes: int | None = None) -> Pruned:
        """Delete damaged entries and what killed jobs left, but nothing that a running job needs or that is not ours.

        An entry stays for as long as appended data that shares its files does.

        Args:
            older_than: Also delete the entries that were last used longer ago than this. A number is in seconds.
            max_bytes: Then also delete the least recently used, until the rest fit in this many bytes.
        """
        seconds = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
        for name, value in (("older_than", seconds), ("max_bytes", max_bytes)):
            if value is not None and not (isinstance(value, Real) and value >= 0):
                raise ConfigError(f"`{name}` must be a number that is not negative, not {value!r}.")
        gc.collect()  # Data sets that this process has dropped hold their leases until they are collected.
        freed = sweep(self.location)

        entries, removed = self.list(), []
        kept = {entry.key: entry for entry in entries}
        size, references = sum(entry.size for entry in entries), Counter(key for each in entries for key in each.shares)

        def can_go(entry: CacheEntry) -> bool:
            stale = seconds is not None and time.time() - _last_used(entry) >= seconds
            unwanted = (stale or (max_bytes is not None and size > max_bytes)) and not references[entry.key]
            return not entry.in_use and (entry.state == "damaged" or (entry.state == "complete" and unwanted))

        queue = sorted(entries, key=lambda entry: (entry.state != "damaged", _last_used(entry)))
        while entry := next(filter(can_go, queue), None):  # from the top again, since one may have freed another
            EntryFolder(self.location / entry.key).withdraw()
            queue.remove(kept.pop(entry.key))
            references.subtract(entry.shares)
            size, freed = size - entry.size, freed + entry.size
            removed.append(entry)
        if removed:
            sweep(self.location)
        return Pruned(tuple(removed), tuple(kept.values()), freed)

    @contextlib.contextmanager
    def scratch(self, *, or_temporary: bool = False) -> Iterator[Location]:
        """A folder that the workers can reach, for as long as the block runs.

        Args:
            or_temporary: Whether one on this machine will do, where the cache cannot be written.
        """
        folder = self.location / SCRATCH / unique_name()
        lease = Lease(folder)
        try:
            with temporary_folder() if lease.failure and or_temporary else contextlib.nullcontext(folder) as usable:
                yield usable
        finally:
            discard(folder, lease)


@contextlib.contextmanager
def temporary_folder() -> Iterator[Location]:
    with tempfile.TemporaryDirectory(prefix="feedline-") as path:
        yield Location.of(path)


def _last_used(entry: CacheEntry) -> float:
    """An entry of unknown age counts as new."""
    return entry.last_used.timestamp() if entry.last_used else math.inf
