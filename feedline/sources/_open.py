"""The one place that decides what kind of source something is."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from feedline._execution import TaskRunner
from feedline.errors import ConfigError
from feedline.sources._file_source import open_files
from feedline.sources._frames import open_frame
from feedline.sources._options import SourceOptions
from feedline.sources._source import Source


def open_source(
    data: Any,
    engine: TaskRunner,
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
    if (frame := open_frame(data, engine, options)) is not None:
        return frame
    raise ConfigError(
        "A source is a path, glob, folder or URL, a pandas, Dask, Modin, Polars or Spark frame, an Arrow table or "
        f"a Ray Dataset, not a {type(data).__name__}."
    )
