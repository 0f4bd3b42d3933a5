"""The one way to replace a folder's files: a failure or a kill at any point leaves all the old ones or all the new.

The new files are written to a hidden draft folder, and one atomic step then commits them:

- A local folder that holds nothing else trades places with its draft.
- Any other gets a commit record, which names the draft. The files are then moved into place and the record is deleted.
  While it is there, `committed_files` leads readers to the new files, and the next writer finishes the move. For other
  programs, the last file is a marker: it is deleted first and put back last.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

from feedline._storage._documents import StoredFormat, translate_damage
from feedline._storage._location import PARTIAL_NAME, Location
from feedline.errors import StorageError

COMMIT_RECORD = ".feedline-commit.json"

_FORMAT = StoredFormat("feedline-commit", 1)
_DRAFT = "feedline"
_BOOKKEEPING = rf"{_DRAFT}|\.{_DRAFT}[.-].+|\.writer\..+"
"""A draft folder, a probe, the commit record or a claim."""
_SUCCESS = "_SUCCESS"
_COPIES_AT_ONCE = 16


def write_folder(folder: Location, files: Mapping[str, bytes], *, outdated: Iterable[str] | None = None) -> None:
    """`replacing_folder` for files that are at hand. Without the last of them, readers must take the rest for none."""
    with contextlib.ExitStack() as stack:
        # An object store would store each twice, to spare old files that are not there.
        in_place = outdated is None and not folder._has_folders and not folder.listing()
        target = folder if in_place else stack.enter_context(replacing_folder(folder, list(files), outdated=outdated))
        for name, data in files.items():
            (target / name).write_bytes(data)


@contextlib.contextmanager
def writing_parts(folder: Location, count: int, suffix: str) -> Iterator[list[Location]]:
    """Files for tasks to write, which take the place of the folder's parts once the block has ended well."""
    present = folder.listing()
    if any(details["name"] == folder.path and details["type"] == "file" for details in present.values()):
        raise StorageError(f"Cannot write a folder of parts at {folder}: there is a file of that name.")
    # Another tool's parts may be the only copy of a table.
    ours = re.compile(rf"part-\d{{5,}}{re.escape(suffix)}|{_SUCCESS}|\.DS_Store|{re.escape(COMMIT_RECORD)}")
    if others := [name for name in present if not (ours.fullmatch(name) or PARTIAL_NAME.fullmatch(name))]:
        raise StorageError(f"Cannot write parts into {folder}: it holds other files, such as {others[0]!r}.")
    names = [f"part-{index:0{max(5, len(str(count)))}}{suffix}" for index in range(count)]
    marker = [] if folder._has_folders else [_SUCCESS]  # as Spark's and Hadoop's readers expect
    with replacing_folder(folder, names + marker) as draft:
        yield [draft / name for name in names]
        for name in marker:
            (draft / name).write_bytes(b"")


@contextlib.contextmanager
def replacing_folder(
    folder: Location, names: Sequence[str], *, outdated: Iterable[str] | None = None
) -> Iterator[Location]:
    """A draft folder in which to write `names`. If the block ends well, they replace the folder's files.

    With `outdated`, only those other files go, and the rest of the folder stays.
    """
    finish_replacing(folder)
    beside = outdated is None and draft_home(folder) != folder
    if beside:
        _remove_drafts(folder.parent, re.escape(folder.name))
    draft = folder._draft() if beside else (folder / _DRAFT)._draft()
    try:
        yield draft
        _assert_complete(draft, names, folder)
        with folder.explaining("write"):
            if beside and _trade_places(draft, folder):
                draft.remove()
                return
            if beside:
                os.rename(draft.path, (inside := (folder / _DRAFT)._draft()).path)
                draft = inside
        old = set(folder.listing() if outdated is None else outdated)
        commit = _Commit(draft.name, list(names), sorted(old - {*names, draft.name}))
        _FORMAT.write(folder / COMMIT_RECORD, asdict(commit))
    except BaseException:
        with contextlib.suppress(StorageError):  # It would hide why the block failed.
            if not (folder / COMMIT_RECORD).exists():  # A write can take effect and yet fail to say so.
                draft.remove()
        raise
    try:
        commit.install(folder)
    except StorageError:
        # Other programs see the folder half replaced, so that is worth a second try.
        commit.install(folder)


def draft_home(folder: Location) -> Location:
    """Where the draft of a whole new folder is written: beside it, if the two may trade places."""
    path, parent = folder.path, folder.parent.path
    if not folder.is_local or os.path.islink(path) or os.path.ismount(path):
        return folder
    pinned = os.path.exists(path) and (os.path.samefile(path, os.curdir) or not os.access(parent, os.W_OK))
    return folder if pinned else folder.parent


