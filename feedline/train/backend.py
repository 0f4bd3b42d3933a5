"""Plug-ins that prepare a group of workers for a distributed framework."""

from feedline._workers import Backend, BackendConfig

__all__ = ["Backend", "BackendConfig"]
