"""The one read of a source: each task parses its rows and spills them as Arrow, for the later passes to map.

Parsing is the costly part of reading, and row ids are unknown until every partition has been counted.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from feedline._execution import TaskRunner
from feedline._storage import Location, unique_name
from feedline._table import KEY, Block, Blocks, Rows, SpilledPiece, spill
from feedline.preprocessing._parser import KEEP, Parser
from feedline.preprocessing.steps import PASSES
from feedline.sources import Chunk, Source


class Observer(Protocol):
    """Sums up each chunk of a source as it was read, and so saves a read of its own."""

    @property
    def columns(self) -> Sequence[str]: ...

    def __call__(self, table: pa.Table, numbers: Mapping[str, pa.Array]) -> Any:
        """`numbers` are some of the same columns, as number features have just parsed them."""


@dataclass(frozen=True)
class Staged:
    blocks: Blocks
    """Every row that was read, with the dropped ones out of play."""
    first_rows: list[int]
    """The row id at which each source starts."""
    names: list[str]
    """What messages call each source."""
    dropped: dict[str, int]
    parser: Parser
    """The first source's."""
    observations: Sequence[Any] = ()
    """What the observer made of each of the first source's chunks."""

    @property
    def source_rows(self) -> int:
        """How many rows the first source gave, dropped ones included."""
        return self.first_rows[1] if len(self.first_rows) > 1 else len(self.blocks.rows)

    def within(self, rows: range) -> "Staged":
        """Some of the rows of a lone source. Those that reach its end answer for all that was dropped."""
        whole = self.blocks.rows
        pieces = [
            each.slice(rows.start - at, rows.stop - at) for each, at in zip(whole.pieces, whole.edges, strict=False)
        ]
        blocks = _blocks(whole.engine, pieces, self.dropped)
        dropped = self.dropped if rows.stop >= len(whole) else {}
        return replace(self, blocks=blocks, first_rows=[-rows.start], dropped=dropped)


def stage(
    sources: Sequence[tuple[Source, Parser]], engine: TaskRunner, folder: Location, observer: Observer | None = None
) -> Staged:
    """Read the sources, one after another, into `folder`. The `observer` sees the rows of the first."""
    pieces: list[SpilledPiece] = []
    dropped: Counter[str] = Counter()
    first_rows, observations = [], []
    for source, parser in sources:
        first_rows.append(sum(piece.rows for piece in pieces))
        task = partial(_parse_and_spill, parser, observer, folder)
        columns = list(dict.fromkeys([*parser.source_columns, *(observer.columns if observer else ())]))
        for spilled, counts, seen in source.map(task, engine, columns, repetitive=parser.repetitive, stage="Reading"):
            pieces += spilled
            dropped += counts
            observations += seen
        observer = None
    blocks = _blocks(engine, pieces, dropped)
    names = [source.name for source, _ in sources]
    return Staged(blocks, first_rows, names, dict(sorted(dropped.items())), sources[0][1], observations)


def _blocks(engine: TaskRunner, pieces: Sequence[SpilledPiece], dropped: Mapping[str, int]) -> Blocks:
    blocks = Blocks(Rows(engine, pieces, [piece.rows for piece in pieces]))
    return blocks.then([_without_dropped] * len(blocks)) if dropped.keys() - {"malformed"} else blocks


def _without_dropped(block: Block) -> Block:
    return block.select(np.asarray(block.rows.column(KEEP)))


def _parse_and_spill(
    parser: Parser, observer: Observer | None, folder: Location, chunks: Iterator[Chunk]
) -> tuple[list[SpilledPiece], Counter[str], list[Any]]:
    pieces: list[SpilledPiece] = []
    observations = []
    dropped: Counter[str] = Counter()
    for chunk in chunks:
        if not chunk.table.num_rows:
            dropped += Counter(malformed=chunk.malformed)
            continue
        columns, counts = parser.parse(chunk)
        dropped += counts
        if observer and parser.filtered:
            observations.append(observer(chunk.table.filter(chunk.table[PASSES]), {}))
        elif observer:
            observations.append(observer(chunk.table, parser.numbers_among(columns)))
        # The split's own columns stand apart, because its passes read nothing else.
        file = folder / f"{unique_name()}.arrows"
        pieces.append(spill(columns, file, apart=(KEEP, KEY), like=pieces[-1] if pieces else None))
        del chunk, columns  # before the next chunk is read
    return pieces, dropped, observations
