"""Predictions stay where the workers left them until they join the rows that they were made for."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from feedline._execution import RayTasks, in_order, ray_cluster
from feedline._storage import Location
from feedline._support.extras import is_instance_of, require
from feedline._table import overlapping, to_pandas
from feedline.cache import Cache
from feedline.engine import DataFrameEngine, ModinEngine, PandasEngine, dask_engine_for
from feedline.errors import DataError
from feedline.preprocessing import tensor_column
from feedline.train._callbacks import Hooks
from feedline.train._estimator import _spark
from feedline.train._estimator._columns import Columns
from feedline.train._estimator._feeds import CreatorFeed, TableFeed, feeding, is_creator
from feedline.train._estimator._xshards import XShards, count_rows
from feedline.train._shards import column_array
from feedline.train._shards._table import Piece

NAME = "prediction"

_PIECE_BYTES = 8 << 20


@dataclass(frozen=True)
class _Predicted:
    """A column, in pieces that any worker can read."""

    pieces: Sequence[Piece]

    def __len__(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def between(self, start: int, stop: int) -> pa.Array:
        edges = list(itertools.accumulate((piece.rows for piece in self.pieces), initial=0))
        used = overlapping(edges, start, stop) if stop > start else range(1)
        column = pa.concat_tables(self.pieces[index].table() for index in used)[NAME]
        # `concat_arrays` always copies, so the result outlives the pieces.
        return pa.concat_arrays([column.combine_chunks().slice(min(start - edges[used[0]], len(column)), stop - start)])


@dataclass(frozen=True)
class Predicting:
    """`run` calls an action with each worker's replica."""

    run: Callable[[Callable[[Any], Any]], list[Any]]
    hooks: Hooks
    columns: Columns
    batch_size: int

    def __call__(self, data: Any) -> Any:
        """`data`'s own kind of collection, with the predictions."""
        if is_creator(data):
            return self._of_loader(data)
        if _spark.is_frame(data):
            pinned = data.localCheckpoint()
            with self._predicted(pinned, in_files=True) as (predicted, _):
                return _spark.with_column(pinned, NAME, predicted.between(0, 0).type, predicted.between)
        if is_instance_of(data, "ray.data", "Dataset"):
            return self._of_ray_dataset(in_order(data))
        if is_instance_of(data, "dask.dataframe", "DataFrame"):
            return self._of_partitions(data, dask_engine_for(PandasEngine()))
        if is_instance_of(data, "modin.pandas", "DataFrame"):
            return self._of_partitions(data, ModinEngine())
        return self._of_local(data)

    def _of_local(self, data: Any) -> Any:
        polars = is_instance_of(data, "polars", "DataFrame", "LazyFrame")
        rows = data.lazy().collect() if polars else data
        stored = not (polars or isinstance(data, XShards | pd.DataFrame | pa.Table | pa.RecordBatch))
        with self._predicted(rows, whole=stored) as (predicted, feed):
            column = predicted.between(0, len(predicted))
            if stored:
                rows = to_pandas(pa.concat_tables(feed.table.scan(feed.table.batches_per_run(1))))
        if isinstance(rows, XShards):
            edges = itertools.pairwise(itertools.accumulate(map(count_rows, rows.collect()), initial=0))
            return XShards(_attached(each, column[a:b]) for each, (a, b) in zip(rows.collect(), edges, strict=True))
        if polars:
            rows = rows.with_columns(require("polars", "dev").Series(NAME, column))
            return rows.lazy() if is_instance_of(data, "polars", "LazyFrame") else rows
        return _attached(rows, column)

    def _of_ray_dataset(self, blocks: Any) -> Any:
        with self._predicted(blocks) as (predicted, _), contextlib.closing(RayTasks()) as tasks:
            handles = blocks.to_arrow_refs()
            sizes = tasks.gather([tasks.submit(len, handle) for handle in handles])
            starts = itertools.accumulate(sizes, initial=0)
            joined = [
                tasks.submit(partial(_attach, predicted, start), handle)
                for handle, start, size in zip(handles, starts, sizes, strict=False)
                if size
            ]
            result = require("ray.data", "ray").from_arrow_refs(joined)  # Waits for them.
        result.context.execution_options.preserve_order = True
        return result

    def _of_partitions(self, frame: Any, engine: DataFrameEngine) -> Any:
        with contextlib.ExitStack() as held:
            held.callback(engine.stop)
            handles, edges = engine.measured_partitions(frame)
            in_files = not (engine.in_process or isinstance(engine, ModinEngine))
            predicted, _ = held.enter_context(self._predicted(engine.from_partitions(handles), in_files=in_files))
            starts = zip(handles, edges, strict=False)
            return engine.from_partitions([engine.submit(partial(_attach, predicted, at), each) for each, at in starts])

    def _of_loader(self, creator: Callable[..., Any]) -> XShards:
        by_rank = self.run(partial(_predict_loader, CreatorFeed(creator, self.batch_size), self.hooks))
        outputs = [output for _, output in sorted(itertools.chain(*by_rank), key=lambda pair: pair[0])]
        if not outputs:
            raise DataError("The loader gave no batches.")
        return XShards([{NAME: _arrays(_column(outputs))}])

    @contextlib.contextmanager
    def _predicted(
        self, data: Any, *, in_files: bool = False, whole: bool = False
    ) -> Iterator[tuple[_Predicted, TableFeed]]:
        """`in_files` is for readers that have no line to Ray."""
        with contextlib.ExitStack() as held:
            feed = held.enter_context(feeding(data, self.columns, self.batch_size, labelled=False, whole=whole))
            assert isinstance(feed, TableFeed)
            if not len(feed.table):
                raise DataError("The data has no rows.")
            folder = held.enter_context(Cache().scratch()) if in_files else None
            if folder:
                ray_cluster.check_shared(folder)
            by_rank = self.run(partial(_predict_table, feed, self.hooks, folder))
            yield _Predicted(list(itertools.chain(*by_rank))), feed


def _predict_table(feed: TableFeed, hooks: Hooks, folder: Location | None, replica: Any) -> list[Piece]:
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
        if not isinstance(batch, list | tuple):
            yield [batch]
        else:
            nested = len(batch) == 2 and isinstance(batch[0], list | tuple | Mapping)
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


def _attach(predicted: _Predicted, start: int, partition: Any) -> Any:
    return _attached(partition, predicted.between(start, start + len(partition)))


def _attached(rows: Any, column: pa.Array) -> Any:
    if isinstance(rows, Mapping):
        return {**rows, NAME: _arrays(column)}
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return rows.select([name for name in rows.column_names if name != NAME]).append_column(NAME, column)
    return rows.assign(**{NAME: column.to_numpy(zero_copy_only=False, writable=True)})
