"""Other libraries' frames as sources."""

from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from feedline._execution import DaskTasks, RayTasks, TaskRunner, in_order, modin_frames
from feedline._support.extras import is_instance_of
from feedline._table import time_index_of
from feedline.errors import DataError
from feedline.sources._frames._in_memory import InMemoryFrame
from feedline.sources._frames._partitioned import PartitionedFrame
from feedline.sources._frames._spark import SparkFrame, by_position
from feedline.sources._options import SourceOptions
from feedline.sources._source import Source

__all__ = ["by_position", "open_frame"]


def open_frame(data: Any, runner: TaskRunner, options: SourceOptions) -> Source | None:
    """`data` as a source, or None if it is no frame. Imports no library that is not in use."""
    if isinstance(data, pd.DataFrame | pa.Table):
        return InMemoryFrame(data, options)
    if isinstance(data, pa.RecordBatch):
        return InMemoryFrame(pa.table(data), options)
    if is_instance_of(data, "polars", "DataFrame", "LazyFrame"):
        return InMemoryFrame(data.lazy().collect().to_arrow(), options)
    if is_instance_of(data, "dask.dataframe", "DataFrame"):
        on_dask = DaskTasks.for_frames_given_to(runner)
        return PartitionedFrame(data.columns, options, on_dask, partial(on_dask.partitions, data), time_index_of(data))
    if is_instance_of(data, "modin.pandas", "DataFrame"):
        on_ray = _ray_tasks_of(runner)
        partitions = partial(modin_frames.partitions, on_ray, data)
        return PartitionedFrame(data.columns, options, on_ray, partitions, time_index_of(data))
    if is_instance_of(data, "ray.data", "Dataset"):
        blocks = in_order(data)
        if not blocks.count():
            raise DataError("the frame has no rows.")
        return PartitionedFrame(blocks.columns(), options, _ray_tasks_of(runner), blocks.to_arrow_refs)
    if is_instance_of(data, "pyspark.sql", "DataFrame"):
        return SparkFrame(data, options)
    return None


def _ray_tasks_of(runner: TaskRunner) -> RayTasks:
    """An engine's own, since it lets go of that connection when it stops."""
    return getattr(runner, "ray_tasks", None) or RayTasks()
