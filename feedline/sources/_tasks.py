"""Divides files into tasks, runs them, and redoes those that began inside a row."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

import pyarrow as pa

from feedline._support.ahead import map_ahead
from feedline._table import apply_na_values, bare_rows, contiguous, is_text
from feedline.errors import DataError, FeedlineError
from feedline.sources._file import File
from feedline.sources._readers._reader import CHUNK_BYTES, CHUNK_ROWS, Piece, Reader, Request, Tally
from feedline.sources._source import Chunk, Workers, normalize_name

T = TypeVar("T")
Task = list[Piece]
"""Several whole files, or one piece of a file."""

TASK_BYTES = 64 << 20
_FILE_COST = 32 << 10
"""Opening a file takes about as long as parsing this many bytes."""
_FETCHERS = 8


def plan(reader: Reader, files: Sequence[File], parallelism: int) -> list[Task]:
    """Tasks of about equal size, in row order: a multiple of `parallelism` of them, where the files allow."""
    weights = [file.size + _FILE_COST for file in files]
    total = sum(weights)
    count = parallelism * math.ceil(total / (parallelism * TASK_BYTES))
    tasks: list[Task] = []
    open_slot = None
    for file, weight, end in zip(files, weights, itertools.accumulate(weights), strict=True):
        wanted = round(count * weight / total)
        slot = count * (end - weight // 2) // total
        if wanted > 1:
            tasks += [[piece] for piece in reader.cut(file, wanted, round(parallelism * weight / total))]
        elif slot == open_slot:
            tasks[-1].append(Piece(file))
        else:
            tasks.append([Piece(file)])
        open_slot = None if wanted > 1 else slot
    return tasks


@dataclass(frozen=True)
class Outcome(Generic[T]):
    began: int
    ended: int | None
    results: list[T]
    """One result, or none where the task found no row."""
    rows: int = 0
    tally: Tally = field(default_factory=Tally)
    failed: bool = False
    error: FeedlineError | None = None


def run(
    fn: Callable[[Iterator[Chunk]], T],
    reader: Reader,
    tasks: list[Task],
    request: Request,
    workers: Workers,
    stage: str | None,
) -> list[T]:
    """`fn` of each task's chunks. Of several errors, the first in row order is raised.

    What the tasks passed over is added to the request's tally.
    """
    attempt = partial(_attempt, fn, reader, request)
    outcomes = workers.map(attempt, tasks, stage=stage, rows_of=lambda outcome: outcome.rows)
    results: list[T] = []
    for position in range(len(tasks)):
        if _misplaced(tasks, outcomes, position):
            # A later range's predecessor has most likely ended in the right place, so mend them all at once.
            redo = [later for later in range(position, len(tasks)) if _misplaced(tasks, outcomes, later)]
            exact = [[replace(tasks[i][0], start=outcomes[i - 1].ended or 0, guessed=False)] for i in redo]
            for i, outcome in zip(redo, workers.map(attempt, exact), strict=True):
                outcomes[i] = outcome
        outcome = outcomes[position]
        if outcome.error:
            raise outcome.error
        if outcome.failed:
            # Only the engine knows how to bring any exception back with its traceback.
            task = [replace(tasks[position][0], start=outcome.began, guessed=False), *tasks[position][1:]]
            outcome = outcomes[position] = workers.map(partial(_complete, fn, reader, request), [task])[0]
        results += outcome.results
        request.tally.extend(outcome.tally)
    return results


def chunks_of(reader: Reader, pieces: Iterable[Piece], request: Request) -> Iterator[Chunk]:
    """The pieces' chunks as the reader gives them, with the columns that folder names stand for."""
    for piece in pieces:
        constants = {name: value for name, value in piece.file.partition.items() if name in request.columns}
        if doubtful := [name for name in piece.file.may_lack if name in request.columns and name not in constants]:
            own = set(map(normalize_name, reader.columns(piece.file)))
            constants |= dict.fromkeys(name for name in doubtful if normalize_name(name) not in own)
        stored = replace(request, columns=[name for name in request.columns if name not in constants])
        markers = None if reader.untyped else reader.options._missing
        # Unlike a loop, `map` does not hold one chunk while the next is read.
        yield from map(partial(_completed, request.columns, constants, markers), reader.read(piece, stored))


def columns_of(reader: Reader, task: Task) -> set[str]:
    return {name for piece in _fetching(task) for name in reader.all_columns(piece)}


