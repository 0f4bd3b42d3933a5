"""The group of workers that trains: its placement, its collectives and its failures."""

from feedline._workers._actor import Returned, Worker, host, show_gpus
from feedline._workers._backend import Backend, BackendConfig
from feedline._workers._collectives import Collectives, join_collectives
from feedline._workers._context import current, silenced
from feedline._workers._ddp import TorchConfig, rejoin_if_left
from feedline._workers._executor import Executor, Restarted
from feedline._workers._failures import Raised, TrainingInterrupted, WorkerError, WorkersLostError
from feedline._workers._group import Listener, WorkerGroup
from feedline._workers._horovod import HorovodConfig
from feedline._workers._horovod_build import install_horovod
from feedline._workers._placement import check_feasible, check_not_client
from feedline._workers._ray_group import RayGroup, explaining_pickling
from feedline._workers._relay import RelayConfig
from feedline._workers._scaling import Scaling
from feedline._workers._signals import SignalGuard

__all__ = [
    "Backend",
    "BackendConfig",
    "Collectives",
    "Executor",
    "HorovodConfig",
    "Listener",
    "Raised",
    "RayGroup",
    "RelayConfig",
    "Restarted",
    "Returned",
    "Scaling",
    "SignalGuard",
    "TorchConfig",
    "TrainingInterrupted",
    "Worker",
    "WorkerError",
    "WorkerGroup",
    "WorkersLostError",
    "check_feasible",
    "check_not_client",
    "current",
    "explaining_pickling",
    "host",
    "install_horovod",
    "join_collectives",
    "rejoin_if_left",
    "show_gpus",
    "silenced",
]
