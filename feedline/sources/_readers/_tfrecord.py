"""TFRecord files of `tf.train.Example` records, cut at any byte: a record's start is known by its checksum."""

import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._storage.tfrecord import HEADER_BYTES, BadRecord, Examples, check_payloads, first_header, whole_records
from feedline._table import bare_rows
from feedline.errors import DataError
from feedline.sources import _limits
from feedline.sources._file import File
from feedline.sources._options import SourceOptions
from feedline.sources._readers._reader import Piece, Reader, Request, even_ranges
from feedline.sources._source import Chunk

_BLOCK_BYTES = 2 << 20
_SEARCH_BYTES = 1 << 16


@dataclass(frozen=True)
class _Shape:
    """Every feature is a list, and text is bytes. A column is single values, or text, unless a record rules it out."""

    listed: bool = False
    binary: bool = False

    def widened(self, lists: pa.Array) -> "_Shape":
        if pa.types.is_null(lists.type):
            return self
        several = (pc.max(lists.value_lengths()).as_py() or 0) > 1
        return _Shape(self.listed or several, self.binary or not _is_utf8(lists.values))

    def apply(self, lists: pa.Array) -> pa.Array:
        if pa.types.is_null(lists.type):
            return lists
        if pa.types.is_binary(lists.values.type) and not self.binary:
            lists = lists.cast(pa.list_(pa.string()))
        if self.listed:
            return lists
        offsets = lists.offsets.to_numpy()
        return lists.values.take(pa.array(offsets[:-1], mask=np.diff(offsets) == 0))


class _WiderShapes(DataError):
    """Its second argument holds the shapes that would fit."""

    def __str__(self) -> str:
        return self.args[0]


class TFRecordReader(Reader):
    fills_missing_columns = True
    surveyed_bytes = _BLOCK_BYTES

    def __init__(self, first: File, options: SourceOptions, optional: Collection[str] = ()) -> None:
        super().__init__(first, options, optional)
        self._shapes: dict[str, _Shape] = {}

    def columns(self, file: File) -> list[str]:
        piece = Piece(_as_written(file))
        for edges, examples in _blocks(piece):
            with _explaining(file, edges):
                for name in examples.names:
                    self._shapes[name] = self._shapes.get(name, _Shape()).widened(examples.column(name))
            return sorted(examples.names)  # TensorFlow writes keys in no fixed order
        return []

    def all_columns(self, piece: Piece) -> set[str]:
        names: set[str] = set()
        with contextlib.suppress(DataError):
            for _, examples in _blocks(_placed(piece)):
                names.update(examples.names)
        return names

    def cut(self, file: File, wanted: int, at_least: int) -> list[Piece]:
        if not _as_written(file).seekable:
            return [Piece(file)]
        return [Piece(file, start, stop, guessed=start > 0) for start, stop in even_ranges(0, file.size, wanted)]

    def after(self, error: Exception) -> Reader | None:
        if not isinstance(error, _WiderShapes):
            return None
        twin = self.with_options()
        twin._shapes = self._shapes | error.args[1]
        return twin

    def read(self, piece: Piece, request: Request) -> Iterator[Chunk]:
        for edges, examples in _blocks(_placed(piece)):
            with _explaining(piece.file, edges):
                lists = {name: examples.column(name) for name in request.columns}
            known = {name: self._shapes.get(name, _Shape()) for name in lists}
            if (needed := {name: known[name].widened(lists[name]) for name in lists}) != known:
                raise _WiderShapes(f"{piece.file} holds lists or raw bytes where its first records do not.", needed)
            columns = {name: known[name].apply(lists[name]) for name in lists}
            yield Chunk(pa.table(columns) if columns else bare_rows(len(examples)), partial(_place, piece.file, edges))


def _placed(piece: Piece) -> Piece:
    """The piece, once it starts at a record."""
    if piece.guessed:
        piece.start = _guess_start(piece.file, piece.start)
    elif not piece.start:
        piece.file = _as_written(piece.file)
    return piece


def _as_written(file: File) -> File:
    """TensorFlow compresses a file without changing its name."""
    if file.compression:
        return file
    with file.stream() as stream:
        top = stream.read(HEADER_BYTES)
    # Arrow's gzip codec also reads zlib streams, which are TensorFlow's other choice.
    compressed = re.match(rb"\x1f\x8b|\x78[\x01\x5e\x9c\xda]", top) and first_header(top) is None
    return replace(file, compression="gzip") if compressed else file


def _blocks(piece: Piece) -> Iterator[tuple[np.ndarray, Examples]]:
    """The records that start inside the piece, a block at a time, with their edges in the file."""
    file, pending = piece.file, b""
    offset = piece.ended = piece.start
    with file.stream(start=offset) as stream:
        while piece.stop is None or offset < piece.stop:
            more = stream.read(max(_BLOCK_BYTES, len(pending)))
            data = pending + more
            if not data:
                return
            try:
                edges = whole_records(data, before=len(data) if piece.stop is None else piece.stop - offset)
                check_payloads(np.frombuffer(data, np.uint8), edges)
            except BadRecord as error:
                record = _records_before(file, offset) + error.record + 1
                raise file.damaged("TFRecord", f"in record {record}, {error}.") from None
            if len(edges) > 1:
                with _explaining(file, offset + edges):
                    examples = Examples(np.frombuffer(data, np.uint8), edges)
                yield offset + edges, examples
            elif not more:
                raise file.damaged("TFRecord", f"it ends inside record {_records_before(file, offset) + 1}.")
            elif len(data) > _limits.ROW_BYTES:
                raise _limits.exceeded(file, "the size of a record in bytes", _limits.ROW_BYTES)
            pending = data[edges[-1] :]
            offset = piece.ended = offset + int(edges[-1])


def _guess_start(file: File, offset: int) -> int:
    with file.stream(start=offset) as stream:
        tail = b""
        while more := stream.read(_SEARCH_BYTES):
            if (found := first_header(tail + more)) is not None:
                return offset - len(tail) + found
            offset, tail = offset + len(more), more[-HEADER_BYTES:]
    return file.size


@contextlib.contextmanager
def _explaining(file: File, edges: np.ndarray) -> Iterator[None]:
    try:
        yield
    except BadRecord as error:
        raise DataError(f"{_place(file, edges, error.record)}: {error}.") from None


def _place(file: File, edges: np.ndarray, row: int) -> str:
    return f"{file}, record {_records_before(file, int(edges[0])) + row + 1}"


def _records_before(file: File, offset: int) -> int:
    """This reads all that lies before the offset: it is for errors."""
    return sum(len(examples) for _, examples in _blocks(Piece(file, 0, offset)))


def _is_utf8(values: pa.Array) -> bool:
    try:
        if pa.types.is_binary(values.type):
            values.cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True
