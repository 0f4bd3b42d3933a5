"""The one place that decides what kind of source something is."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from feedline._execution import TaskRunner
from feedline._storage import Location
from feedline.errors import ConfigError
from feedline.sources._file_source import FileSource, open_files
from feedline.sources._frames import open_frame
from feedline.sources._options import SourceOptions
from feedline.sources._source import Source
from feedline.sources._warehouses import (
    is_database,
    open_query,
    open_table,
    refuse_sqlite_file,
    warn_of_files_of_tables,
)


def open_source(
    data: Any,
    engine: TaskRunner,
    options: SourceOptions | None = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    optional: Collection[str] = (),
) -> Source:
    """Open anything that holds a table, without importing a library that is not in use.

    Args:
        data: A path, glob, folder or URL, or a list of them; a Delta Lake or Iceberg table; a database's URL; a frame.
        engine: Reads a distributed frame, if it lives on this engine's cluster.
        options: How to read it. By default, everything is detected.
        storage_options: What fsspec needs for a URL, such as credentials.
        optional: Those of `options.names` that a file without a header may lack, such as the target at prediction.
    """
    options = options or SourceOptions()
    urls = data if isinstance(data, list | tuple) else [data]
    are_urls = bool(urls) and all(isinstance(url, str | os.PathLike) for url in urls)
    data = urls[0] if are_urls and len(urls) == 1 else data

    if is_database(data):
        _refuse_version(options)
        return open_query(data, options)
    if any(map(is_database, urls)):
        raise ConfigError("A database cannot be one of a list of sources. Join the rows in its query, with UNION ALL.")
    if are_urls:
        refuse_sqlite_file(urls[0])
    if options.query is not None:
        raise ConfigError("The source option `query` needs a database: sqlite:///file.db or postgresql://host/name.")
    if (table := open_table(data, options, storage_options)) is not None:
        return table
    _refuse_version(options)
    if are_urls:
        return _open_plain_files(urls, options, storage_options, optional)
    if (frame := open_frame(data, engine, options)) is not None:
        return frame
    raise ConfigError(
        "A source is a path, glob, folder or URL, a pandas, Dask, Modin, Polars or Spark frame, an Arrow table, "
        f"a pyiceberg table or a Ray Dataset, not a {type(data).__name__}."
    )


def _refuse_version(options: SourceOptions) -> None:
    if options.version is not None:
        raise ConfigError("The source option `version` needs a Delta Lake or Iceberg table, and this source is none.")


def _open_plain_files(
    urls: Sequence[Any], options: SourceOptions, storage_options: Mapping[str, Any] | None, optional: Collection[str]
) -> Source:
    source = open_files(urls, options, storage_options, optional=optional)
    assert isinstance(source, FileSource)
    # Whoever names each file may have asked the table's log for them.
    named = {Location.of(url, storage_options).path for url in urls}
    warn_of_files_of_tables(file for file in source.files if file.location.path not in named)
    return source
