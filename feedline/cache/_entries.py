"""One entry's folder: what state it is in, and which of its files are ours to delete.

<key>/manifest.json              names the attempt that counts
<key>/last-used                  its time is that of the latest hit
<key>/<attempt>/train-*.parquet  with a file called `damaged` once a reader has found a fault
<key>/<attempt>.<holder>.lease
scratch/<name>/                  like an entry that never gets a manifest

The manifest of appended data also names files in the attempts of other entries.
"""

from __future__ import annotations

import contextlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from feedline._storage import PARTIAL_NAME, Lease, Location, hold, is_live, unique_name
from feedline.cache._manifest import ATTEMPT_NAME, FILE_NAME, FORMAT, KEY_NAME, MANIFEST, Manifest
from feedline.errors import CacheError

logger = logging.getLogger("feedline")

SCRATCH = "scratch"
LAST_USED = "last-used"
DAMAGED = "damaged"
LEASE_NAME = re.compile(rf"({ATTEMPT_NAME.pattern})\.[0-9a-f]{{16}}\.lease")
"""The group is the attempt that a running job needs."""
_SWEPT = re.compile(f"{KEY_NAME.pattern}|{SCRATCH}")


@dataclass(frozen=True)
class CacheEntry:
    """One prepared data set in a cache, or what is left of an attempt at one.

    Attributes:
        key: Its folder's name: a hash of the source, config, seed and format.
        state: `complete`, `unfinished`, `damaged`, or `newer` for one of a later release, which is left alone.
        size: In bytes, with unfinished and superseded attempts, and without the files that it `shares`.
        in_use: Whether a running job is writing or reading it.
        last_used: The time of its latest hit.
        source: The name of what it was prepared from.
        cache_format: `parquet` or `tfrecord`.
        rows: How many each part has.
        problems: What is wrong with a damaged one.
        shares: For appended data, the keys of the entries that hold its earlier segments.
    """

    key: str
    state: Literal["complete", "unfinished", "damaged", "newer"]
    size: int
    in_use: bool
    last_used: datetime | None = None
    source: str | None = None
    cache_format: str | None = None
    rows: Mapping[str, int] | None = None
    problems: tuple[str, ...] = ()
    shares: tuple[str, ...] = ()


