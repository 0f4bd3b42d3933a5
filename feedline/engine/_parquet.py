"""An engine's frames to and from Parquet, each partition by its own task."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from feedline._execution import Handle, TaskRunner
from feedline._storage import Location, committed_files, draft_home, writing_parts
from feedline.errors import SourceNotFoundError
from feedline.sources import natural_key


def write_parquet(
    engine: TaskRunner,
    partitions: Sequence[Handle],
    url: str,
    storage_options: Mapping[str, Any] | None,
    *,
    index: bool,
    folder: bool,
) -> None:
    target = Location.of(url, storage_options)
    engine.check_shared(draft_home(target) if folder else target.parent)
    tables = engine.keep([engine.submit(partial(_table, index), partition) for partition in partitions])
    # A partition of nothing but nulls does not know its columns' types, so all agree on a schema first.
    schemas = engine.gather([engine.submit(_schema, table) for table in tables])
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    if not folder:
        engine.gather([engine.submit(partial(_write, schema, target), *tables)])
        return
    with writing_parts(target, len(tables), ".parquet") as files:
        engine.gather([engine.submit(partial(_write, schema, file), t) for file, t in zip(files, tables, strict=True)])


def read_parquet(engine: TaskRunner, url: str, storage_options: Mapping[str, Any] | None) -> list[Handle]:
    source = Location.of(url, storage_options)
    if not source.exists():
        raise SourceNotFoundError(f"There is no file or folder {source}.")
    parts = committed_files(source) if source.is_folder() else {".parquet": source}
    parts = parts or {name: source / name for name in source.listing()}
    files = [parts[name] for name in sorted(parts, key=natural_key) if name.endswith(".parquet")]
    if not files:
        raise SourceNotFoundError(f"There is no Parquet file in {source}.")
    return [engine.submit(partial(_read, file)) for file in files]


def _table(index: bool, partition: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(partition, preserve_index=index)


def _schema(table: pa.Table) -> pa.Schema:
    return table.schema


def _write(schema: pa.Schema, file: Location, *tables: pa.Table) -> None:
    with file.writing() as sink:
        pq.write_table(pa.concat_tables(table.cast(schema) for table in tables), sink)


def _read(file: Location) -> pd.DataFrame:
    with file.open() as source:
        return pq.read_table(source).to_pandas()