def _completed(
    columns: Sequence[str], constants: Mapping[str, Any], na_values: Sequence[str] | None, chunk: Chunk
) -> Chunk:
    table = chunk.table
    for name, value in constants.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    table = apply_na_values(table.select(list(columns)) if constants else table, na_values)
    return chunk if table is chunk.table else replace(chunk, table=table)


def _misplaced(tasks: list[Task], outcomes: list[Outcome[T]], position: int) -> bool:
    if not tasks[position][0].guessed or outcomes[position - 1].failed:
        return False
    return outcomes[position].began != outcomes[position - 1].ended


def _attempt(fn: Callable[[Iterator[Chunk]], T], reader: Reader, request: Request, task: Task) -> Outcome[T]:
    pieces = [replace(piece) for piece in task]
    try:
        return _complete(fn, reader, request, pieces)
    except Exception as error:
        return Outcome(
            pieces[0].start, None, [], failed=True, error=error if isinstance(error, FeedlineError) else None
        )


def _complete(fn: Callable[[Iterator[Chunk]], T], reader: Reader, request: Request, pieces: Task) -> Outcome[T]:
    rows, request = 0, replace(request, tally=Tally())

    def counted(chunk: Chunk) -> Chunk:
        nonlocal rows
        rows += len(chunk.table)
        return chunk

    chunks = map(counted, _joined(chunks_of(reader, _fetching(pieces), request), request, reader.mixes_types))
    waiting = list(itertools.islice(chunks, 1))
    results = [fn(_resumed(waiting, chunks))] if waiting else []
    return Outcome(pieces[0].start, pieces[0].ended, results, rows, request.tally)


def _fetching(pieces: Task) -> Iterable[Piece]:
    """Waiting for each small file of an object store in turn would take far longer than parsing them."""
    if len(pieces) == 1 or pieces[0].file.location.is_local:
        return pieces
    return map_ahead(_fetched, pieces, threads=_FETCHERS, ahead=2 * _FETCHERS)


def _fetched(piece: Piece) -> Piece:
    return replace(piece, file=piece.file.in_memory()) if piece.file.is_small else piece


def _resumed(waiting: list[Chunk], rest: Iterator[Chunk]) -> Iterator[Chunk]:
    # Unlike itertools.chain, this lets go of the first chunk.
    yield waiting.pop()
    yield from rest


def _joined(chunks: Iterator[Chunk], request: Request, mixes_types: bool) -> Iterator[Chunk]:
    """Join small chunks, since each one costs the pipeline a call for every column."""
    held: list[Chunk] = []
    rows = size = 0
    try:
        for chunk in chunks:
            more = chunk.table.get_total_buffer_size()
            full = rows + len(chunk.table) > CHUNK_ROWS or size + more > CHUNK_BYTES
            if held and (full or not chunk.table.schema.equals(held[0].table.schema, check_metadata=mixes_types)):
                yield _merge(held, request)
            if not held:
                rows = size = 0
            rows, size = rows + len(chunk.table), size + more
            held.append(chunk)
            del chunk
            if rows * 4 > CHUNK_ROWS * 3 or size * 4 > CHUNK_BYTES * 3:
                yield _merge(held, request)
    except DataError:
        # The rows before a malformed one may hold an error that comes first.
        if held:
            yield _merge(held, request)
        raise
    if held:
        yield _merge(held, request)


def _merge(held: list[Chunk], request: Request) -> Chunk:
    """Empty `held` into one chunk of contiguous columns."""
    starts = [0, *itertools.accumulate(len(chunk.table) for chunk in held)]
    locate = partial(_locate, starts, [chunk.locate for chunk in held])
    malformed = sum(chunk.malformed for chunk in held)
    table = pa.concat_tables(chunk.table for chunk in held)
    held.clear()
    if not request.columns:
        return Chunk(bare_rows(starts[-1]), locate, malformed)
    fields, columns = list(table.schema), table.columns
    del table  # so that each column's parts go once they are joined
    for index, name in enumerate(request.columns):
        joined = contiguous(columns[index])
        # Hashing the joined column once is faster than the CSV reader's dictionary for each block.
        columns[index] = joined.dictionary_encode() if name in request.repetitive and is_text(joined.type) else joined
    schema = pa.schema(field.with_type(column.type) for field, column in zip(fields, columns, strict=True))
    return Chunk(pa.table(columns, schema=schema), locate, malformed)


def _locate(starts: list[int], locators: list[Callable[[int], str]], row: int) -> str:
    part = bisect.bisect_right(starts, row) - 1
    return locators[part](row - starts[part])
