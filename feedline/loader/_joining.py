"""The way back: a column that workers computed joins the rows that it is for, in their own kind of frame.

It stays in pieces where the workers left it, and for a distributed frame never passes through the driver.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from feedline._execution import RayTasks, in_order, ray_cluster
from feedline._storage import Location
from feedline._support.extras import is_instance_of, require
from feedline._table import to_pandas
from feedline.cache import Cache
from feedline.engine import DataFrameEngine, ModinEngine, PandasEngine, dask_engine_for
from feedline.loader._sharing import share
from feedline.loader._tables import StagedTable
from feedline.sources import by_position

Compute = Callable[[Any, Location | None], StagedTable]
"""Takes anything that `share` does, and a folder for the pieces if their readers have no line to Ray."""


def with_column(data: Any, name: str, compute: Compute) -> Any:
    """`data`, in order, with the column `name` of `compute`'s result. Files and prepared data give a pandas frame."""
    if is_instance_of(data, "pyspark.sql", "DataFrame"):
        pinned = data.localCheckpoint()
        with _computed(pinned, compute, in_files=True) as computed:
            return _of_spark(pinned, name, computed)
    if is_instance_of(data, "ray.data", "Dataset"):
        return _of_ray_dataset(in_order(data), name, compute)
    if is_instance_of(data, "dask.dataframe", "DataFrame"):
        return _of_partitions(data, dask_engine_for(PandasEngine()), name, compute)
    if is_instance_of(data, "modin.pandas", "DataFrame"):
        return _of_partitions(data, ModinEngine(), name, compute)
    if is_instance_of(data, "polars", "DataFrame", "LazyFrame"):
        rows = data.lazy().collect()
        rows = rows.with_columns(require("polars", "dev").Series(name, compute(rows, None).column(name, 0, len(rows))))
        return rows.lazy() if is_instance_of(data, "polars", "LazyFrame") else rows
    if isinstance(data, pd.DataFrame | pa.Table | pa.RecordBatch):
        return attach(compute(data, None), name, 0, data)
    with share(data) as table:
        return attach(compute(table, None), name, 0, to_pandas(next(table.scan(len(table)))))


def attach(computed: StagedTable, name: str, start: int, rows: Any) -> Any:
    """A frame or an Arrow table, whose first row is the `start`-th of `computed`, with that one's column."""
    column = computed.column(name, start, start + len(rows))
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return rows.select([other for other in rows.column_names if other != name]).append_column(name, column)
    return rows.assign(**{name: column.to_numpy(zero_copy_only=False, writable=True)})


@contextlib.contextmanager
def _computed(data: Any, compute: Compute, *, in_files: bool) -> Iterator[StagedTable]:
    with Cache().scratch() if in_files else contextlib.nullcontext() as folder:
        if folder:
            ray_cluster.check_shared(folder)
        yield compute(data, folder)


def _of_ray_dataset(blocks: Any, name: str, compute: Compute) -> Any:
    computed = compute(blocks, None)
    with contextlib.closing(RayTasks()) as tasks:
        handles = blocks.to_arrow_refs()
        sizes = tasks.gather([tasks.submit(len, handle) for handle in handles])
        places = zip(handles, itertools.accumulate(sizes, initial=0), sizes, strict=False)
        joined = [tasks.submit(partial(attach, computed, name, at), handle) for handle, at, size in places if size]
        result = require("ray.data", "ray").from_arrow_refs(joined)  # Waits for them.
    result.context.execution_options.preserve_order = True
    return result


def _of_partitions(frame: Any, engine: DataFrameEngine, name: str, compute: Compute) -> Any:
    with contextlib.ExitStack() as held:
        held.callback(engine.stop)
        handles, edges = engine.measured_partitions(frame)
        in_files = not (engine.in_process or isinstance(engine, ModinEngine))
        computed = held.enter_context(_computed(engine.from_partitions(handles), compute, in_files=in_files))
        places = zip(handles, edges, strict=False)
        return engine.from_partitions([engine.submit(partial(attach, computed, name, at), each) for each, at in places])


def _of_spark(pinned: Any, name: str, computed: StagedTable) -> Any:
    """The rows of a checkpointed frame cannot move, so they are found by their positions."""
    partition = require("pyspark.sql.functions", "spark").spark_partition_id()
    sizes = dict(sorted(map(tuple, pinned.groupBy(partition.alias("partition")).count().collect())))
    starts = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
    pinned, kind = pinned.drop(name), _for_spark(computed.schema.field(name).type)
    types = require("pyspark.sql.types", "spark")
    field = types.StructField(name, require("pyspark.sql.pandas.types", "spark").from_arrow_type(kind))
    numbered = by_position(pinned)
    schema = types.StructType([*numbered.schema, field])
    joined = numbered.mapInArrow(partial(_attach_on_spark, computed, name, kind, starts), schema)
    return joined.toDF(*pinned.columns, name).localCheckpoint()


def _attach_on_spark(
    computed: StagedTable, name: str, kind: pa.DataType, starts: Mapping[int, int], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    start = starts.get(require("pyspark", "spark").TaskContext.get().partitionId(), 0)
    for batch in batches:
        yield batch.append_column(name, computed.column(name, start, start + len(batch)).cast(kind))
        start += len(batch)


def _for_spark(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_for_spark(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _for_spark(field.type) for field in kind})
    if pa.types.is_unsigned_integer(kind):
        return pa.int64()
    return pa.float32() if pa.types.is_float16(kind) else kind
