"""A pandas frame or an Arrow table, cut into one slice for each worker."""

from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import pandas as pd
import pyarrow as pa

from feedline._support.messages import listed
from feedline._table import apply_na_values, cut, time_index_of, to_arrow
from feedline.sources._frames._frame import FrameSource, RowsTask, content_hash, write_stream
from feedline.sources._options import SourceOptions
from feedline.sources._source import Workers


class InMemoryFrame(FrameSource):
    def __init__(self, data: pd.DataFrame | pa.Table, options: SourceOptions) -> None:
        super().__init__(
            data.column_names if isinstance(data, pa.Table) else data.columns, options, time_index_of(data)
        )
        self._data = data
        levels = [] if isinstance(data, pa.Table) or self.time_index else data.index.names
        if named := [str(name) for name in levels if name is not None and name not in data.columns]:
            self.notes.append(f"The frame's index, {listed(named)}, is not read. `reset_index()` makes it a column.")

    @cached_property
    def _table(self) -> pa.Table:
        return to_arrow(self._data, self._every_column)

    def fingerprint(self) -> str:
        return content_hash(self._table)

    def _head_columns(self, rows: int) -> pa.Table:
        return apply_na_values(
            to_arrow(self._data[:rows] if isinstance(self._data, pa.Table) else self._data.iloc[:rows], self.columns),
            self.options._missing,
        )

    def _map(self, task: RowsTask, workers: Workers, columns: list[str], stage: str | None) -> list[Any]:
        table = self._table.select(columns)
        ranges = cut(0, table.num_rows, -(-table.num_rows // workers.parallelism)) if table.num_rows else [(0, 0)]
        slices = [_Slice(start, table[start:stop]) for start, stop in ranges]
        done = workers.map(partial(_run_on_slice, task), slices, stage=stage, rows_of=itemgetter(0))
        return [result for _, result in done]


@dataclass(frozen=True)
class _Slice:
    first_row: int
    table: pa.Table

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrow would pickle the whole table that this is a slice of.
        sink = pa.BufferOutputStream()
        write_stream(self.table, sink)
        return _read_slice, (self.first_row, sink.getvalue())


def _read_slice(first_row: int, stream: pa.Buffer) -> _Slice:
    return _Slice(first_row, pa.ipc.open_stream(stream).read_all())


def _run_on_slice(task: RowsTask, rows: _Slice) -> tuple[int, Any]:
    return len(rows.table), task("the frame", rows.first_row, rows.table)
