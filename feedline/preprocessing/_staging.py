"""The one read of a source: each task parses its rows and spills them as Arrow, for the later passes to map.

Parsing is the costly part of reading, and row ids are unknown until every partition has been counted.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from feedline._execution import TaskRunner
from feedline._storage import Location, unique_name
from feedline._table import KEY, Block, Blocks, Rows, narrowed
from feedline.preprocessing._parser import KEEP, Parser
from feedline.sources import Chunk, Source

SEGMENT_COLUMNS = 64
"""How many columns are stored together, and so read together."""


@dataclass(frozen=True)
class _Piece:
    """One chunk's parsed columns: a file of Arrow streams, each with some of them."""

    file: Location
    rows: int
    offsets: tuple[int, ...]
    segment_of: Mapping[str, int]

    def select(self, columns: list[str]) -> pa.Table:
        (segment,) = {self.segment_of[name] for name in columns}
        start, stop = self.offsets[segment : segment + 2]
        if self.file.is_local:
            with pa.memory_map(self.file.path) as mapped:
                mapped.seek(start)
                stream = mapped.read_buffer(stop - start)
        else:
            stream = self.file.read_bytes(start, stop)
        return pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


@dataclass(frozen=True)
class Staged:
    blocks: Blocks
    """Every row that was read, with the dropped ones out of play."""
    first_rows: list[int]
    """The row id at which each source starts."""
    names: list[str]
    """What messages call each source."""
    dropped: dict[str, int]


def stage(sources: Sequence[tuple[Source, Parser]], engine: TaskRunner, folder: Location) -> Staged:
    """Read the sources, one after another, into `folder`."""
    pieces: list[_Piece] = []
    dropped: Counter[str] = Counter()
    first_rows = []
    for source, parser in sources:
        first_rows.append(sum(piece.rows for piece in pieces))
        spill = partial(_spill, parser, folder)
        for spilled, counts in source.map(
            spill, engine, parser.source_columns, repetitive=parser.repetitive, stage="Reading"
        ):
            pieces += spilled
            dropped += counts
    blocks = Blocks(Rows(engine, pieces, [piece.rows for piece in pieces]))
    if dropped.keys() - {"malformed"}:
        blocks = blocks.then([_without_dropped] * len(blocks))
    return Staged(blocks, first_rows, [source.name for source, _ in sources], dict(sorted(dropped.items())))


def _without_dropped(block: Block) -> Block:
    return block.select(np.asarray(block.rows.column(KEEP)))


def _spill(parser: Parser, folder: Location, chunks: Iterator[Chunk]) -> tuple[list[_Piece], Counter[str]]:
    pieces: list[_Piece] = []
    dropped: Counter[str] = Counter()
    for chunk in chunks:
        if not chunk.table.num_rows:
            dropped += Counter(malformed=chunk.malformed)
            continue
        columns, counts = parser.parse(chunk)
        dropped += counts
        pieces.append(_write(columns, folder / f"{unique_name()}.arrows", pieces[-1].segment_of if pieces else None))
        del chunk, columns  # before the next chunk is read
    return pieces, dropped


def _write(columns: dict[str, pa.Array], file: Location, segment_of: Mapping[str, int] | None) -> _Piece:
    # The split's own columns stand apart, because its passes read nothing else.
    deciding = [name for name in columns if name in (KEEP, KEY)]
    others = [name for name in columns if name not in deciding]
    segments = [deciding, *(others[at : at + SEGMENT_COLUMNS] for at in range(0, len(others), SEGMENT_COLUMNS))]
    # Compression costs more than it saves on a local disk, where the file is mapped.
    options = pa.ipc.IpcWriteOptions(compression=None if file.is_local else "lz4", use_threads=False)
    offsets = [0]
    with file.writing() as sink:
        for names in segments:
            fields, arrays = zip(*(narrowed(name, columns[name]) for name in names), strict=True)
            batch = pa.record_batch(list(arrays), schema=pa.schema(fields))
            with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
                writer.write_batch(batch)
            offsets.append(sink.tell())
    segment_of = segment_of or {name: index for index, names in enumerate(segments) for name in names}
    return _Piece(file, len(columns[KEEP]), tuple(offsets), segment_of)
