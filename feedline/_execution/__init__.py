"""Runs tasks on threads, Dask or Ray: submit, map, reduce and shuffle."""

from feedline._execution._dask_tasks import DaskTasks, keeping_objects
from feedline._execution._ray_internals import session_folder
from feedline._execution._ray_tasks import RayTasks, in_order
from feedline._execution._schedulers import Cluster, OnRay, Scheduler, Threads, delayed, fetch, users_client
from feedline._execution._shared import PerWorker, Shared
from feedline._execution._tasks import Handle, OnDone, T, TaskRunner, identity, local_cpus

__all__ = [
    "Cluster",
    "DaskTasks",
    "Handle",
    "OnDone",
    "OnRay",
    "PerWorker",
    "RayTasks",
    "Scheduler",
    "Shared",
    "T",
    "TaskRunner",
    "Threads",
    "delayed",
    "fetch",
    "identity",
    "in_order",
    "keeping_objects",
    "local_cpus",
    "session_folder",
    "users_client",
]
