"""What images and sounds share: each value is a file's path, its URL, or its bytes."""

from __future__ import annotations

import contextlib
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
import xxhash

from feedline._storage import Location, local_version, redact, version_of
from feedline._support.hashing import json_digest
from feedline._table import BadValues, Spelling, null_where, plain_text
from feedline.errors import ConfigError, DataError, FeedlineError
from feedline.preprocessing.features._base import Feature, FeatureOptions, TensorSpec

T = TypeVar("T")
File = str | bytes

LARGEST_FILE = 1 << 30
_LONGEST_PATH = 1024


class Undecodable(Exception):
    """A file's content is at fault. The text completes a sentence about the file."""


class MediaOptions(FeatureOptions):
    in_memory: bool = True
    num_processes: pydantic.PositiveInt = 8
    """How many files each task reads at once."""


class MediaFeature(Feature):
    """Parsed values are struct<path, bytes>, one of them null. Files are read only when their content is needed."""

    @property
    @abstractmethod
    def decoded_spec(self) -> TensorSpec:
        """What `decode_file` returns."""

    @abstractmethod
    def decode_file(self, data: bytes) -> np.ndarray:
        """Raises `Undecodable` for content that is at fault."""

    @property
    def blank(self) -> float:
        """What fills the tensor of a missing file."""
        return 0

    def finish(self, decoded: np.ndarray) -> np.ndarray:
        """A batch of decoded files, as a model receives it."""
        return decoded

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        paths, data = _paths_and_bytes(column)
        distinct = paths.dictionary_encode()
        resolved = [self._resolve(path) for path in distinct.dictionary.to_pylist()]
        found = pa.array(resolved, pa.string()).take(distinct.indices)
        if len(absent := np.flatnonzero(np.asarray(paths.is_valid()) & np.asarray(found.is_null()))):
            bases = " or ".join(filter(None, [redact(self.folder or ""), "the working directory"]))
            raise BadValues(absent, paths[absent[0]].as_py(), f"names no file (relative paths start at {bases})")
        missing = pa.array(np.asarray(found.is_null()) & np.asarray(data.is_null()))
        return pa.StructArray.from_arrays([found, data], ["path", "bytes"], mask=missing)

    @property
    def lazy(self) -> bool:
        return not self.options.in_memory

    @property
    def stored_spec(self) -> TensorSpec:
        return TensorSpec("uint8", (_LONGEST_PATH,)) if self.lazy else self.decoded_spec

    def encode(self, values: pa.Array) -> np.ndarray:
        files = files_of(values)
        if not self.lazy:
            return self._decode_all(files)
        paths = np.array([self._stored_path(file) for file in files], f"S{_LONGEST_PATH}")
        return paths.view(np.uint8).reshape(len(files), _LONGEST_PATH)

    def load(self, stored: np.ndarray) -> np.ndarray:
        if self.lazy:
            paths = np.ascontiguousarray(stored, np.uint8).view(f"S{_LONGEST_PATH}").ravel()
            with self._naming_column():
                stored = self._decode_all([path.decode() or None for path in paths])
        return self.finish(stored)

    def encode_value(self, value: Any, spelling: Spelling) -> np.ndarray | np.generic:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        return self.finish(self._decode_all(files_of(self.parse(pa.array([value], from_pandas=True), spelling))))[0]

    def external_fingerprint(self, values: pa.Array) -> str | None:
        with self._naming_column():
            paths = _paths_and_bytes(values)[0].drop_null().unique().to_pylist()
        if any("://" in path for path in [*paths, self.folder or ""]):
            return json_digest(self._in_parallel(self._version, paths))
        return json_digest([self._version(path) for path in paths])

    def map_files(self, fn: Callable[[bytes], T], files: Sequence[File]) -> list[T]:
        """`fn` of each file's content, in order. Whatever goes wrong names its file."""
        with self._naming_column():
            return self._in_parallel(lambda row: self._apply(fn, files[row], row), range(len(files)))

    def _in_parallel(self, fn: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        if len(items) <= 1:
            return [fn(item) for item in items]
        with ThreadPoolExecutor(self.options.num_processes, "feedline-media") as pool:
            return list(pool.map(fn, items))

    def _decode_all(self, files: Sequence[File | None]) -> np.ndarray:
        decoded = np.full((len(files), *self.decoded_spec.shape), self.blank, self.decoded_spec.dtype)

        def decode(row: int) -> None:
            if file := files[row]:
                decoded[row] = self._apply(self.decode_file, file, row)

        self._in_parallel(decode, range(len(files)))
        return decoded

    def _apply(self, fn: Callable[[bytes], T], file: File, row: int) -> T:
        try:
            return fn(self._read(file) if isinstance(file, str) else file)
        except Undecodable as error:
            shown = redact(file) if isinstance(file, str) else file[:12] + b"..."
            raise BadValues(np.array([row]), shown, str(error)) from None

    @contextlib.contextmanager
    def _naming_column(self) -> Iterator[None]:
        """For the steps whose errors the pipeline cannot trace to a row."""
        try:
            yield
        except BadValues as error:
            raise DataError(f"In the column {self.column!r}, {error}.") from None

    def _read(self, path: str) -> bytes:
        location = Location.of(path, self.storage_options)
        try:
            with location.explaining("read"):
                # Not every web server can seek, and without blocks there is no need to.
                streamed = {"block_size": 0} if path.startswith(("http://", "https://")) else {}
                with location.fs.open(location.path, "rb", **streamed) as file:
                    parts, size = [], 0
                    while size <= LARGEST_FILE and (part := file.read(1 << 22)):
                        parts.append(part)
                        size += len(part)
        except FileNotFoundError:
            raise Undecodable("cannot be found") from None
        if size > LARGEST_FILE:
            raise Undecodable(f"is larger than the limit of {LARGEST_FILE:,} bytes")
        return b"".join(parts)

    def _resolve(self, path: str) -> str | None:
        """An absolute path or a URL. None if it is local and there is no such file."""
        if "://" in path:
            return path
        path = os.path.expanduser(path)
        if self.folder and not os.path.isabs(path):
            beside = f"{self.folder.rstrip('/')}/{path}"
            if "://" in beside or os.path.isfile(beside):
                return beside if "://" in beside else os.path.abspath(beside)
        return os.path.abspath(path) if os.path.isfile(path) else None

    def _version(self, given: str) -> Any:
        """Changes when the file does. One that cannot be read is reported when its content is needed."""
        if (path := self._resolve(given)) is None:
            return None
        with contextlib.suppress(OSError, FeedlineError, Undecodable):
            if "://" not in path:
                return [path, local_version(os.stat(path))]
            location = Location.of(path, self.storage_options)
            location.fs.invalidate_cache(location.path)
            with location.explaining("read"):
                info = location.fs.info(location.path)
            return version_of(info) or xxhash.xxh3_128_hexdigest(self._read(path))
        return None

    def _stored_path(self, file: File | None) -> bytes:
        if isinstance(file, bytes):
            problem = "holds the files' own bytes"
        elif file and redact(file) != file:
            problem = "holds URLs with a password or a query, which are never stored"
        elif file and len(file.encode()) > _LONGEST_PATH:
            problem = f"holds a path of over {_LONGEST_PATH} bytes"
        else:
            return (file or "").encode()
        raise ConfigError(f"`in_memory: false` keeps paths, but {self.column!r} {problem}. Set `in_memory: true`.")


def files_of(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Parsed values as paths or bytes, and None where missing."""
    return [value and (value["path"] or value["bytes"]) for value in values.to_pylist()]


def _paths_and_bytes(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    paths, data = pa.nulls(len(column), pa.string()), pa.nulls(len(column), pa.large_binary())
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_struct(column.type) and "bytes" in column.type.names:
        # Hugging Face's data sets hold both, and then the path is only a name.
        fields = dict(zip(column.type.names, column.flatten(), strict=True))
        data = _paths_and_bytes(fields["bytes"])[1]
        return null_where(plain_text(fields.get("path", paths)), data.is_valid()), data
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type) or pa.types.is_binary_view(column.type):
        data = column.cast(pa.large_binary())
        return paths, null_where(data, pc.equal(pc.binary_length(data), 0))
    return plain_text(column), data
