"""DataFrame engines: where the pipeline's tasks run, and what kind of frame comes back."""

from feedline.engine._base import DataFrameEngine, Frame as Frame, get_engine, in_order as in_order, register_engine
from feedline.engine._dask import DaskEngine
from feedline.engine._frames import (
    by_position as by_position,
    dask_engine_for as dask_engine_for,
    is_instance_of as is_instance_of,
    open_source as open_source,
)
from feedline.engine._modin import ModinEngine
from feedline.engine._pandas import PandasEngine, on_threads as on_threads

__all__ = ["DaskEngine", "DataFrameEngine", "ModinEngine", "PandasEngine", "get_engine", "register_engine"]
