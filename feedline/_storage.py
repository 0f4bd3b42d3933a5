"""Files and folders on any fsspec URL, written whole or not at all."""

from __future__ import annotations

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from feedline._extras import missing_extra
from feedline.errors import ConfigError, FeedlineError, StorageError

_EXTRA_FOR_PROTOCOL = {"s3": ("s3fs", "s3"), "http": ("aiohttp", "http"), "https": ("aiohttp", "http")}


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
        url = os.fspath(url)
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
        except (FeedlineError, FileNotFoundError):
            raise
        except Exception as error:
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
            if not self.is_local:
                # An upload that is never committed leaves no object.
                upload = self.fs.open(self.path, "wb", autocommit=False)
                try:
                    yield upload
                    upload.close()
                except BaseException:
                    upload.discard()
                    raise
                upload.commit()
                self.fs.invalidate_cache(self.path)
                return
            os.makedirs(self.parent.path, exist_ok=True)
            partial = (self.parent / f".{self.name}.{unique_name()}.partial").path
            try:
                with open(partial, "wb") as file:
                    yield file
                os.replace(partial, self.path)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(partial)

    @contextlib.contextmanager
    def writing_parts(self, count: int, suffix: str) -> Iterator[list[Location]]:
        """Files for tasks to write, which take the place of this folder's parts once the block has ended well."""
        if self.fs.isfile(self.path):
            raise StorageError(f"Cannot write a folder of parts at {self}: there is a file of that name.")
        others = [name for name in self.listing() if not name.startswith(("part-", ".", "_"))]
        if others:
            raise StorageError(f"Cannot write parts into {self}: it holds other files, such as {others[0]!r}.")
        draft = self.parent / f".{self.name}.{unique_name()}.partial"
        try:
            yield [draft / f"part-{index:0{max(5, len(str(count)))}}{suffix}" for index in range(count)]
            self.remove()
            with self.explaining("write"):
                self.fs.invalidate_cache()
                self.fs.mv(draft.path, self.path, recursive=True)
        finally:
            draft.remove()

    def write_bytes(self, data: bytes) -> None:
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
            elif files := self.fs.find(self.path):
                self.fs.rm(files)


def unique_name() -> str:
    """A name that no other process or attempt will choose."""
    return uuid.uuid4().hex[:16]
