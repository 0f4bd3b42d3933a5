"""Other libraries' frames as sources. A distributed frame is read by its own workers, never collected."""

import io
import os
import pickle
import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
import xxhash

from feedline._execution import Handle, RayTasks, TaskRunner, users_client
from feedline._support.extras import require
from feedline._support.hashing import json_digest
from feedline._support.messages import listed
from feedline._table import apply_na_values, cut, from_ray_block, to_arrow, unify
from feedline.engine._base import DataFrameEngine, in_order
from feedline.engine._dask import DaskEngine
from feedline.engine._modin import ModinEngine
from feedline.errors import ConfigError, DataError, FeedlineError
from feedline.sources import CHUNK_ROWS, Chunk, Source, SourceOptions, Workers, open_files

T = TypeVar("T")

_CHUNK_CELLS = 8_000_000


def open_source(
    data: Any,
    engine: DataFrameEngine,
    options: SourceOptions | None = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    optional: Collection[str] = (),
) -> Source:
    """Open a path, glob, folder or URL, or any library's frame, without importing a library that is not in use."""
    options = options or SourceOptions()
    urls = data if isinstance(data, list | tuple) else [data]
    if urls and all(isinstance(url, str | os.PathLike) for url in urls):
        return open_files(data, options, storage_options, optional=optional)
    if isinstance(data, pd.DataFrame | pa.Table):
        return _InMemory(data, options)
    if isinstance(data, pa.RecordBatch):
        return _InMemory(pa.table(data), options)
    if is_instance_of(data, "polars", "DataFrame", "LazyFrame"):
        return _InMemory(data.lazy().collect().to_arrow(), options)
    if is_instance_of(data, "dask.dataframe", "DataFrame"):
        runner: DataFrameEngine = dask_engine_for(engine)
        return _Partitioned(data.columns, options, runner, partial(runner.partitions, data))
    if is_instance_of(data, "modin.pandas", "DataFrame"):
        runner = engine if isinstance(engine, ModinEngine) else ModinEngine()
        return _Partitioned(data.columns, options, runner, partial(runner.partitions, data))
    if is_instance_of(data, "ray.data", "Dataset"):
        blocks = in_order(data)
        if not blocks.count():
            raise DataError("the frame has no rows.")
        return _Partitioned(blocks.columns(), options, RayTasks(), blocks.to_arrow_refs)
    if is_instance_of(data, "pyspark.sql", "DataFrame"):
        return _OnSpark(data, options)
    raise ConfigError(
        "A source is a path, glob, folder or URL, a pandas, Dask, Modin, Polars or Spark frame, an Arrow table or "
        f"a Ray Dataset, not a {type(data).__name__}."
    )


def is_instance_of(data: Any, module: str, *classes: str) -> bool:
    return module in sys.modules and isinstance(data, tuple(getattr(sys.modules[module], name) for name in classes))


def dask_engine_for(engine: DataFrameEngine) -> DaskEngine:
    """The backend's engine if it is Dask; but a frame may live on the cluster of the user's own client."""
    if isinstance(engine, DaskEngine) and not engine.in_process:
        return engine
    if client := users_client():
        return DaskEngine(address=client)
    return engine if isinstance(engine, DaskEngine) else DaskEngine(use_ray=False)


class _Frame(Source):
    untyped = False

    def __init__(self, names: Sequence[Any], options: SourceOptions) -> None:
        self.name = "the frame"
        self.columns = [str(name) for name in names]
        self.options = options
        self.notes = []
        if repeated := [name for name, count in Counter(self.columns).items() if count > 1]:
            places = [index + 1 for index, name in enumerate(self.columns) if name == repeated[0]]
            raise DataError(f"The frame's columns {listed(places)} have one name, {repeated[0]!r}. Rename one.")

    def map(
        self,
        fn: Callable[[Iterator[Chunk]], T],
        workers: Workers,
        columns: Sequence[str],
        *,
        repetitive: Collection[str] = (),
        stage: str | None = None,
    ) -> list[T]:
        results = self._map(partial(_attempt, fn, self.options._missing), workers, list(columns), stage)
        # Raised here, so that the first bad row is the one reported however the tasks were timed.
        for result in results:
            if isinstance(result, FeedlineError):
                raise result
        return results

    @abstractmethod
    def _map(self, task: "_Task", workers: Workers, columns: list[str], stage: str | None) -> list[Any]: ...


_Task = Callable[[str, int, pa.Table], Any]
"""Takes what messages call some rows, the number of the first of them, and the rows."""


