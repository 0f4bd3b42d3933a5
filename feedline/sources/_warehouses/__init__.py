"""Delta Lake and Iceberg tables, and SQL queries, as sources."""

import os
from collections.abc import Mapping
from typing import Any

from feedline._storage import Location
from feedline._support.extras import is_instance_of
from feedline.sources._options import SourceOptions
from feedline.sources._source import Source
from feedline.sources._warehouses import _delta, _iceberg
from feedline.sources._warehouses._databases import database_at, is_database, refuse_sqlite_file
from feedline.sources._warehouses._folders import table_format_at, warn_of_files_of_tables
from feedline.sources._warehouses._query import QuerySource

__all__ = ["is_database", "open_query", "open_table", "refuse_sqlite_file", "warn_of_files_of_tables"]


def open_query(url: str, options: SourceOptions) -> Source:
    """The rows of `options.query` in the database at `url`."""
    return QuerySource(database_at(url), options)


def open_table(data: Any, options: SourceOptions, storage_options: Mapping[str, Any] | None) -> Source | None:
    """One snapshot of `data`, or None if it is no Delta Lake or Iceberg table."""
    if is_instance_of(data, "pyiceberg.table", "Table"):
        return _iceberg.open_loaded(data, options)
    if not (isinstance(data, str | os.PathLike) and os.fspath(data)):
        return None
    location = Location.of(data, storage_options)
    match table_format_at(location):
        case "Delta Lake":
            return _delta.open_at(location, options, storage_options)
        case "Iceberg":
            return _iceberg.open_at(location, options)
    return None
