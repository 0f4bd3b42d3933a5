"""The per-partition work of `read_binary_files` and `batch_transform`."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd

from feedline._execution import Shared
from feedline._storage import Location
from feedline.errors import SourceNotFoundError

_CONCURRENT_READS = 16


def read_files(
    map_fn: Callable[[Any], Any] | None, storage_options: Mapping[str, Any] | None, paths: pd.Series
) -> pd.Series:
    def read(value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            file = Location.of(value, storage_options)
            try:
                value = file.read_bytes()
            except FileNotFoundError:
                raise SourceNotFoundError(f"There is no file {file}.") from None
        elif pd.isna(value) is True:
            return None
        return map_fn(value) if map_fn else value

    with ThreadPoolExecutor(_CONCURRENT_READS) as readers:
        return pd.Series(
            list(readers.map(read, paths)), index=paths.index, name=paths.name, dtype=None if map_fn else object
        )


def transform(instance: Shared[Callable[[Any], Any]], batch: pd.DataFrame) -> Any:
    return instance.get()(batch)
