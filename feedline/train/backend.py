"""Plug-ins that prepare a group of workers for a distributed framework."""

from feedline._workers import Backend, BackendConfig, WorkerGroup

__all__ = ["Backend", "BackendConfig", "WorkerGroup"]
