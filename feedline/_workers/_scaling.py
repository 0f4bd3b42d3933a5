"""How many Ray workers train, what each reserves, and how they exchange gradients."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from feedline._execution import ray_cluster
from feedline._support.extras import installed
from feedline._support.options import Options
from feedline._workers._gpus import gpu_support

# Half, so that a small machine can still run data tasks beside its workers, or more workers than it has cores.
# A reservation does not limit what a process uses: the workers on a node divide its cores between them.
_DEFAULT_CPUS = 0.5
# Horovod's launcher uses these to reach its hosts. Here Ray starts the workers.
_LAUNCHER_KEYS = ("key", "ssh_port", "ssh_identity_file", "ssh_str")
_RESOURCE_KEYS = {"cpus_per_worker": "CPU", "gpus_per_worker": "GPU"}


class Scaling(Options):
    strategy: Literal["auto", "ddp", "horovod"] = "auto"
    num_workers: PositiveInt | None = None
    """By default one for each GPU, or without GPUs one for each node."""
    use_gpu: bool | None = None
    """By default, whether the cluster has enough of them, of a kind that its torch can use."""
    resources_per_worker: dict[str, NonNegativeFloat] | None = None
    min_workers: PositiveInt | None = None
    """The fewest workers to go on with when `num_workers` cannot be had."""
    timeout_s: PositiveFloat = 60
    """How long workers may make no progress before they count as frozen."""
    placement_group_timeout_s: PositiveFloat = 100
    """How long to wait for resources that are in use, or for a lost node's replacement."""
    nics: frozenset[str] | None = None
    """Horovod's network interfaces. By default, the one that holds each node's Ray address."""
    verbose: int = Field(0, ge=0)
    """Horovod's verbosity."""

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _accept_horovod_names(cls, values: Any, validate: Any) -> Any:
        if isinstance(values, Mapping):
            values = {key: value for key, value in values.items() if key not in _LAUNCHER_KEYS}
            for key, resource in _RESOURCE_KEYS.items():
                if (amount := values.pop(key, None)) is not None:
                    values["resources_per_worker"] = {**(values.get("resources_per_worker") or {}), resource: amount}
        return validate(values)

    @pydantic.model_validator(mode="after")
    def _check_agreement(self) -> Self:
        gpus = (self.resources_per_worker or {}).get("GPU")
        if gpus is not None and self.use_gpu is not None and self.use_gpu != (gpus > 0):
            raise ValueError(f"use_gpu is {self.use_gpu}, but resources_per_worker asks for {gpus:g} GPU.")
        if self.min_workers and self.num_workers and self.min_workers > self.num_workers:
            raise ValueError(f"min_workers ({self.min_workers}) is more than num_workers ({self.num_workers}).")
        return self

    def without_gpus(self) -> Self:
        resources = {name: amount for name, amount in (self.resources_per_worker or {}).items() if name != "GPU"}
        return self.model_copy(update={"use_gpu": False, "resources_per_worker": resources})

    def chosen_strategy(self) -> str:
        if self.strategy != "auto":
            return self.strategy
        # Without NCCL, Horovod would pass every gradient through the host's memory.
        on_gpus = ray_cluster.is_connected() and "GPU" in self.worker_resources()
        return "horovod" if installed("horovod") and (not on_gpus or gpu_support().horovod) else "ddp"

    def worker_resources(self) -> dict[str, float]:
        """What each worker reserves. Asks the connected cluster where `use_gpu` is open."""
        wanted = {"CPU": _DEFAULT_CPUS, **(self.resources_per_worker or {})}
        if "GPU" not in wanted:
            wanted["GPU"] = float(self._gpus_will_do() if self.use_gpu is None else self.use_gpu)
        return {name: amount for name, amount in wanted.items() if amount}

    def worker_count(self) -> int:
        """How many workers to start. Asks the connected cluster where `num_workers` is open."""
        if self.num_workers:
            return self.num_workers
        resources = self.worker_resources()
        room = [workers_that_fit(resources, node["Resources"]) for node in ray_cluster.live_nodes()]
        count = sum(room) if "GPU" in resources else sum(map(bool, room))
        return max(count, self.min_workers or 1)

    def _gpus_will_do(self) -> bool:
        fewest = self.min_workers or self.num_workers or 1
        return ray_cluster.cluster_resources().gpus >= fewest and gpu_support().torch


def workers_that_fit(resources: Mapping[str, float], offered: Mapping[str, float]) -> int:
    # The margin keeps 0.3 // 0.1 from being 2.
    return min((int(offered.get(name, 0) / amount + 1e-6) for name, amount in resources.items()), default=1 << 30)
