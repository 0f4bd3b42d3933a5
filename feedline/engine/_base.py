"""What every DataFrame engine offers: the pipeline's contract, and the frame methods that toolkits use."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from feedline._execution import Handle, RayTasks, TaskRunner, identity, in_order, local_cpus
from feedline._support.extras import require
from feedline._support.options import Options
from feedline._support.registry import Registry
from feedline.engine._parquet import read_parquet, write_parquet
from feedline.errors import ConfigError

ENGINES: Registry[DataFrameEngine] = Registry("engine", "feedline.engines")

Frame = Any
"""A DataFrame or Series of the engine's own library."""


def register_engine(name: str) -> Callable[[type[DataFrameEngine]], type[DataFrameEngine]]:
    """Class decorator: make a `DataFrameEngine` available as `processor=name`.

    Args:
        name: What configs and `--engine` call it.
    """
    return ENGINES.register(name)


class DataFrameEngine(TaskRunner):
    """Runs the pipeline's tasks, and holds frames as ordered pandas partitions. Making one starts nothing.

    Args:
        parallelism: Into how many partitions work is divided. By default one for each CPU.
    """

    partitioned: ClassVar[bool] = True
    storage_options: Mapping[str, Any] | None = None
    """For the URLs that `to_parquet` and `read_predictions` are given. A backend sets its own here."""

    def __init__(self, parallelism: int | None = None) -> None:
        self.set_parallelism(parallelism)

    def start(self) -> None:
        """Claim what the engine needs. Its backend calls this; without one, the first task does."""

    def stop(self) -> None:
        """Undo `start`."""

    @property
    def parallelism(self) -> int:
        return self._parallelism or self.cpus

    def set_parallelism(self, parallelism: int | None) -> None:
        """Divide later work into another number of partitions.

        Args:
            parallelism: A whole number above 0, or None for one for each CPU.
        """
        whole = isinstance(parallelism, int | np.integer) and not isinstance(parallelism, bool)
        if parallelism is not None and not (whole and parallelism > 0):
            raise ConfigError(f"`parallelism` must be a whole number above 0, not {parallelism!r}.")
        self._parallelism = None if parallelism is None else int(parallelism)

    @property
    def cpus(self) -> int:
        """How many tasks can run at once."""
        return local_cpus()

    @property
    @abstractmethod
    def df_lib(self) -> Any:
        """The module of this engine's frames."""

    @property
    def array_lib(self) -> Any:
        return np

    @abstractmethod
    def from_pandas(self, df: pd.DataFrame | pd.Series) -> Frame:
        """The same rows and index as a frame of this engine's library, in `parallelism` partitions.

        Args:
            df: A pandas frame or series.
        """

    @abstractmethod
    def compute(self, data: Any) -> Any:
        """A frame as pandas, in this process.

        Args:
            data: A frame or series of this engine's library. Anything else comes back as it is.
        """

    @abstractmethod
    def partitions(self, df: Frame) -> list[Handle]:
        """The frame's rows in order, as tasks that each give a pandas object.

        Args:
            df: A frame or series of this engine's library.
        """

    @abstractmethod
    def from_partitions(self, handles: Sequence[Handle]) -> Frame:
        """The inverse of `partitions`. The tasks have run when this returns.

        Args:
            handles: Tasks that each give a pandas object, in row order.
        """

    def parallelize(self, data: Frame) -> Frame:
        """The same rows in `parallelism` partitions.

        Args:
            data: A frame or series, of pandas or of this engine's library.
        """
        return self.from_pandas(data) if is_pandas(data) else data

    def persist(self, data: Frame) -> Frame:
        """The same frame, with its partitions computed and held by the workers.

        Args:
            data: A frame or series of this engine's library.
        """
        return data

    def concat(self, dfs: Sequence[Frame]) -> Frame:
        """The frames' rows, one frame after another, each with its index.

        Args:
            dfs: Frames or series of this engine's library.
        """
        return self.df_lib.concat(list(dfs))

    def reset_index(self, df: Frame) -> Frame:
        """The frame with its rows numbered from 0, across all partitions.

        Args:
            df: A frame or series of this engine's library.
        """
        return df.reset_index(drop=True)

    def remove_empty_partitions(self, df: Frame) -> Frame:
        """The same rows, without the partitions that a filter has emptied.

        Args:
            df: A frame or series of this engine's library.
        """
        handles, edges = self.measured_partitions(df)
        full = [handle for handle, size in zip(handles, np.diff(edges), strict=True) if size]
        return self.from_partitions(full or handles[:1])

    def measured_partitions(self, df: Frame) -> tuple[list[Handle], list[int]]:
        """The computed partitions, with the position at which each starts and the last one stops.

        Args:
            df: A frame or series of this engine's library.
        """
        handles = self.keep(self.partitions(df))
        return handles, self._edges(handles)

    def _edges(self, handles: Sequence[Handle]) -> list[int]:
        return [0, *itertools.accumulate(self.gather([self.submit(len, handle) for handle in handles]))]

    def map_objects(self, series: Frame, map_fn: Callable[[Any], Any], meta: Any = None) -> Frame:
        """A series with a function's result for each value.

        Args:
            series: A series of this engine's library.
            map_fn: Takes one value.
            meta: Dask's description of the result, with which Dask can wait to run the function. Other engines ignore
                it.
        """
        return self.map_partitions(series, partial(_map_values, map_fn), meta)

    def apply_objects(self, df: Frame, apply_fn: Callable[[pd.Series], Any], meta: Any = None) -> Frame:
        """A series with a function's result for each row.

        Args:
            df: A frame of this engine's library.
            apply_fn: Takes one row, as a pandas series.
            meta: Dask's description of the result, with which Dask can wait to run the function. Other engines ignore
                it.
        """
        return self.map_partitions(df, partial(_apply_to_rows, apply_fn), meta)

    def map_partitions(self, series: Frame, map_fn: Callable[[Any], Any], meta: Any = None) -> Frame:
        """A function's results for each partition, as one frame or series.

        Args:
            series: A frame or series of this engine's library.
            map_fn: Takes a pandas object, and returns one.
            meta: Dask's description of the result, with which Dask can wait to run the function. Other engines ignore
                it.
        """
        return self.from_partitions([self.submit(map_fn, handle) for handle in self.partitions(series)])

    def map_batches(self, series: Frame, map_fn: Callable[[Any], Any], batch_size: int = 65_536) -> Frame:
        """A function's results for consecutive batches of rows, as one frame or series.

        Args:
            series: A frame or series of this engine's library.
            map_fn: Takes a pandas object, which it may change, and returns one.
            batch_size: The most rows in a batch.
        """
        return self.map_partitions(series, partial(_map_batches, map_fn, batch_size))

    def reduce_objects(self, series: Frame, reduce_fn: Callable[[pd.Series], Any]) -> Any:
        """One value for a whole series.

        Args:
            series: A series of this engine's library.
            reduce_fn: Takes a pandas series: each partition, and then a series of its own results.
        """
        partials = [self.submit(partial(_reduce_partition, reduce_fn), handle) for handle in self.partitions(series)]
        return self.gather([self.submit(partial(_reduce_partials, reduce_fn), *partials)])[0]

    def df_like(self, df: Frame, proc_cols: Mapping[Any, Frame]) -> Frame:
        """A frame of new columns, on another frame's index.

        Args:
            df: The frame that gives the index.
            proc_cols: The series, by their columns' names.
        """
        like = df[[]].copy()
        for name, column in proc_cols.items():
            like[name] = column
        return like

    def split(self, df: Frame, probabilities: Sequence[float]) -> list[Frame]:
        """Cut a frame into consecutive parts.

        Args:
            df: A frame or series of this engine's library.
            probabilities: Each part's share of the rows. They add up to 1.
        """
        if min(probabilities) < 0 or not math.isclose(sum(probabilities), 1, abs_tol=1e-6):
            raise ConfigError(f"`probabilities` must be at least 0 and add up to 1, but are {list(probabilities)}.")
        handles, edges = self.measured_partitions(df)
        cuts = [0, *(round(share * edges[-1]) for share in itertools.accumulate(probabilities[:-1])), edges[-1]]
        return [self.from_partitions(self._slices(handles, edges, *span)) for span in itertools.pairwise(cuts)]

    def _slices(self, handles: list[Handle], edges: list[int], start: int, stop: int) -> list[Handle]:
        """Of `measured_partitions`, the rows from `start` to `stop`; one empty slice if there are none."""
        slices = [
            self.submit(partial(_slice, max(start - first, 0), stop - first), handle)
            for handle, (first, last) in zip(handles, itertools.pairwise(edges), strict=True)
            if max(start, first) < min(stop, last)
        ]
        return slices or [self.submit(partial(_slice, 0, 0), handles[0])]

    def to_parquet(self, df: Frame, path: str, index: bool = False) -> None:
        """Write one file from an unpartitioned engine, and otherwise a folder with a file for each partition.

        Args:
            df: A frame of this engine's library.
            path: A path or URL.
            index: Whether the index is stored too.
        """
        write_parquet(self, self.partitions(df), path, self.storage_options, index=index, folder=self.partitioned)

    def write_predictions(self, df: Frame, path: str) -> None:
        """Store a frame of predictions as Parquet, without its index.

        Args:
            df: A frame of this engine's library.
            path: A path or URL.
        """
        self.to_parquet(df, path)

    def read_predictions(self, path: str) -> Frame:
        """The frame that `write_predictions` stored, with its rows in order.

        Args:
            path: The path or URL that it was given.
        """
        return self.reset_index(self.from_partitions(read_parquet(self, path, self.storage_options)))

    def to_ray_dataset(self, df: Frame) -> Any:
        """A Ray Dataset with a block for each partition.

        Args:
            df: A frame of this engine's library.
        """
        self.ray_tasks.connect()
        return require("ray.data", "ray").from_pandas_refs(self._to_ray_objects(self.partitions(df)))

    def from_ray_dataset(self, dataset: Any) -> Frame:
        """A frame with a partition for each block, in order.

        Args:
            dataset: A Ray Dataset, which is computed now.
        """
        return self.reset_index(self.from_partitions(self._from_ray_objects(in_order(dataset).to_pandas_refs())))

    @property
    def ray_tasks(self) -> RayTasks:
        """Plain Ray tasks. They connect at their first use, and `stop` lets go."""
        return self.__dict__.setdefault("_ray", RayTasks())

    def _to_ray_objects(self, handles: Sequence[Handle]) -> list[Any]:
        return [self.ray_tasks.connect().put(partition) for partition in self.gather(handles)]

    def _from_ray_objects(self, objects: Sequence[Any]) -> list[Handle]:
        return [self.submit(partial(identity, partition)) for partition in self.ray_tasks.gather(objects)]


