"""Columns that wait on disk as Arrow, for later passes to map."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from feedline._storage import Location
from feedline._table._narrow import narrowed

STREAM_COLUMNS = 64
"""How many columns are stored together, and so read together."""


@dataclass(frozen=True)
class SpilledPiece:
    """Consecutive rows in a file of Arrow streams, each with some of the columns."""

    file: Location
    rows: int
    offsets: tuple[int, ...]
    stream_of: Mapping[str, int]
    skipped: int = 0
    """How many of the file's rows lie before these."""

    def slice(self, start: int, stop: int) -> Self:
        """Those of its rows that lie from `start` to `stop`, which may both be outside it."""
        start, stop = max(start, 0), min(stop, self.rows)
        return replace(self, skipped=self.skipped + start, rows=max(stop - start, 0))

    def select(self, columns: list[str]) -> pa.Table:
        (index,) = {self.stream_of[name] for name in columns}
        start, stop = self.offsets[index : index + 2]
        if self.file.is_local:
            with pa.memory_map(self.file.path) as mapped:
                mapped.seek(start)
                stream = mapped.read_buffer(stop - start)
        else:
            stream = self.file.read_bytes(start, stop)
        table = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
        return table if table.num_rows == self.rows else table.slice(self.skipped, self.rows)


def spill(
    columns: Mapping[str, pa.Array], file: Location, *, apart: Collection[str], like: SpilledPiece | None = None
) -> SpilledPiece:
    """Write the columns, with those `apart` in a stream of their own. Pieces that are `like` one share its index."""
    first = [name for name in columns if name in apart]
    others = [name for name in columns if name not in apart]
    streams = [first, *(others[at : at + STREAM_COLUMNS] for at in range(0, len(others), STREAM_COLUMNS))]
    # Compression costs more than it saves on a local disk, where the file is mapped.
    options = pa.ipc.IpcWriteOptions(compression=None if file.is_local else "lz4", use_threads=False)
    offsets = [0]
    with file.writing() as sink:
        for names in streams:
            fields, arrays = zip(*(narrowed(name, columns[name]) for name in names), strict=True)
            batch = pa.record_batch(list(arrays), schema=pa.schema(fields))
            with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
                writer.write_batch(batch)
            offsets.append(sink.tell())
    stream_of = like.stream_of if like else {name: index for index, names in enumerate(streams) for name in names}
    return SpilledPiece(file, batch.num_rows, tuple(offsets), stream_of)
