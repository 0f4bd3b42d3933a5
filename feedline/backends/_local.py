"""The local backend, and the choice of a backend by name, which falls back on it."""

from collections.abc import Mapping
from typing import Any

from feedline.backends._base import BACKENDS, Backend


@BACKENDS.register("local")
class LocalBackend(Backend):
    """One process, with a thread for each core.

    Args:
        processor: The engine that does the data work: its name, a dict with `type` and its options (such as
            `parallelism`), or a `DataFrameEngine`. By default `"pandas"`.
        engine: Another name for `processor`.
        cache_dir: A folder or URL for prepared data. By default `$FEEDLINE_CACHE_DIR`, or `~/.cache/feedline/data`.
        cache_format: `"parquet"` (the default) or `"tfrecord"`.
        data_format: Another name for `cache_format`.
        storage_options: What fsspec needs for every URL, such as credentials.
    """


def create_backend(type: str, **kwargs: Any) -> Backend:
    """The backend called `type`, not yet started.

    Args:
        type: `"local"`, `"dask"`, `"ray"`, or a name from the entry point group `feedline.backends`.
        **kwargs: That backend's arguments.
    """
    return BACKENDS.create(type, kwargs)


def initialize_backend(backend: Backend | str | Mapping[str, Any] | None = None) -> Backend:
    """A started backend.

    Args:
        backend: A backend, its name, or `{"type": name, ...its arguments}`. By default the local one.
    """
    if not isinstance(backend, Backend):
        backend = create_backend(
            **{"type": "local"} | ({"type": backend} if isinstance(backend, str) else dict(backend or {}))
        )
    backend.initialize()
    return backend