def _attempt(fn: Callable[..., T], na_values: Any, name: str, first_row: int, table: pa.Table) -> T | FeedlineError:
    rows = max(1, min(CHUNK_ROWS, _CHUNK_CELLS // max(table.num_columns, 1)))
    try:
        return fn(
            Chunk(apply_na_values(table[start:stop], na_values), partial(_locate, name, first_row + start))
            for start, stop in cut(0, table.num_rows, rows)
        )
    except FeedlineError as error:
        return error


def _locate(name: str, first_row: int, row: int) -> str:
    return f"{name}, position {first_row + row}"


class _InMemory(_Frame):
    def __init__(self, data: pd.DataFrame | pa.Table, options: SourceOptions) -> None:
        super().__init__(data.column_names if isinstance(data, pa.Table) else data.columns, options)
        self._data = data
        levels = [] if isinstance(data, pa.Table) else data.index.names
        if named := [str(name) for name in levels if name is not None and name not in data.columns]:
            self.notes.append(f"The frame's index, {listed(named)}, is not read. `reset_index()` makes it a column.")

    @cached_property
    def _table(self) -> pa.Table:
        return to_arrow(self._data)

    def fingerprint(self) -> str:
        return _content_hash(self._table)

    def head(self, rows: int) -> pa.Table:
        return apply_na_values(
            to_arrow(self._data[:rows] if isinstance(self._data, pa.Table) else self._data.iloc[:rows]),
            self.options._missing,
        )

    def _map(self, task: _Task, workers: Workers, columns: list[str], stage: str | None) -> list[Any]:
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
        _write_stream(self.table, sink)
        return _read_slice, (self.first_row, sink.getvalue())


def _read_slice(first_row: int, stream: pa.Buffer) -> _Slice:
    return _Slice(first_row, pa.ipc.open_stream(stream).read_all())


def _run_on_slice(task: _Task, rows: _Slice) -> tuple[int, Any]:
    return len(rows.table), task("the frame", rows.first_row, rows.table)


class _Partitioned(_Frame):
    """A Dask or Modin frame, or a Ray Dataset."""

    def __init__(
        self, names: Sequence[Any], options: SourceOptions, runner: TaskRunner, partitions: Callable[[], list[Handle]]
    ) -> None:
        super().__init__(names, options)
        self._runner = runner
        self._partitions = partitions

    def fingerprint(self) -> str:
        return json_digest(self._map(_hash_partition, self._runner, self.columns, None))

    def head(self, rows: int) -> pa.Table:
        tables: list[pa.Table] = []
        handles, batch = self._partitions(), 1
        while handles and (wanted := rows - sum(table.num_rows for table in tables)) > 0:
            top = partial(_top, wanted, self.columns)
            tables += self._runner.gather([self._runner.submit(top, handle) for handle in handles[:batch]])
            handles, batch = handles[batch:], batch * 4
        return apply_na_values(unify(tables)[:rows], self.options._missing)

    def _map(self, task: _Task, workers: Workers, columns: list[str], stage: str | None) -> list[Any]:
        tasks = [
            self._runner.submit(partial(_run_on_partition, task, index, columns), handle)
            for index, handle in enumerate(self._partitions())
        ]
        return self._runner.run(tasks, stage=stage)


def _run_on_partition(task: _Task, index: int, columns: list[str], partition: pd.DataFrame | pa.Table) -> Any:
    return task(f"the frame's partition {index}", 0, _as_table(partition, columns))


def _top(rows: int, columns: list[str], partition: pd.DataFrame | pa.Table) -> pa.Table:
    if isinstance(partition, pa.Table):
        return _as_table(partition, columns).take(pa.array(range(min(rows, len(partition))), pa.int64()))
    return _as_table(partition.iloc[:rows], columns)


def _as_table(partition: pd.DataFrame | pa.Table, columns: list[str]) -> pa.Table:
    if not len(partition):  # it may have lost its columns
        return pa.table(dict.fromkeys(columns, pa.nulls(0)))
    present = partition.column_names if isinstance(partition, pa.Table) else map(str, partition.columns)
    if missing := set(columns).difference(present):
        raise DataError(f"A partition of the frame has no column {listed(sorted(missing))}, which others have.")
    table = to_arrow(partition, columns)
    return from_ray_block(table) if isinstance(partition, pa.Table) else table


class _OnSpark(_Frame):
    def __init__(self, frame: Any, options: SourceOptions) -> None:
        super().__init__(frame.columns, options)
        self._frame = _with_arrays(frame)

    def fingerprint(self) -> str:
        return json_digest(self._map(_hash_partition, None, self.columns, None))

    def head(self, rows: int) -> pa.Table:
        # As the workers will get them: `toArrow` alone gives times in UTC.
        table, zone = self._frame.limit(rows).toArrow(), self._frame.sparkSession.conf.get("spark.sql.session.timeZone")
        for place, field in enumerate(table.schema):
            if getattr(field.type, "tz", None):
                table = table.set_column(place, field.name, table[place].cast(pa.timestamp("us", zone)))
        return apply_na_values(table, self.options._missing)

    def _map(self, task: _Task, workers: Any, columns: list[str], stage: str | None) -> list[Any]:
        chosen = by_position(self._frame).select(*(f"_{self.columns.index(name)}" for name in columns))
        results = chosen.mapInArrow(partial(_run_on_spark, task, columns), "position long, result binary").collect()
        return [pickle.loads(row.result) for row in sorted(results)]


def _with_arrays(frame: Any) -> Any:
    """Spark ML's vectors, such as `VectorAssembler` makes, as plain arrays."""
    vectors = [field.name for field in frame.schema if type(field.dataType).__name__ == "VectorUDT"]
    if not vectors:
        return frame
    to_array = require("pyspark.ml.functions", "spark").vector_to_array
    return frame.withColumns({name: to_array(frame[f"`{name.replace('`', '``')}`"]) for name in vectors})


def by_position(frame: Any) -> Any:
    """A Spark frame with its columns named _0, _1, ...: `mapInArrow` takes a dot in a name for a struct's field."""
    return frame.toDF(*(f"_{index}" for index in range(len(frame.columns))))


def _run_on_spark(task: _Task, columns: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    index = require("pyspark", "spark").TaskContext.get().partitionId()
    if rows := list(batches):
        result = task(f"the frame's partition {index}", 0, pa.Table.from_batches(rows).rename_columns(columns))
        payload = require("pyspark.cloudpickle", "spark").dumps(result)
        yield pa.record_batch({"position": [index], "result": [payload]})


def _hash_partition(name: str, first_row: int, table: pa.Table) -> str:
    return _content_hash(table)


class _HashingSink(io.RawIOBase):
    def __init__(self) -> None:
        self.hash = xxhash.xxh3_128()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return len(data)


def _content_hash(table: pa.Table) -> str:
    sink = _HashingSink()
    _write_stream(table.replace_schema_metadata(), sink)
    return sink.hash.hexdigest()


def _write_stream(table: pa.Table, sink: Any) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