class _EngineChoice(Options):
    model_config = Options.model_config | {"extra": "allow"}

    type: str = "pandas"


def get_engine(config: DataFrameEngine | str | Mapping[str, Any] | None = None) -> DataFrameEngine:
    """Make an engine. This starts nothing.

    Args:
        config: A name (`"pandas"`, the default, `"dask"` or `"modin"`), or `{"type": name, ...its arguments}`. An
            engine comes back as it is.
    """
    if isinstance(config, DataFrameEngine):
        return config
    choice = _EngineChoice.parse({"type": config} if isinstance(config, str) else config, "processor")
    return ENGINES.create(choice.type, choice.model_extra or {})


def is_pandas(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | pd.Series)


def _slice(start: int, stop: int, partition: pd.DataFrame) -> pd.DataFrame:
    return partition.iloc[start:stop]


def _map_values(fn: Callable[[Any], Any], partition: pd.Series) -> pd.Series:
    return partition.map(fn)


def _apply_to_rows(fn: Callable[[pd.Series], Any], partition: pd.DataFrame) -> pd.Series:
    return partition.apply(fn, axis=1) if len(partition) else pd.Series(index=partition.index, dtype=object)


def _map_batches(fn: Callable[[Any], Any], batch_size: int, partition: Any) -> Any:
    starts = range(0, len(partition), batch_size)
    return pd.concat([fn(partition.iloc[at : at + batch_size].copy()) for at in starts]) if starts else partition


def _reduce_partition(fn: Callable[[pd.Series], Any], partition: pd.Series) -> list[Any]:
    return [fn(partition)] if len(partition) else []


def _reduce_partials(fn: Callable[[pd.Series], Any], *partials: list[Any]) -> Any:
    return fn(pd.Series(list(itertools.chain(*partials))))
