"""Backends: one object that prepares data, trains and predicts, on a laptop or a cluster."""

from feedline.backends._base import BACKENDS as BACKENDS, Backend
from feedline.backends._dask import DaskBackend
from feedline.backends._from_run import prepare_from_run as prepare_from_run
from feedline.backends._guessing import Clues as Clues
from feedline.backends._local import LocalBackend, create_backend, initialize_backend
from feedline.backends._ray import RayBackend

__all__ = ["Backend", "DaskBackend", "LocalBackend", "RayBackend", "create_backend", "initialize_backend"]
