"""Orca's names for starting and stopping the cluster."""

from typing import Any

from feedline._execution import ray_cluster
from feedline.errors import ConfigError
from feedline.train._estimator._replicas import RUNNING

_sessions: list[ray_cluster.RaySession] = []


def init_orca_context(
    cluster_mode: str | None = None,
    runtime: str | None = None,
    cores: int | str | None = None,
    memory: str | None = None,
    num_nodes: int = 1,
    *,
    address: str | None = None,
    **spark_options: Any,
) -> None:
    """Start or join Ray, as `RayBackend` does, and keep it until `stop_orca_context`.

    It launches neither Spark nor machines, so `runtime`, `cores`, `memory` and `num_nodes` have no effect.

    Args:
        cluster_mode: "local", "ray" or "spark-submit". Any other needs an `address`.
        address: Of a running Ray cluster.
        **spark_options: Have no effect.
    """
    if cluster_mode not in (None, "local", "ray", "spark-submit") and address is None:
        raise ConfigError(
            f"Feedline launches no {cluster_mode!r} cluster. Start Ray there, and pass address='head-node:6379'."
        )
    _sessions.append(ray_cluster.connect(address))


def stop_orca_context() -> None:
    """Shut down every estimator's workers, and Ray if `init_orca_context` started it and nothing else uses it."""
    for replicas in list(RUNNING):
        replicas.shutdown()
    while _sessions:
        _sessions.pop().close()
