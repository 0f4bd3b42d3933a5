"""DataFrame engines: the frame methods that toolkits use, over the tasks of threads, Dask or Ray."""

from feedline.engine._base import DataFrameEngine, Frame as Frame, get_engine, register_engine
from feedline.engine._dask import DaskEngine, dask_engine_for as dask_engine_for
from feedline.engine._modin import ModinEngine
from feedline.engine._pandas import PandasEngine, on_threads as on_threads

__all__ = ["DaskEngine", "DataFrameEngine", "ModinEngine", "PandasEngine", "get_engine", "register_engine"]