@contextlib.contextmanager
def probe_file(folder: Location) -> Iterator[Location]:
    """A hidden file in `folder` for as long as the block runs, to learn whether it can be written, or who sees it."""
    probe, was_there = (folder / _DRAFT)._draft(), not folder.is_local or folder.exists()
    probe.write_bytes(b"probe")
    try:
        yield probe
    finally:
        folder.remove_files([probe.name])
        if not was_there:
            folder.remove_if_empty()


def committed_files(folder: Location) -> dict[str, Location] | None:
    """Where each new file is, by name, if the folder is committed to them but they are not all in place yet."""
    if (commit := _Commit.read(folder)) is None:
        return None
    waiting = _names_in(folder / commit.draft)
    return {name: (folder / commit.draft if name in waiting else folder) / name for name in commit.files}


def finish_replacing(folder: Location) -> None:
    """Complete what a killed writer had committed, and remove what it had not."""
    present = folder.listing()
    if COMMIT_RECORD in present and (commit := _Commit.read(folder)):
        commit.install(folder)
    if any(map(PARTIAL_NAME.fullmatch, present)):
        _remove_drafts(folder, _BOOKKEEPING)


def checked_name(name: str) -> str:
    """A file's name from a stored document. Anyone can compute a checksum, and `../x` would lead out of the folder."""
    if "\\" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
        raise ValueError(f"it names {name!r}, which is outside its folder")
    return name


@dataclass(frozen=True)
class _Commit:
    draft: str
    files: list[str]
    outdated: list[str]

    @classmethod
    def read(cls, folder: Location) -> _Commit | None:
        try:
            stored = _FORMAT.read(folder / COMMIT_RECORD)
        except FileNotFoundError:
            return None
        with translate_damage(folder / COMMIT_RECORD):
            files, outdated = (list(map(checked_name, stored[key])) for key in ("files", "outdated"))
            return cls(checked_name(stored["draft"]), files, outdated)

    def install(self, folder: Location) -> None:
        """Can be begun again from any point."""
        draft, marker = folder / self.draft, self.files[-1:]
        if (folder / COMMIT_RECORD).exists():
            waiting = _names_in(draft)
            folder.remove_files(waiting.intersection(marker))
            folder.remove_files(self.outdated)
            with ThreadPoolExecutor(1 if folder._has_folders else _COPIES_AT_ONCE) as pool:
                for names in (self.files[:-1], marker):
                    moving = [name for name in names if name in waiting]
                    list(pool.map(_put_in_place, [draft / name for name in moving], [folder / name for name in moving]))
            folder.remove_files([COMMIT_RECORD])
        draft.remove()


def _put_in_place(file: Location, target: Location) -> None:
    with target.explaining("write"):
        if target._has_folders:  # A rename needs no room on a full disk.
            target.fs.makedirs(target.parent.path, exist_ok=True)
            file._rename(target)
        else:
            file._copy(target)


def _names_in(folder: Location) -> set[str]:
    folder.fs.invalidate_cache(folder.path)
    with contextlib.suppress(FileNotFoundError), folder.explaining("list"):
        return {path.partition(f"/{folder.name}/")[2] for path in folder.fs.find(folder.path)}
    return set()


def _assert_complete(draft: Location, names: Sequence[str], folder: Location) -> None:
    written = _names_in(draft)
    if missing := [name for name in names if name not in written]:
        raise StorageError(
            f"Cannot write {folder}: {len(missing)} of its {len(names)} new files are not there, so it is left as it "
            "was. Every worker must see that folder, and no other job may write to it."
        )
    draft.remove_files(written.difference(names))  # A killed task leaves a draft of its own.


def _remove_drafts(folder: Location, of: str) -> None:
    """`of` is a pattern for the names that they were to have."""
    with contextlib.suppress(StorageError):  # They are only in the way of the disk's space.
        for name in folder.listing():
            if (partial := PARTIAL_NAME.fullmatch(name)) and re.fullmatch(of, partial[1]):
                (folder / name).remove()


def _trade_places(draft: Location, folder: Location) -> bool:
    os.makedirs(draft.path, exist_ok=True)
    if not os.path.exists(folder.path):
        os.rename(draft.path, folder.path)
        return True
    with contextlib.suppress(OSError):  # Not every file system has permissions.
        shutil.copymode(folder.path, draft.path)
    return _swap(draft.path, folder.path)


def _swap(first: str, second: str) -> bool:
    """In one step, if the system can. Python has no call for it, and NFS, for one, cannot do it."""
    if os.name != "posix":
        return False
    libc, paths = ctypes.CDLL(None), (os.fsencode(first), os.fsencode(second))
    here, swap = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS
    if sys.platform == "darwin":
        return bool(libc.renamex_np(*paths, swap) == 0)
    return hasattr(libc, "renameat2") and libc.renameat2(here, paths[0], here, paths[1], swap) == 0
