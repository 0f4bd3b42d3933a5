"""The cache folder: an entry for each key, and within it a folder for each attempt to write it."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from feedline._storage import Location, unique_name
from feedline.cache._formats import get_format
from feedline.cache._manifest import Manifest
from feedline.errors import CacheError

logger = logging.getLogger("feedline")


def default_cache_dir() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return os.environ.get("FEEDLINE_CACHE_DIR") or os.path.join(home, "feedline", "data")


class Cache:
    """Prepared data at any fsspec URL. Each attempt writes its own files, so writers need no lock."""

    def __init__(
        self,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_format: str = "parquet",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._file_format = get_format(cache_format)
        self._folder = Location.of(default_cache_dir() if cache_dir is None else cache_dir, storage_options)
        self.cache_format = cache_format

    def __repr__(self) -> str:
        return f"Cache({self.cache_dir!r}, {self.cache_format!r})"

    @property
    def cache_dir(self) -> str:
        return str(self._folder)

    def _find(self, key: str) -> Manifest | None:
        """The entry's manifest, if it and every file's size are as they were written."""
        entry = self._folder / key
        try:
            manifest = Manifest.read(entry)
        except FileNotFoundError:
            return None
        except CacheError as error:
            logger.warning("%s The entry will be rebuilt.", error)
            return None
        present = (entry / manifest.attempt).listing()
        for file in (file for part in manifest.parts.values() for file in part.files):
            if present.get(file.name, {}).get("size") != file.size:
                logger.warning(
                    "%s is missing or cut short. The entry will be rebuilt.", entry / manifest.attempt / file.name
                )
                return None
        return manifest

    @contextlib.contextmanager
    def _attempt(self, key: str) -> Iterator[Location]:
        """A new folder in the entry, which is removed if the block fails."""
        attempt = self._folder / key / unique_name()
        try:
            yield attempt
        except BaseException:
            _discard(attempt)
            raise

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Location]:
        """A folder that the workers can reach, for as long as the block runs."""
        folder = self._folder / "scratch" / unique_name()
        try:
            yield folder
        finally:
            _discard(folder)


def _discard(folder: Location) -> None:
    """Remove what can be removed: a failure here must not hide the one that led to it."""
    with contextlib.suppress(OSError):
        folder.remove()
        if folder.is_local:
            os.rmdir(folder.parent.path)  # only if it is empty
