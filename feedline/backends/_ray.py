"""Ray for the data (through Dask or Modin) and for training (under Horovod or DDP)."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from feedline._execution import ray_cluster
from feedline._workers import Scaling, check_not_client
from feedline.backends._base import BACKENDS, Backend, Processor, Resources
from feedline.backends._frameworks import Setup
from feedline.errors import ConfigError
from feedline.sources import FileSource, Source

if TYPE_CHECKING:
    from feedline.train import ModelTrainer


@BACKENDS.register("ray")
class RayBackend(Backend):
    """Joins the cluster at `address`, or a running one, or else starts one that listens on loopback only.

    Args:
        processor: The engine that does the data work: its name, a dict with `type` and its options (such as
            `parallelism`), or a `DataFrameEngine`. By default `"dask"`, on Ray.
        trainer: How training is spread, such as `{"num_workers": 2, "strategy": "ddp"}`. docs/backends.md has the keys.
        horovod_kwargs: More keys for `trainer`, which also select the strategy `"horovod"`.
        address: A Ray cluster's `host:port`.
        **options: `cache_dir`, `cache_format` and `storage_options`, as for `LocalBackend`.
    """

    default_processor = "dask"
    supports_lazy_load = False

    def __init__(
        self,
        processor: Processor = None,
        *,
        trainer: Mapping[str, Any] | None = None,
        horovod_kwargs: Mapping[str, Any] | None = None,
        address: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(processor, **options)
        if not isinstance(trainer, Mapping | None):
            raise ConfigError(f"`trainer` must be a dict, such as {{'num_workers': 2}}, not {trainer!r}.")
        scaling = dict(trainer or {})
        if horovod_kwargs is not None:
            if scaling.get("strategy") == "ddp":
                raise ConfigError("`horovod_kwargs` selects Horovod, but `trainer` asks for the strategy ddp.")
            scaling |= {**horovod_kwargs, "strategy": "horovod"}
        self._scaling = Scaling.parse(scaling, "trainer")
        self._address = address
        self._session: ray_cluster.RaySession | None = None
        self._worker_setup: dict[str, Callable[[], None]] = {}

    def initialize(self) -> None:
        if self._session is None or not ray_cluster.is_connected():
            self._session = ray_cluster.connect(self._address)
        try:
            super().initialize()
        except BaseException:
            self.shutdown()
            raise

    def shutdown(self) -> None:
        super().shutdown()
        if self._session is not None:
            self._session.close()
            self._session = None

    def initialize_pytorch(self, *args: Any, **kwargs: Any) -> None:
        """Set up torch on each worker that trains. The driver claims no GPU.

        Args:
            *args: As for `Backend.initialize_pytorch`.
            **kwargs: The same, by name.
        """
        self._worker_setup["torch"] = self._for_workers(Setup.of(*args, **kwargs)).torch

    def initialize_tensorflow(self, *args: Any, **kwargs: Any) -> None:
        """Set up TensorFlow on each worker that trains.

        Args:
            *args: As for `Backend.initialize_pytorch`.
            **kwargs: The same, by name.
        """
        self._worker_setup["tensorflow"] = self._for_workers(Setup.of(*args, **kwargs)).tensorflow

    @property
    def supports_multiprocessing(self) -> bool:
        return False

    @property
    def num_nodes(self) -> int:
        self.initialize()
        return ray_cluster.cluster_resources().nodes

    @property
    def num_training_workers(self) -> int:
        if self._scaling.num_workers is None:
            self.initialize()
        return self._scaling.worker_count()

    def get_available_resources(self) -> Resources:
        self.initialize()
        resources = ray_cluster.cluster_resources()
        return Resources(resources.cpus, resources.gpus)

    def create_trainer(self, **arguments: Any) -> ModelTrainer:
        from feedline.train import ModelTrainer

        self.initialize()
        check_not_client()
        setup = partial(_call_each, list(self._worker_setup.values()))
        return ModelTrainer(self._scaling, storage_options=self._storage_options, worker_setup=setup, **arguments)

    def _for_workers(self, setup: Setup) -> Setup:
        if setup.hides_gpus:
            self._scaling = self._scaling.without_gpus()
        return setup.on_ray_worker()

    def _dask_scheduler(self) -> dict[str, Any]:
        return {"use_ray": True}

    def _check_reachable(self, sources: list[Source]) -> None:
        ray_cluster.check_shared(self.cache.location)
        for source in sources:
            if isinstance(source, FileSource) and not self.df_engine.in_process:
                ray_cluster.check_shared(source.files[0].location, writable=False)


def _call_each(functions: list[Callable[[], None]]) -> None:
    for function in functions:
        function()
