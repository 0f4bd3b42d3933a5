"""Spark frames. Rows leave and return as Arrow on Spark's own workers, and never pass through the driver."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from feedline._support.extras import is_instance_of, require
from feedline.sources import by_position


def is_frame(data: Any) -> bool:
    return is_instance_of(data, "pyspark.sql", "DataFrame")


def with_column(pinned: Any, name: str, kind: pa.DataType, between: Callable[[int, int], pa.Array]) -> Any:
    """A checkpointed frame, whose rows cannot move, with a column that is read now by their positions."""
    partition = require("pyspark.sql.functions", "spark").spark_partition_id()
    sizes = dict(sorted(map(tuple, pinned.groupBy(partition.alias("partition")).count().collect())))
    starts = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
    pinned, kind = pinned.drop(name), _for_spark(kind)
    types = require("pyspark.sql.types", "spark")
    field = types.StructField(name, require("pyspark.sql.pandas.types", "spark").from_arrow_type(kind))
    numbered, attach = by_position(pinned), partial(_attach, starts, name, kind, between)
    joined = numbered.mapInArrow(attach, types.StructType([*numbered.schema, field]))
    return joined.toDF(*pinned.columns, name).localCheckpoint()


def _attach(
    starts: Mapping[int, int],
    name: str,
    kind: pa.DataType,
    between: Callable[[int, int], pa.Array],
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    start = starts.get(require("pyspark", "spark").TaskContext.get().partitionId(), 0)
    for batch in batches:
        yield batch.append_column(name, between(start, start + len(batch)).cast(kind))
        start += len(batch)


def _for_spark(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_for_spark(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _for_spark(field.type) for field in kind})
    if pa.types.is_unsigned_integer(kind):
        return pa.int64()
    return pa.float32() if pa.types.is_float16(kind) else kind
