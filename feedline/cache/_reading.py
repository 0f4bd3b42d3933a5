"""Reads a part's groups back, and checks each against its checksum before anyone can train on it."""

import contextlib
import itertools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._storage import Location, is_failing_storage
from feedline._support.progress import stage
from feedline.cache._entries import DAMAGED
from feedline.cache._formats import GroupReader, get_format
from feedline.cache._layout import Layout, Tensors
from feedline.cache._leases import hold
from feedline.cache._manifest import Manifest, StoredFile, StoredPart
from feedline.errors import CacheError, ConfigError, FeedlineWarning
from feedline.preprocessing import Preprocessor

_OPEN_FOOTERS = 1024


@dataclass(frozen=True)
class StoredRows:
    """One part of one cache entry. It is small, and travels to workers."""

    folder: Location
    cache_format: str
    part: StoredPart
    layout: Layout

    def __post_init__(self) -> None:
        hold(self.folder, while_alive=self)  # A worker's copy is unpickled without this, and relies on the driver's.

    @cached_property
    def group_rows(self) -> np.ndarray:
        return np.array([rows for file in self.part.files for rows in file.rows], np.int64)

    def reader(self) -> "PartReader":
        return PartReader(self)


class PartReader:
    def __init__(self, stored: StoredRows) -> None:
        self._stored = stored
        self._format = get_format(stored.cache_format)
        self._first_groups = np.cumsum([0, *(len(file.rows) for file in stored.part.files)])
        self._reader_of = lru_cache(_OPEN_FOOTERS)(self._open)

    def read(self, group: int) -> Tensors:
        """The part's `group`th group, as stored."""
        number = int(np.searchsorted(self._first_groups, group, side="right")) - 1
        file, within = self._stored.part.files[number], int(group - self._first_groups[number])
        with (self._stored.folder / file.name).explaining("read"):
            try:
                tensors = self._reader_of(number).read(within)
                intact = self._stored.layout.checksum(tensors) == file.checksums[within]
            except FileNotFoundError:
                raise self._damaged(file, "is missing") from None
            except (pa.ArrowException, OSError, ValueError, KeyError, IndexError) as error:
                if isinstance(error, MemoryError) or is_failing_storage(error):
                    raise
                raise self._damaged(file, f"cannot be read ({error})") from None
        if not intact:
            raise self._damaged(file, "has been altered: a checksum does not match")
        return tensors

    def _open(self, number: int) -> GroupReader:
        file = self._stored.part.files[number]
        return self._format.open(self._stored.folder / file.name, file.size, file.index, self._stored.layout)

    def _damaged(self, file: StoredFile, problem: str) -> CacheError:
        folder = self._stored.folder
        # A hit checks sizes only, so without this the damaged entry would be served again.
        with contextlib.suppress(OSError):
            if folder.exists():
                (folder / DAMAGED).write_bytes(file.name.encode())
        return CacheError(f"The cache file {folder / file.name} {problem}. Preprocess the data again to rebuild it.")


def check_rows(entry: Location, storage_options: Mapping[str, Any] | None) -> tuple[str, ...]:
    """Read every row of an entry, and say what is wrong with each file that fails."""
    try:
        manifest = Manifest.read(entry)
        layout = Layout.of(Preprocessor.from_json(manifest.preprocessor, storage_options).features)
    except FileNotFoundError:
        return ()  # It has just been pruned.
    except ConfigError as error:
        warnings.warn(f"Only the sizes of the files in {entry} were checked. {error}", FeedlineWarning, stacklevel=3)
        return ()
    problems = []
    with stage("Verifying", sum(part.rows for part in manifest.parts.values())) as progress:
        for part in manifest.parts.values():
            reader = StoredRows(entry / manifest.attempt, manifest.cache_format, part, layout).reader()
            groups = itertools.count()
            for file in part.files:
                try:
                    for group in list(itertools.islice(groups, len(file.rows))):
                        reader.read(group)
                except CacheError as error:
                    problems.append(str(error))
                progress.advance(sum(file.rows))
    return tuple(problems)
