"""Read a source once, on its own workers, into pieces that training workers can fetch.

Training workers hold their CPUs, so on a small cluster any data work that was left for later would never run.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from feedline._execution import ray_cluster
from feedline._storage import Location
from feedline._table import BadValues, Spelling, as_numbers, contiguous, cut, matches, plain_text, unify
from feedline.cache import Cache
from feedline.engine import DaskEngine, on_threads
from feedline.errors import ConfigError, StorageError
from feedline.loader._dataset import Dataset
from feedline.loader._prepared import PreparedData
from feedline.loader._tables import Piece, PreparedTable, SharedTable, StagedTable
from feedline.preprocessing import lossless_types, telling_values
from feedline.sources import Chunk, FileSource, Source, Workers, looks_like, open_source

_PIECE_BYTES = 8 << 20
_SAMPLE_ROWS = 1000


@contextlib.contextmanager
def share(
    data: Any, columns: Sequence[str] | None = None, *, before_tasks: Callable[[], None] | None = None
) -> Iterator[SharedTable]:
    """A path, URL, frame, Ray Dataset, `Source` or prepared `Dataset`, readable by any worker until the block ends.

    Starts or joins Ray. `columns` limits what is read of a source. `before_tasks` is called if Ray tasks may be needed.
    """
    if isinstance(data, PreparedData):
        raise ConfigError("Give one part of the prepared data, such as prepared.train.")
    if isinstance(data, SharedTable):
        yield data
        return
    with contextlib.ExitStack() as held:
        held.enter_context(ray_cluster.connect())
        if isinstance(data, Dataset):
            ray_cluster.check_shared(data.stored.folder, writable=False)
            yield PreparedTable(data)
            return
        in_process = (
            isinstance(data, pd.DataFrame | pa.Table | str | os.PathLike) and len(ray_cluster.live_nodes()) == 1
        )
        if before_tasks and not in_process:
            before_tasks()
        on_ray, here = DaskEngine(use_ray=True), held.enter_context(on_threads())
        held.callback(on_ray.stop)
        source = data if isinstance(data, Source) else open_source(data, on_ray)
        workers = on_ray if _worth_spreading(source) else here
        source.look_for(workers, columns)
        names = source.columns if columns is None else list(dict.fromkeys(map(source.match, columns)))
        folder = held.enter_context(Cache().scratch())
        table = _stage(source, workers, names, folder)
        if folder.exists():
            ray_cluster.check_shared(folder, writable=False)
        yield table


def _worth_spreading(source: Source) -> bool:
    """Whether other nodes can help to read these files. A distributed frame has workers of its own."""
    if not isinstance(source, FileSource) or len(ray_cluster.live_nodes()) == 1:
        return False
    try:
        ray_cluster.check_shared(source.files[0].location, writable=False)
    except StorageError:
        return False
    return True


@dataclass
class _Partition:
    pieces: list[Piece] = field(default_factory=list)
    samples: list[dict[str, pa.Array]] = field(default_factory=list)
    """Values of each type that each column has, from which a type for them all can be found."""
    not_typed: set[str] = field(default_factory=set)
    """The columns that begin as numbers or truth values, and turn out to be text."""


def _stage(source: Source, workers: Workers, columns: list[str], folder: Location) -> StagedTable:
    spellings = _typed_columns(source, workers, columns) if source.untyped else {}
    while True:
        partitions = source.map(partial(_stage_partition, spellings, folder), workers, columns, stage="Reading")
        not_typed = set().union(*(partition.not_typed for partition in partitions))
        if not not_typed:
            break
        spellings = {name: reading for name, reading in spellings.items() if name not in not_typed}
    samples = [sample for partition in partitions for sample in partition.samples]
    schema = pa.schema({name: _common_type(name, samples) for name in columns})
    return StagedTable([piece for partition in partitions for piece in partition.pieces], schema)


def _typed_columns(source: Source, workers: Workers, columns: list[str]) -> dict[str, Spelling | None]:
    """The columns of a text file that hold numbers, with their spelling, and those that hold truth values."""
    head = source.head(_SAMPLE_ROWS)
    texts = {name: plain_text(head[name]).drop_null() for name in columns}
    numbers = [name for name, text in texts.items() if looks_like(text) == "number"]
    truths = [name for name, text in texts.items() if len(text) and matches(text, "(?i)true|false").all()]
    return {**source.spellings(workers, numbers=numbers), **dict.fromkeys(truths)}


def _stage_partition(spellings: Mapping[str, Spelling | None], folder: Location, chunks: Iterator[Chunk]) -> _Partition:
    partition = _Partition()
    for chunk in chunks:
        if not chunk.table.num_rows:
            continue
        columns = {name: _plain(chunk.table[name]) for name in chunk.table.column_names}
        for name, spelling in spellings.items():
            if (values := _read(columns[name], spelling)) is None:
                partition.not_typed.add(name)
            else:
                columns[name] = values
        partition.samples.append({name: telling_values(values) for name, values in columns.items()})
        rows = pa.record_batch(columns)
        for start, stop in cut(0, len(rows), max(1, len(rows) * _PIECE_BYTES // max(rows.nbytes, 1))):
            # Spark's workers have no line to Ray.
            partition.pieces.append(Piece.of(rows[start:stop], None if ray_cluster.is_connected() else folder))
    return partition


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """Without dictionaries or extension types. A tensor column keeps its shape."""
    values, shape = contiguous(column), getattr(column.type, "shape", None)
    if shape and None not in shape and not values.null_count:
        values = values.flatten()
        for size in reversed(shape):
            values = pa.FixedSizeListArray.from_arrays(values, size)
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _read(values: pa.Array, spelling: Spelling | None) -> pa.Array | None:
    """Text as numbers, or without a spelling as truth values. None if it is neither, or holds codes such as 007."""
    text = plain_text(values)
    try:
        if spelling is None:
            return text.cast(pa.bool_())
        if "int64" in lossless_types(text):
            return text.cast(pa.int64())
        return None if matches(text, r"0\d+").any() else as_numbers(text, spelling)
    except (BadValues, pa.ArrowInvalid):
        return None


def _common_type(name: str, samples: list[dict[str, pa.Array]]) -> pa.DataType:
    return unify([pa.table({name: sample[name]}) for sample in samples]).schema.types[0] if samples else pa.null()
