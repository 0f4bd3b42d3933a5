"""The estimator's `predict`: the model's outputs as a column, which the loader joins to the user's rows."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._storage import Location
from feedline._support.nested import is_sequence
from feedline.errors import DataError
from feedline.loader import Piece, StagedTable, attach, column_array, with_column
from feedline.preprocessing import tensor_column
from feedline.train._callbacks import Hooks
from feedline.train._estimator._columns import Columns
from feedline.train._estimator._feeds import CreatorFeed, Feed, feeding, is_creator
from feedline.train._estimator._xshards import XShards, count_rows

NAME = "prediction"

_PIECE_BYTES = 8 << 20


def predict(run: Callable[[Any], list[Any]], data: Any, columns: Columns, batch_size: int, hooks: Hooks) -> Any:
    """`data`'s own kind of collection, with the predictions. `run` calls an action with each worker's replica."""
    if is_creator(data):
        by_rank = run(partial(_predict_loader, CreatorFeed(data, batch_size), hooks))
        if not (outputs := [output for _, output in sorted(itertools.chain(*by_rank), key=lambda pair: pair[0])]):
            raise DataError("The loader gave no batches.")
        return XShards([{NAME: _arrays(_column(outputs))}])

    def compute(rows: Any, folder: Location | None) -> StagedTable:
        with feeding(rows, columns.or_those_of(data), batch_size, labelled=False) as feed:
            pieces = list(itertools.chain(*run(partial(_predict_table, feed, hooks, folder))))
        return StagedTable(pieces, pieces[0].table().schema)

    if not isinstance(data, XShards):
        return with_column(data, NAME, compute)
    computed, partitions = compute(data, None), data.collect()
    edges = itertools.pairwise(itertools.accumulate(map(count_rows, partitions), initial=0))
    return XShards(
        {**each, NAME: _arrays(computed.column(NAME, start, stop))}
        if isinstance(each, Mapping)
        else attach(computed, NAME, start, each)
        for each, (start, stop) in zip(partitions, edges, strict=True)
    )


def _predict_table(feed: Feed, hooks: Hooks, folder: Location | None, replica: Any) -> list[Piece]:
    pieces: list[Piece] = []
    outputs: list[Any] = []

    def flush() -> None:
        if outputs:
            pieces.append(Piece.of(pa.record_batch({NAME: _column(outputs)}), folder))
            outputs.clear()

    def keep(output: Any) -> None:
        outputs.append(output)
        if len(outputs) * (output[0] if isinstance(output, list) else output).nbytes > _PIECE_BYTES:
            flush()

    replica.predict(feed.open(replica.runner, "pred"), hooks, keep)
    flush()
    return pieces


def _predict_loader(feed: CreatorFeed, hooks: Hooks, replica: Any) -> list[tuple[int, Any]]:
    """Each step's number and output."""
    runner = replica.runner
    outputs: list[tuple[int, Any]] = []
    batches = _without_targets(feed.open(runner, "pred"), runner.arity)
    replica.predict(batches, hooks, lambda output: outputs.append((runner.batch_idx, output)))
    return outputs


def _without_targets(batches: Iterable[Any], arity: int | None) -> Iterator[Any]:
    for batch in batches:
        if not is_sequence(batch):
            yield [batch]
        else:
            nested = len(batch) == 2 and (is_sequence(batch[0]) or isinstance(batch[0], Mapping))
            yield batch[:-1] if nested or len(batch) > (arity or 1) else batch


def _column(outputs: list[Any]) -> pa.Array:
    """Several outputs become a struct, with a field for each."""
    if not isinstance(outputs[0], list):
        return tensor_column(np.concatenate(outputs))
    fields = [_column(list(each)) for each in zip(*outputs, strict=True)]
    return pa.StructArray.from_arrays(fields, [f"output_{index}" for index in range(len(fields))])


def _arrays(column: pa.Array) -> Any:
    if pa.types.is_struct(column.type):
        return [_arrays(field) for field in column.flatten()]
    return column_array(column).copy()
