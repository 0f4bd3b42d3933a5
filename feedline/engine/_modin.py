"""Modin on Ray: a frame's row partitions are Ray objects, and the pipeline's tasks run beside them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd

from feedline._execution import Handle, OnDone, Shared, T, local_cpus, modin_frames, ray_cluster
from feedline._storage import Location
from feedline._support.extras import require
from feedline._table import cut
from feedline.engine._base import DataFrameEngine, Frame, is_pandas, register_engine


@register_engine("modin")
class ModinEngine(DataFrameEngine):
    """Modin frames, with the tasks on Ray.

    Args:
        parallelism: Into how many partitions work is divided. By default one for each CPU.
    """

    def start(self) -> None:
        modin_frames.start(self.ray_tasks)

    def stop(self) -> None:
        self.ray_tasks.close()

    @property
    def cpus(self) -> int:
        return self.ray_tasks.parallelism if ray_cluster.is_connected() else local_cpus()

    def submit(self, fn: Callable[..., Any], *inputs: Handle) -> Handle:
        return self.ray_tasks.submit(fn, *inputs)

    def gather(self, handles: Sequence[Handle], on_done: OnDone = None) -> list[Any]:
        return self.ray_tasks.gather(handles, on_done)

    def check_shared(self, folder: Location) -> None:
        self.ray_tasks.check_shared(folder)

    def share(self, value: T) -> Shared[T]:
        return self.ray_tasks.share(value)

    @property
    def df_lib(self) -> Any:
        self.start()
        return require("modin.pandas", "modin")

    def from_pandas(self, df: pd.DataFrame | pd.Series) -> Frame:
        put = self.ray_tasks.connect().put
        ranges = cut(0, len(df), -(-len(df) // self.parallelism)) if len(df) else [(0, 0)]
        return self.from_partitions([put(df.iloc[start:stop]) for start, stop in ranges])

    def compute(self, data: Any) -> Any:
        return data.modin.to_pandas() if isinstance(data, self.df_lib.DataFrame | self.df_lib.Series) else data

    def partitions(self, df: Frame) -> list[Handle]:
        if is_pandas(df):
            df = self.from_pandas(df)
        if not isinstance(df, self.df_lib.Series):
            return modin_frames.partitions(self.ray_tasks, df)
        return [self.submit(partial(_as_series, df.name), handle) for handle in self.partitions(df.to_frame())]

    def from_partitions(self, handles: Sequence[Handle]) -> Frame:
        outlines = self.gather([self.submit(_outline, handle) for handle in handles])
        full = [(handle, *outline) for handle, outline in zip(handles, outlines, strict=True) if len(outline[0])]
        if not full:
            empty = outlines[0][1]
            return (self.df_lib.Series if isinstance(empty, pd.Series) else self.df_lib.DataFrame)(empty)
        blocks, indexes, (empty, *_) = zip(*full, strict=True)
        if isinstance(empty, pd.Series):
            frame = self.from_partitions([self.submit(_as_frame, block) for block in blocks])
            return frame.iloc[:, 0].rename(empty.name)
        return modin_frames.partition_api(self.ray_tasks).from_partitions(
            list(blocks),
            axis=0,
            index=indexes[0].append(list(indexes[1:])),
            columns=empty.columns,
            row_lengths=[len(index) for index in indexes],
            column_widths=[len(empty.columns)],
        )

    def df_like(self, df: Frame, proc_cols: Any) -> Frame:
        columns = [
            column.reindex(df.index) if not column.index.equals(df.index) else column for column in proc_cols.values()
        ]
        return self.df_lib.concat(columns, axis=1).set_axis(list(proc_cols), axis=1) if columns else df[[]]

    def _to_ray_objects(self, handles: Sequence[Handle]) -> list[Any]:
        return list(handles)

    def _from_ray_objects(self, objects: Sequence[Any]) -> list[Handle]:
        return list(objects)


def _outline(partition: Any) -> tuple[pd.Index, Any]:
    """What Modin keeps on the driver: a partition's index and columns."""
    return partition.index, partition.iloc[:0].copy()


def _as_series(name: Any, partition: pd.DataFrame) -> pd.Series:
    return partition.iloc[:, 0].rename(name)


def _as_frame(partition: pd.Series) -> pd.DataFrame:
    return partition.to_frame("value")
