"""A Spark frame, read by Spark's own executors."""

import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from feedline._support.extras import require
from feedline._support.hashing import json_digest
from feedline._table import apply_na_values
from feedline.sources._frames._frame import FrameSource, RowsTask, hash_partition
from feedline.sources._options import SourceOptions


class SparkFrame(FrameSource):
    def __init__(self, frame: Any, options: SourceOptions) -> None:
        super().__init__(frame.columns, options)
        self._frame = _with_arrays(frame)

    def fingerprint(self) -> str:
        return json_digest(self._map(hash_partition, None, self.columns, None))

    def _head_columns(self, rows: int) -> pa.Table:
        # As the workers will get them: `toArrow` alone gives times in UTC.
        table, zone = self._frame.limit(rows).toArrow(), self._frame.sparkSession.conf.get("spark.sql.session.timeZone")
        for place, field in enumerate(table.schema):
            if getattr(field.type, "tz", None):
                table = table.set_column(place, field.name, table[place].cast(pa.timestamp("us", zone)))
        return apply_na_values(table, self.options._missing)

    def _map(self, task: RowsTask, workers: Any, columns: list[str], stage: str | None) -> list[Any]:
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


def _run_on_spark(task: RowsTask, columns: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    index = require("pyspark", "spark").TaskContext.get().partitionId()
    if rows := list(batches):
        result = task(f"the frame's partition {index}", 0, pa.Table.from_batches(rows).rename_columns(columns))
        payload = require("pyspark.cloudpickle", "spark").dumps(result)
        yield pa.record_batch({"position": [index], "result": [payload]})
