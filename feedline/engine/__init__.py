"""DataFrame engines: where the pipeline's tasks run, and what kind of frame comes back."""

from feedline.engine._base import DataFrameEngine, get_engine, register_engine
from feedline.engine._dask import DaskEngine
from feedline.engine._modin import ModinEngine
from feedline.engine._pandas import PandasEngine

__all__ = ["DaskEngine", "DataFrameEngine", "ModinEngine", "PandasEngine", "get_engine", "register_engine"]
