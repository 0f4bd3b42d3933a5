"""Files and folders on any fsspec URL, written whole or not at all."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from feedline._support.extras import missing_extra
from feedline.errors import ConfigError, FeedlineError, StorageError

_EXTRA_FOR_PROTOCOL = {"s3": ("s3fs", "s3"), "http": ("aiohttp", "http"), "https": ("aiohttp", "http")}
_COMPLETE = "_SUCCESS"
_VERSION_KEYS = ("ETag", "etag", "VersionId", "version_id", "generation", "md5Hash", "Content-MD5")

PARTIAL_NAME = re.compile(r"\.(.+)\.[0-9a-f]{16}\.partial")
"""A file or folder that is still being written. The group is the name that it will have."""


def redact(text: str) -> str:
    """Remove the passwords and signed queries of any URLs in `text`."""
    text = re.sub(r"(?<=://)[^/\s@]+@", "", text)
    return re.sub(r"(https?://[^\s?'\"]+)\?[^\s'\"]+", r"\1", text)


@dataclass(frozen=True)
class Location:
    """A path on a file system. It travels to workers with its credentials, and prints without them."""

    fs: fsspec.AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)

    @classmethod
    def of(cls, url: str | os.PathLike[str] | Location, storage_options: Mapping[str, Any] | None = None) -> Location:
        if isinstance(url, Location):
            return url
        if not (url := os.fspath(url)):
            raise ConfigError("A path is empty. For the current folder, give '.'.")
        protocol = fsspec.utils.get_protocol(url)
        # One set of options serves a whole job, whose local paths have no use for them.
        options = {} if protocol == "file" else dict(storage_options or {})
        try:
            return cls(*fsspec.core.url_to_fs(url, **options))
        except ImportError as error:
            if protocol in _EXTRA_FOR_PROTOCOL:
                raise missing_extra(*_EXTRA_FOR_PROTOCOL[protocol]) from error
            raise ConfigError(f"Cannot open {redact(url)}: {error}") from error
        except ValueError as error:
            raise ConfigError(f"Cannot open {redact(url)}: {error}") from error

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else redact(self.fs.unstrip_protocol(self.path))

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def _has_folders(self) -> bool:
        """Whether folders must be made, and can be renamed, as on a disk or HDFS and unlike on an object store."""
        return not self.fs.async_impl

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.fs, self.path.rstrip("/").rpartition("/")[0] or "/")

    @contextlib.contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        """Turn a file system's failure into one that names this location. A missing file stays as it is."""
        try:
            yield
        except FeedlineError:
            raise
        except Exception as error:
            if isinstance(error, FileNotFoundError) and (action != "write" or self._has_folders):
                raise
            # A store's client is made at the first request.
            if isinstance(error, TypeError) and not self._has_folders and "unexpected keyword" in str(error):
                raise ConfigError(f"Cannot {action} {self} with these storage_options: {error}") from None
            if isinstance(error, OSError) or type(error).__module__.startswith(("botocore", "aiohttp")):
                raise StorageError(f"Cannot {action} {self}: {redact(str(error))}") from None
            raise

    def exists(self) -> bool:
        self.fs.invalidate_cache(self.path)
        with self.explaining("read"):
            return bool(self.fs.exists(self.path))

    def listing(self) -> dict[str, dict[str, Any]]:
        """fsspec's details of this folder's entries by name, as they are now. Empty if there is no such folder."""
        self.fs.invalidate_cache(self.path)
        try:
            with self.explaining("list"):
                entries = self.fs.ls(self.path, detail=True)
        except FileNotFoundError:
            return {}
        return {Location(self.fs, entry["name"]).name: entry for entry in entries}

    def open(self) -> IO[bytes]:
        with self.explaining("read"):
            return self.fs.open(self.path, "rb")

    def read_bytes(self, start: int | None = None, stop: int | None = None) -> bytes:
        with self.explaining("read"):
            return self.fs.cat_file(self.path, start=start, end=stop)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    @contextlib.contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A file that appears, replacing any other, only when the block ends without an error."""
        with self.explaining("write"):
            if not self._has_folders:
                # An upload that is never committed leaves no object.
                upload = self.fs.open(self.path, "wb", autocommit=False)
                try:
                    yield upload
                    upload.close()
                except BaseException:
                    with contextlib.suppress(Exception):  # It would hide why the upload failed.
                        upload.discard()
                    upload.closed = True  # Or it would try to send its buffer when it is collected.
                    raise
                upload.commit()
                self.fs.invalidate_cache(self.path)
                return
            self.fs.makedirs(self.parent.path, exist_ok=True)
            draft = self._draft()
            try:
                with open(draft.path, "wb") if self.is_local else self.fs.open(draft.path, "wb") as file:
                    yield file
                draft._rename(self)
            except BaseException:
                with contextlib.suppress(OSError):
                    self.fs.rm_file(draft.path)
                raise

    @contextlib.contextmanager
    def writing_parts(self, count: int, suffix: str) -> Iterator[list[Location]]:
        """Files for tasks to write, which take the place of this folder's parts once the block has ended well."""
        present = self.listing()
        if any(details["name"] == self.path for details in present.values()):
            raise StorageError(f"Cannot write a folder of parts at {self}: there is a file of that name.")
        # Another tool's parts may be the only copy of a table.
        ours = re.compile(rf"part-\d{{5,}}{re.escape(suffix)}|{_COMPLETE}|\.DS_Store")
        if others := [name for name in present if not ours.fullmatch(name)]:
            raise StorageError(f"Cannot write parts into {self}: it holds other files, such as {others[0]!r}.")
        draft = self._draft()
        parts = [draft / f"part-{index:0{max(5, len(str(count)))}}{suffix}" for index in range(count)]
        try:
            yield parts
            with self.explaining("write"):
                if self._has_folders:
                    self._replace_by_renaming(draft, parts)
                else:
                    self._replace_by_copying(parts)
        finally:
            with contextlib.suppress(StorageError):
                draft.remove()

    def write_bytes(self, data: bytes) -> None:
        if "s3" in self.fs.protocol:
            # One request, and as atomic as the three of an upload in parts.
            with self.explaining("write"):
                self.fs.pipe_file(self.path, data)
            return
        with self.writing() as file:
            file.write(data)

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value).encode())

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        self.fs.invalidate_cache(self.path)
        with contextlib.suppress(FileNotFoundError), self.explaining("delete"):
            if self.is_local:
                self.fs.rm(self.path, recursive=True)
                return
            self._remove_paths(self.fs.find(self.path))
            for folder, _, _ in self.fs.walk(self.path, topdown=False) if self._has_folders else ():
                with contextlib.suppress(OSError):
                    self.fs.rmdir(folder)

    def remove_files(self, names: Iterable[str]) -> None:
        """Delete those of these files in this folder that are there."""
        with self.explaining("delete"):
            self._remove_paths([(self / name).path for name in names])

    def _remove_paths(self, paths: list[str]) -> None:
        # An object store's `rm` deletes many in one request, but would take a name such as `run[1]` for a pattern.
        if paths and not self._has_folders and not any(map(glob.has_magic, paths)):
            with contextlib.suppress(FileNotFoundError):
                self.fs.rm(paths)
            return
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                self.fs.rm_file(path)

    def _draft(self) -> Location:
        return self.parent / f".{self.name}.{unique_name()}.partial"

    def _rename(self, target: Location) -> None:
        if self.is_local:
            os.replace(self.path, target.path)  # fsspec would fall back on copying
        else:
            self.fs.mv(self.path, target.path, recursive=True)

    def _replace_by_renaming(self, draft: Location, parts: list[Location]) -> None:
        self.fs.makedirs(draft.path, exist_ok=True)
        # A killed task leaves its own draft among the parts.
        draft.remove_files(draft.listing().keys() - {part.name for part in parts})
        old = self._draft()
        with contextlib.suppress(FileNotFoundError):
            self._rename(old)
        draft._rename(self)
        old.remove()

    def _replace_by_copying(self, parts: list[Location]) -> None:
        """An object store cannot rename a folder, so a marker goes last, as Spark's and Hadoop's readers expect."""
        self.remove_files([_COMPLETE])
        self.remove()
        try:
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(lambda part: self.fs.cp_file(part.path, (self / part.name).path), parts))
            (self / _COMPLETE).write_bytes(b"")
        except BaseException:
            with contextlib.suppress(StorageError):
                self.remove()
            raise


def version_of(details: Mapping[str, Any]) -> str | None:
    """What changes whenever a remote file's bytes do, from fsspec's details of it. None if the store has none."""
    # A weak ETag does not promise the same bytes.
    versions = [str(details[key]) for key in _VERSION_KEYS if details.get(key) and str(details[key])[:2] != "W/"]
    return "/".join([str(details.get("size") or 0), *versions]) if versions else None


def local_version(status: os.stat_result) -> str:
    """`version_of` for a local file. Its change time moves even when a program puts the modification time back."""
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}/{status.st_ino}"


def is_failing_storage(error: BaseException) -> bool:
    """Arrow reports bad bytes as a bare `OSError`. A disk or a server gives an error number or a narrower class."""
    return isinstance(error, OSError) and bool(error.errno or type(error) is not OSError)


def unique_name() -> str:
    """A name that no other process or attempt will choose."""
    return uuid.uuid4().hex[:16]
