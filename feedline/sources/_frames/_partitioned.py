"""A frame whose partitions lie on workers. They read it there: it is never collected."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from feedline._execution import Handle, TaskRunner
from feedline._support.hashing import json_digest
from feedline._support.messages import listed
from feedline._table import apply_na_values, from_ray_block, time_index_of, to_arrow, unify
from feedline.errors import DataError
from feedline.sources._frames._frame import FrameSource, RowsTask, hash_partition
from feedline.sources._options import SourceOptions
from feedline.sources._source import Workers


class PartitionedFrame(FrameSource):
    """A Dask or Modin frame, or a Ray Dataset."""

    def __init__(
        self,
        names: Sequence[Any],
        options: SourceOptions,
        runner: TaskRunner,
        partitions: Callable[[], list[Handle]],
        time_index: str | None = None,
    ) -> None:
        super().__init__(names, options, time_index)
        self._runner = runner
        self._partitions = partitions

    def fingerprint(self) -> str:
        return json_digest(self._map(hash_partition, self._runner, self._every_column, None))

    def _head_columns(self, rows: int) -> pa.Table:
        tables: list[pa.Table] = []
        handles, batch = self._partitions(), 1
        while handles and (wanted := rows - sum(table.num_rows for table in tables)) > 0:
            top = partial(_top, wanted, self.columns)
            tables += self._runner.gather([self._runner.submit(top, handle) for handle in handles[:batch]])
            handles, batch = handles[batch:], batch * 4
        return apply_na_values(unify(tables)[:rows], self.options._missing)

    def _map(self, task: RowsTask, workers: Workers, columns: list[str], stage: str | None) -> list[Any]:
        tasks = [
            self._runner.submit(partial(_run_on_partition, task, index, columns), handle)
            for index, handle in enumerate(self._partitions())
        ]
        return self._runner.run(tasks, stage=stage)


def _run_on_partition(task: RowsTask, index: int, columns: list[str], partition: pd.DataFrame | pa.Table) -> Any:
    return task(f"the frame's partition {index}", 0, _as_table(partition, columns))


def _top(rows: int, columns: list[str], partition: pd.DataFrame | pa.Table) -> pa.Table:
    if isinstance(partition, pa.Table):
        return _as_table(partition, columns).take(pa.array(range(min(rows, len(partition))), pa.int64()))
    return _as_table(partition.iloc[:rows], columns)


def _as_table(partition: pd.DataFrame | pa.Table, columns: list[str]) -> pa.Table:
    if not len(partition):  # it may have lost its columns
        return pa.table(dict.fromkeys(columns, pa.nulls(0)))
    present = partition.column_names if isinstance(partition, pa.Table) else map(str, partition.columns)
    if missing := set(columns).difference(present, [time_index_of(partition)]):
        raise DataError(f"A partition of the frame has no column {listed(sorted(missing))}, which others have.")
    table = to_arrow(partition, columns)
    return from_ray_block(table) if isinstance(partition, pa.Table) else table
