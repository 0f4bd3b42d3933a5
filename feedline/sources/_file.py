"""One file of a source, and its bytes once decompressed and decoded."""

import codecs
import contextlib
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any

import pyarrow as pa
import xxhash

from feedline._storage import Location, is_failing_storage
from feedline.errors import DataError, SourceNotFoundError
from feedline.sources import _limits

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
COMPRESSIONS |= {".xz": "xz", ".zip": "zip"}
_STEP = 8 << 20
_SMALL = 1 << 20
"""One read of a file this small is faster than one for each of its columns."""
_DECOMPRESSION_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@dataclass(frozen=True)
class File:
    location: Location
    size: int
    """Bytes as stored; 0 where a server does not say."""
    stamp: str | None
    """Changes whenever the contents do. None where the file system offers no such thing."""
    suffix: str
    """The lower-case extension, less that of the compression."""
    compression: str | None = None
    member: str | None = None
    """The name inside a zip archive."""
    ranged: bool = True
    """Whether the file system can start reading in the middle."""
    partition: Mapping[str, Any] = field(default_factory=dict)
    """Column values that `name=value` folders give."""
    may_lack: tuple[str, ...] = field(default=(), compare=False)
    """The columns that only later files of the source were seen to have."""
    fetched: bytes | None = field(default=None, repr=False, compare=False)
    """The stored bytes, if they have been read already."""

    def __str__(self) -> str:
        return f"{self.location} ({self.member})" if self.member else str(self.location)

    @property
    def key(self) -> tuple[str, str | None]:
        """Tells files apart, as their printed names, which lack a URL's query, may not."""
        return self.location.path, self.member

    @property
    def seekable(self) -> bool:
        return self.ranged and not self.compression

    @property
    def is_small(self) -> bool:
        return 0 < self.size <= _SMALL and self.member is None

    def in_memory(self) -> "File":
        with self._stored() as stored:
            return replace(self, fetched=stored.read())

    def fingerprint(self) -> str:
        if self.stamp:
            return self.stamp
        digest = xxhash.xxh3_128()
        with self._stored() as stream:
            while data := stream.read(_STEP):
                digest.update(data)
        return digest.hexdigest()

    @contextlib.contextmanager
    def stream(self, encoding: str = "utf-8", start: int = 0) -> Iterator["Stream"]:
        """The contents from `start` on, decompressed and as UTF-8. Binary formats leave `encoding` alone."""
        with self._stored() as stored, contextlib.ExitStack() as stack:
            try:
                raw = self._decompressed(stored, stack)
                if not is_utf8(encoding):
                    raw = pa.transcoding_input_stream(pa.PythonFile(raw, mode="r"), encoding, "utf-8")
                stream = Stream(self, raw)
                if self.seekable and is_utf8(encoding):
                    raw.seek(start)
                else:
                    while start and (skipped := len(stream.read(min(start, _STEP)))):
                        start -= skipped
                yield stream
            except UnicodeError as error:
                raise self.not_text(encoding) from error
            except (*_DECOMPRESSION_ERRORS, OSError) as error:
                if is_failing_storage(error) or (isinstance(error, OSError) and not self.compression):
                    raise
                raise self.damaged(self.compression or "compressed", error) from None

    def contents(self, encoding: str = "utf-8") -> bytes:
        """The whole file, for formats that cannot be read in parts."""
        parts: list[bytes] = []
        total = self.size if self.seekable else 0
        with self.stream(encoding) as stream:
            while total <= _limits.WHOLE_FILE_BYTES and (data := stream.read(_STEP)):
                parts.append(data)
                total = sum(map(len, parts))
        if total > _limits.WHOLE_FILE_BYTES:
            raise self.too_large()
        return b"".join(parts)

    @contextlib.contextmanager
    def random_access(self) -> Iterator[pa.NativeFile]:
        if not self.seekable or self.size <= _SMALL:
            yield pa.BufferReader(self.contents())
        elif self.location.is_local:
            with self.location.explaining("read"):
                native = pa.OSFile(self.location.path)
            with native:
                yield native
        else:
            with self._stored(cache_type="none") as stored:
                yield pa.PythonFile(stored, mode="r")

    def not_text(self, encoding: str, line: int | None = None) -> DataError:
        where = f"{self}, line {line}" if line else str(self)
        return DataError(
            f"{where}: this is not {encoding.upper()} text. Name the file's encoding with the source option "
            "`encoding`, such as cp1252 or utf-16."
        )

    def damaged(self, kind: str, error: object) -> DataError:
        return DataError(f"{self} is truncated or damaged, or is no {kind} file: {error}")

    def too_large(self) -> DataError:
        advice = "This format is read whole: split the file, or save it as Parquet."
        return _limits.exceeded(self, "the decompressed size in bytes", _limits.WHOLE_FILE_BYTES, advice)

    @contextlib.contextmanager
    def _stored(self, **how: Any) -> Iterator[IO[bytes]]:
        if self.fetched is not None:
            yield io.BytesIO(self.fetched)
            return
        location = self.location
        if not self.ranged:
            how = {"block_size": 0}
        elif self.size and not location.is_local:
            # The default is to fetch 50 MB beyond each read.
            how |= {"block_size": 1 << 16}
        try:
            with location.explaining("read"), location.fs.open(location.path, "rb", **how) as stored:
                yield stored
        except FileNotFoundError:
            raise SourceNotFoundError(
                f"{location} is not there now. It was removed, or lies where a worker cannot see it."
            ) from None

    def _decompressed(self, stored: IO[bytes], stack: contextlib.ExitStack) -> Any:
        if self.compression == "zip":
            archive = stack.enter_context(open_zip(stored, self.ranged))
            return stack.enter_context(archive.open(self.member or ""))
        if self.compression == "xz":
            return stack.enter_context(lzma.open(stored))
        if self.compression:
            # Unlike the zstandard package, Arrow notices a stream that ends early.
            return stack.enter_context(pa.CompressedInputStream(pa.PythonFile(stored, mode="r"), self.compression))
        return stored


class Stream:
    """Reads as many bytes as asked unless the file ends, and refuses a file that expands without end."""

    def __init__(self, file: File, raw: IO[bytes]) -> None:
        self._file = file
        self._raw = raw
        self._total = 0

    def read(self, size: int) -> bytes:
        parts = []
        while size and (data := self._raw.read(size)):
            parts.append(data)
            size -= len(data)
            self._total += len(data)
        if self._file.compression:
            check_expansion(self._file, self._total)
        return b"".join(parts)


def check_expansion(file: File, expanded: int) -> None:
    limit = max(_limits.EXPANDED_BYTES, _limits.EXPANSION_RATIO * file.size)
    if expanded > limit:
        raise _limits.exceeded(file, "the decompressed size in bytes", limit, "If that is right, decompress it first.")


def open_zip(stored: IO[bytes], ranged: bool) -> zipfile.ZipFile:
    return zipfile.ZipFile(stored if ranged else pa.BufferReader(stored.read()))


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
