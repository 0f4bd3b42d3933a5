"""Dask for the data, on threads or a `distributed` cluster. Training stays in the calling process."""

from typing import Any

from feedline._execution import Cluster
from feedline.backends._base import BACKENDS, Backend, Processor, Resources
from feedline.engine import DaskEngine
from feedline.errors import ConfigError
from feedline.sources import Source


@BACKENDS.register("dask")
class DaskBackend(Backend):
    """Prepares data and predicts with Dask, and trains in the calling process.

    Args:
        processor: The engine that does the data work: its name, a dict with `type` and its options (such as
            `parallelism`), or a `DataFrameEngine`. By default `"dask"`.
        address: A `distributed` scheduler's address, or a client that is connected to one. By default Dask's threads.
        **options: `cache_dir`, `cache_format` and `storage_options`, as for `LocalBackend`.
    """

    default_processor = "dask"
    supports_lazy_load = False

    def __init__(self, processor: Processor = None, *, address: Any = None, **options: Any) -> None:
        super().__init__(processor, **options)
        engine = self.df_engine
        if isinstance(engine, DaskEngine):
            engine.run_on(address=engine.address if address is None else address)
        elif address is not None:
            raise ConfigError("`address` names a Dask scheduler, so it needs the dask processor.")

    @property
    def supports_multiprocessing(self) -> bool:
        return False

    @property
    def num_nodes(self) -> int:
        return len({worker.rpartition(":")[0] for worker in client.nthreads()}) if (client := self.client) else 1

    def get_available_resources(self) -> Resources:
        return Resources(self.df_engine.cpus, super().get_available_resources().gpus)

    @property
    def client(self) -> Any:
        """The `distributed` client, or None on Dask's threads."""
        scheduler = self.df_engine.dask_tasks.scheduler if isinstance(self.df_engine, DaskEngine) else None
        return scheduler.client if isinstance(scheduler, Cluster) else None

    def _check_reachable(self, sources: list[Source]) -> None:
        self.df_engine.check_shared(self.cache.location)
