"""Reads a part's groups back, and checks each against its checksum before anyone can train on it."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._storage import Location, hold, is_failing_storage
from feedline._support.messages import warn
from feedline._support.progress import stage
from feedline.cache._entries import DAMAGED
from feedline.cache._formats import GroupReader, get_format
from feedline.cache._layout import Layout, Tensors
from feedline.cache._manifest import Manifest, StoredFile, StoredPart
from feedline.errors import CacheError, ConfigError
from feedline.preprocessing import Preprocessor

_OPEN_FOOTERS = 1024


@dataclass(frozen=True)
class StoredRows:
    """One part of one cache entry. It is small, and travels to workers."""

    folder: Location
    """Where the entry's own files lie."""
    cache_format: str
    part: StoredPart
    layout: Layout

    def __post_init__(self) -> None:
        # A worker's copy is unpickled without this, and relies on the driver's.
        shared = {file.folder: file for file in self.part.files if file.folder}
        for folder in (self.folder, *(file.locate(self.folder).parent for file in shared.values())):
            hold(folder, while_alive=self)

    @cached_property
    def group_rows(self) -> np.ndarray:
        return np.array([rows for file in self.part.files for rows in file.rows], np.int64)

    def reader(self) -> "PartReader":
        return PartReader(self)


class PartReader:
    def __init__(self, stored: StoredRows) -> None:
        self._stored = stored
        self._first_groups = np.cumsum([0, *(len(file.rows) for file in stored.part.files)])
        # No method: the cycle would keep the entry's lease until the next collection of garbage.
        self._reader_of = lru_cache(_OPEN_FOOTERS)(partial(_open, stored))

    def read(self, group: int) -> Tensors:
        """The part's `group`th group, as stored."""
        number = int(np.searchsorted(self._first_groups, group, side="right")) - 1
        file, within = self._stored.part.files[number], int(group - self._first_groups[number])
        with file.locate(self._stored.folder).explaining("read"):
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

    def _damaged(self, file: StoredFile, problem: str) -> CacheError:
        folder = file.locate(self._stored.folder).parent
        # A hit checks sizes only, so without this the damaged entry would be served again.
        with contextlib.suppress(OSError):
            if folder.exists():
                (folder / DAMAGED).write_bytes(file.name.encode())
        return CacheError(f"The cache file {folder / file.name} {problem}. Preprocess the data again to rebuild it.")


def _open(stored: StoredRows, number: int) -> GroupReader:
    file = stored.part.files[number]
    return get_format(stored.cache_format).open(file.locate(stored.folder), file.size, file.index, stored.layout)


class Verifier:
    """Reads every row of entries, and a file that several of them share only once."""

    def __init__(self, storage_options: Mapping[str, Any] | None) -> None:
        self._storage_options = storage_options
        self._verdicts: dict[str, str | None] = {}

    def problems(self, entry: Location) -> tuple[str, ...]:
        """What is wrong with each file that fails."""
        try:
            manifest = Manifest.read(entry)
            layout = Layout.of(Preprocessor.from_json(manifest.preprocessor, self._storage_options).features)
        except FileNotFoundError:
            return ()  # It has just been pruned.
        except ConfigError as error:
            message = f"Only the sizes of the files in {entry} were checked. {error}"
            warn(message)
            return ()
        problems, attempt = [], entry / manifest.attempt
        with stage("Verifying", sum(part.rows for part in manifest.parts.values())) as progress:
            for part in manifest.parts.values():
                reader = StoredRows(attempt, manifest.cache_format, part, layout).reader()
                groups = itertools.count()
                for file in part.files:
                    path, own = file.locate(attempt).path, list(itertools.islice(groups, len(file.rows)))
                    if path not in self._verdicts:
                        self._verdicts[path] = _first_fault(reader, own)
                    problems.append(self._verdicts[path])
                    progress.advance(sum(file.rows))
        return tuple(filter(None, problems))


def _first_fault(reader: PartReader, groups: list[int]) -> str | None:
    try:
        for group in groups:
            reader.read(group)
    except CacheError as error:
        return str(error)
    return None