class EntryFolder:
    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def find(self) -> Manifest | None:
        """The manifest, if it and every file's size are as written. It keeps its files from `prune`."""
        try:
            manifest = Manifest.read(self.folder)
            for folder in self._folders(manifest):
                hold(folder, while_alive=manifest)
            if manifest.attempt.encode() not in (self.folder / MANIFEST).read_bytes():
                return None  # It was replaced before the lease began, so its files may be going.
            problems = self.problems(manifest)
        except FileNotFoundError:
            return None
        except CacheError as error:
            problems = (str(error),)
        if problems:
            logger.warning("%s The entry will be rebuilt.", problems[0])
            return None
        self.touch()
        return manifest

    @contextlib.contextmanager
    def attempt(self) -> Iterator[Location]:
        """A new folder in the entry, which is removed if the block fails."""
        attempt = self.folder / unique_name()
        lease = hold(attempt, while_alive=attempt)
        try:
            yield attempt
        except BaseException:
            discard(attempt, lease)
            raise

    def describe(self) -> CacheEntry | None:
        """From the manifest and the files' sizes. None if nothing here is ours."""
        key, listing = self.folder.name, self.folder.listing()
        size = sum(sum(self._own_files(name).values()) for name in folders_named(ATTEMPT_NAME, listing))
        traces = bool(size or LAST_USED in listing or any(map(LEASE_NAME.fullmatch, listing)))
        size += listing.get(MANIFEST, {}).get("size", 0)
        in_use = bool(self._leased())
        try:
            manifest = Manifest.read(self.folder)
        except FileNotFoundError:
            return CacheEntry(key, "unfinished", size, in_use) if traces else None
        except CacheError as error:
            version = self._version()
            if version and version > FORMAT.version:
                return CacheEntry(key, "newer", size, in_use)
            return CacheEntry(key, "damaged", size, in_use, problems=(str(error),)) if traces or version else None
        problems = self.problems(manifest)
        return CacheEntry(
            key,
            "damaged" if problems else "complete",
            size,
            in_use,
            _modified(self.folder / (LAST_USED if LAST_USED in listing else MANIFEST)),
            manifest.source,
            manifest.cache_format,
            {name: part.rows for name, part in manifest.parts.items()},
            problems,
            tuple(folder.partition("/")[0] for folder in manifest.shared_folders),
        )

    def problems(self, manifest: Manifest) -> tuple[str, ...]:
        """What one listing of each folder shows to be wrong."""
        listings = {folder.path: folder.listing() for folder in self._folders(manifest)}
        problems = []
        for file in manifest.files:
            location = file.locate(self.folder / manifest.attempt)
            found = listings[location.parent.path].get(file.name)
            if found is None or found.get("size") != file.size:
                problems.append(f"{location} {'has the wrong size' if found else 'is missing'}.")
        return tuple(problems) or tuple(
            f"{folder} holds a file that could not be read back as it was written."
            for folder in self._folders(manifest)
            if DAMAGED in listings[folder.path]
        )

    def touch(self) -> None:
        with contextlib.suppress(OSError):  # a cache may be read-only
            (self.folder / LAST_USED).write_bytes(b"\n")

    def withdraw(self) -> None:
        """Make the entry invisible. Its files are then debris, which `sweep` removes unless a job holds them."""
        (self.folder / MANIFEST).remove()

    def _folders(self, manifest: Manifest) -> list[Location]:
        return [self.folder / manifest.attempt, *(self.folder.parent / each for each in manifest.shared_folders)]

    def _sweep(self, listing: Mapping[str, Mapping[str, Any]], leased: set[str], current: set[str]) -> int:
        """Delete the attempts in `listing` that are neither leased nor named by a manifest."""
        freed = 0
        for name in set(folders_named(ATTEMPT_NAME, listing)) - leased - current:
            files = self._own_files(name)
            (self.folder / name).remove_files(files)
            (self.folder / name).remove_if_empty()
            freed += sum(files.values())
        leftovers = [name for name in listing if LEASE_NAME.fullmatch(name) and not is_live(self.folder / name)]
        if leased <= current:  # Nobody is about to write a manifest.
            leftovers += [name for name in listing if _is_draft(name) or (name == LAST_USED and not current)]
        self.folder.remove_files(leftovers)
        self.folder.remove_if_empty()
        return freed

    def _leased(self) -> set[str]:
        leases = filter(None, map(LEASE_NAME.fullmatch, self.folder.listing()))
        return {lease[1] for lease in leases if is_live(self.folder / lease[0])}

    def _own_files(self, attempt: str) -> dict[str, int]:
        """Their sizes by name."""
        listing = (self.folder / attempt).listing()
        sizes = {name: details["size"] for name, details in listing.items() if details["type"] == "file"}
        if self.folder.name == SCRATCH:
            return sizes
        return {
            name: sizes[name]
            for name in sizes
            if _final_name(name) == DAMAGED or FILE_NAME.fullmatch(_final_name(name))
        }

    def _version(self) -> int | None:
        """Of the manifest's format, if it says that it is ours."""
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            document = (self.folder / MANIFEST).read_json()
            if document["format"] == FORMAT.name:
                return int(document["version"])
        return None


def sweep(cache: Location) -> int:
    """Delete the attempts that neither a manifest nor a live lease names, and return their bytes."""
    entries = [EntryFolder(cache / name) for name in folders_named(_SWEPT, cache.listing())]
    listings = [entry.folder.listing() for entry in entries]
    # A writer takes its leases before its first file and gives them up after the manifest. A reader takes its leases
    # and then checks the manifest. So leases must be read both before and after the manifests.
    leases = [entry._leased() for entry in entries]
    named: dict[str, set[str]] = defaultdict(set)
    unreadable = set()
    for key in folders_named(KEY_NAME, cache.listing()):
        try:
            for folder in EntryFolder(cache / key)._folders(Manifest.read(cache / key)):
                named[folder.parent.name].add(folder.name)
        except FileNotFoundError:
            pass
        except CacheError:
            unreadable.add(key)
    return sum(
        entry._sweep(listing, leased | entry._leased(), named[entry.folder.name])
        for entry, listing, leased in zip(entries, listings, leases, strict=True)
        if entry.folder.name not in unreadable
    )


def folders_named(pattern: re.Pattern[str], listing: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Never a link, which may lead out of the cache."""
    folders = (
        name for name, details in listing.items() if details["type"] == "directory" and not details.get("islink")
    )
    return sorted(filter(pattern.fullmatch, folders))


def discard(folder: Location, lease: Lease) -> None:
    """Remove what can be removed: a failure here must not hide the one that led to it."""
    with contextlib.suppress(OSError):
        folder.remove()
    lease.release()
    folder.parent.remove_if_empty()


def _final_name(name: str) -> str:
    """What a file that is still being written will be called."""
    partial = PARTIAL_NAME.fullmatch(name)
    return partial[1] if partial else name


def _is_draft(name: str) -> bool:
    final = _final_name(name)
    return final != name and bool(final in (MANIFEST, LAST_USED) or LEASE_NAME.fullmatch(final))


def _modified(file: Location) -> datetime | None:
    try:
        with file.explaining("read"):
            return file.fs.modified(file.path).astimezone(UTC)
    except (FileNotFoundError, NotImplementedError):
        return None
