"""Files and folders on any fsspec URL, written whole or not at all."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from feedline._storage._failures import translate_errors
from feedline._support.extras import missing_extra
from feedline._support.secrets import redact
from feedline.errors import ConfigError, StorageError

_EXTRA_FOR_PROTOCOL = {"s3": ("s3fs", "s3"), "http": ("aiohttp", "http"), "https": ("aiohttp", "http")}
_S3_AND_GCS = {"s3", "s3a", "gs", "gcs"}
_CHAINED_URL = re.compile(r"::[a-z][\w+.-]*://|^(zip|tar|libarchive)://.*::")

PARTIAL_NAME = re.compile(r"\.(.+)\.[0-9a-f]{16}\.partial")
"""A file or folder that is still being written. The group is the name that it will have."""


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
        # To fsspec, any `::` chains file systems, as in `zip://a.csv::s3://b.zip`. But it can be part of a name.
        chained = bool(_CHAINED_URL.search(url))
        protocol = fsspec.utils.get_protocol(url) if chained or "://" in url else "file"
        # One set of options serves a whole job, whose local paths have no use for them.
        options = {} if protocol == "file" else dict(storage_options or {})
        if protocol in _S3_AND_GCS:  # Other processes write there too, and a cached listing never expires.
            options.setdefault("use_listings_cache", False)
        try:
            if chained or "::" not in url:
                return cls(*fsspec.core.url_to_fs(url, **options))
            fs = fsspec.core.url_to_fs(url.replace("::", "_"), **options)[0]
            return cls(fs, fs._strip_protocol(url))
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

    def explaining(self, action: str) -> contextlib.AbstractContextManager[None]:
        """Turn a file system's failure into one that names this location. A missing file stays as it is."""
        # What an object store misses in a write is the bucket.
        return translate_errors(action, self, missing_is_failure=action == "write" and not self._has_folders)

    def is_folder(self) -> bool:
        return self._kind() == "directory"

    def exists(self) -> bool:
        return self._kind() is not None

    def listing(self) -> dict[str, dict[str, Any]]:
        """fsspec's details of this folder's entries by name, as they are now. Empty if there is no such folder."""
        self.fs.invalidate_cache(self.path)
        entries = []
        with self.explaining("list"), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            entries = self.fs.ls(self.path, detail=True)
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
                with contextlib.suppress(Exception):
                    self.fs.rm_file(draft.path)
                raise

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
            if "s3" not in self.fs.protocol:  # Disks, and Azure's Data Lake, keep empty folders.
                for folder, _, _ in self.fs.walk(self.path, topdown=False):
                    with contextlib.suppress(Exception):
                        (self.fs.rmdir if self._has_folders else self.fs.rm_file)(folder)

    def remove_files(self, names: Iterable[str]) -> None:
        """Delete those of these files in this folder that are there."""
        with self.explaining("delete"):
            self._remove_paths([(self / name).path for name in names])

    def remove_if_empty(self) -> None:
        if self.is_local:
            with contextlib.suppress(OSError):
                os.rmdir(self.path)

    def _kind(self) -> str | None:
        """fsspec's own `exists` and `isdir` would take a store's failure for a missing file."""
        self.fs.invalidate_cache(self.path)
        with self.explaining("read"):
            try:
                return str(self.fs.info(self.path)["type"])
            except (FileNotFoundError, NotADirectoryError):
                return None

    def _remove_paths(self, paths: list[str]) -> None:
        # An object store's `rm` deletes many in one request, but would take a name such as `run[1]` for a pattern.
        if paths and not self._has_folders and not any(map(glob.has_magic, paths)):
            with contextlib.suppress(FileNotFoundError):
                self.fs.rm(paths)
            # S3 answers such a request with success even if it denies each file, and s3fs reads no further.
            files = [Location(self.fs, path) for path in paths]
            present = {folder: folder.listing() for folder in {file.parent for file in files}}
            if left := [file for file in files if file.name in present[file.parent]]:
                raise StorageError(f"Cannot delete {left[0]}: the store refused. Check the permission to delete.")
            return
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                self.fs.rm_file(path)

    def _copy(self, target: Location) -> None:
        if _S3_AND_GCS.intersection(self.fs.protocol):
            self.fs.cp_file(self.path, target.path)
            return
        # Elsewhere the store's own copy may still be under way when the call returns, as Azure's is.
        with self.open() as source, target.writing() as sink:
            shutil.copyfileobj(source, sink)

    def _draft(self) -> Location:
        return self.parent / f".{self.name}.{unique_name()}.partial"

    def _rename(self, target: Location) -> None:
        if self.is_local:
            os.replace(self.path, target.path)  # fsspec would fall back on copying
        else:
            self.fs.mv(self.path, target.path, recursive=True)


def unique_name() -> str:
    """A name that no other process or attempt will choose."""
    return uuid.uuid4().hex[:16]
