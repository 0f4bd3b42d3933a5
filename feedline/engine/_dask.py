"""Dask: frames are Dask DataFrames, and the pipeline's tasks run where theirs do."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from feedline._execution import (
    Cluster,
    DaskTasks,
    Handle,
    OnDone,
    OnRay,
    Scheduler,
    Shared,
    T,
    Threads,
    delayed,
    fetch,
    identity,
    keeping_objects,
    ray_cluster,
    users_client,
)
from feedline._storage import Location
from feedline._support.extras import require
from feedline.engine._base import DataFrameEngine, Frame, is_pandas, register_engine

_started: dict["DaskEngine", contextlib.ExitStack] = {}
"""In order, each with what undoes its changes to Dask's settings."""


@register_engine("dask")
class DaskEngine(DataFrameEngine):
    """Dask frames, with their tasks on Ray, on threads or on a `distributed` cluster.

    Args:
        parallelism: Into how many partitions work is divided. By default one for each CPU.
        persist: Whether `persist` holds a frame's partitions on the workers.
        use_ray: Whether tasks run on Ray, as by default, or on this process's threads.
        address: A `distributed` scheduler's address, or a client, to run on instead.
    """

    def __init__(
        self,
        parallelism: int | None = None,
        persist: bool = True,
        _use_ray: bool = True,
        *,
        use_ray: bool | None = None,
        address: Any = None,
    ) -> None:
        super().__init__(parallelism)
        self._persist = persist
        self.run_on(address=address, use_ray=_use_ray if use_ray is None else use_ray)

    def run_on(self, *, address: Any = None, use_ray: bool = False) -> None:
        """Choose the scheduler, before the engine is started.

        Args:
            address: A `distributed` scheduler's address, or a client.
            use_ray: Without an address: whether tasks run on Ray, or on threads.
        """
        self.address = address
        self.use_ray = use_ray and address is None
        self.in_process = address is None and not use_ray
        scheduler: Scheduler
        if address is not None:
            scheduler = Cluster(address)
        else:
            scheduler = OnRay(self.ray_tasks) if use_ray else Threads(lambda: self.parallelism)
        self.dask_tasks = DaskTasks(scheduler)

    def start(self) -> None:
        """Make this engine Dask's default until `stop`, so that the user's own `compute()` runs on it too."""
        if self not in _started:
            _started[self] = _is_default_until_closed(self)

    def stop(self) -> None:
        # Dask's settings can be put back only in reverse order, whichever engine stops first.
        later = []
        while self in _started:
            engine, settings = _started.popitem()
            settings.close()
            later.append(engine)
        for engine in reversed(later[:-1]):
            engine.start()
        self.dask_tasks.scheduler.close()
        self.ray_tasks.close()

    @property
    def cpus(self) -> int:
        return self.dask_tasks.parallelism

    def submit(self, fn: Callable[..., Any], *inputs: Handle) -> Handle:
        return self.dask_tasks.submit(fn, *inputs)

    def gather(self, handles: Sequence[Handle], on_done: OnDone = None) -> list[Any]:
        return self.dask_tasks.gather(handles, on_done)

    def keep(self, handles: Sequence[Handle]) -> list[Handle]:
        return self.dask_tasks.keep(handles)

    def check_shared(self, folder: Location) -> None:
        if isinstance(scheduler := self.dask_tasks.scheduler, Cluster):
            scheduler.check_shared(folder)
        elif self.use_ray:
            self.ray_tasks.check_shared(folder)

    def share(self, value: T) -> Shared[T]:
        return self.ray_tasks.share(value) if self.use_ray else super().share(value)

    @property
    def df_lib(self) -> Any:
        return require("dask.dataframe", "dask")

    @property
    def array_lib(self) -> Any:
        return require("dask.array", "dask")

    def from_pandas(self, df: pd.DataFrame | pd.Series) -> Frame:
        with keeping_objects():
            # Left to itself Dask sorts by the index. A sorted one it may use, to align columns without a shuffle.
            return self.df_lib.from_pandas(df, npartitions=self.parallelism, sort=df.index.is_monotonic_increasing)

    def compute(self, data: Any) -> Any:
        if not require("dask", "dask").is_dask_collection(data):
            return data
        with self.dask_tasks.as_default(), ray_cluster.unwrapping():
            return data.compute()

    def partitions(self, df: Frame) -> list[Handle]:
        return self.dask_tasks.partitions(self.from_pandas(df) if is_pandas(df) else df)

    def from_partitions(self, handles: Sequence[Handle], divisions: Any = None) -> Frame:
        """The inverse of `partitions`. The tasks have run when this returns.

        Args:
            handles: Tasks that each give a pandas object, in row order.
            divisions: Dask's bounds of each partition's index. They are kept only if they hold.
        """
        handles = self.keep(handles)
        outlines = self.gather([self.submit(_outline, handle) for handle in handles])
        if divisions:  # The tasks may have changed the index.
            checks = zip(itertools.pairwise(divisions), handles, strict=True)
            holding = self.gather([self.submit(partial(_lies_within, *bounds), handle) for bounds, handle in checks])
            divisions = divisions if all(holding) else None
        # A function that gets no rows often cannot give the right columns, so empty partitions follow the others.
        meta = next((empty for rows, empty in outlines if rows), outlines[0][1])
        handles = [h if rows else delayed(meta.copy) for h, (rows, _) in zip(handles, outlines, strict=True)]
        handles = [delayed(fetch, handle) for handle in handles] if self.use_ray else handles
        with keeping_objects():
            return self.df_lib.from_delayed(handles, meta=meta, divisions=divisions, verify_meta=False)

    def parallelize(self, data: Frame) -> Frame:
        return self.from_pandas(data) if is_pandas(data) else data.repartition(npartitions=self.parallelism)

    def persist(self, data: Frame) -> Frame:
        if not self._persist or not isinstance(data, self.df_lib.DataFrame | self.df_lib.Series):
            return data
        return self._from_partitions_like(data, lambda handle: handle)

    def reset_index(self, df: Frame) -> Frame:
        handles, edges = self.measured_partitions(df)
        spans = [
            (h, start) for h, (start, stop) in zip(handles, itertools.pairwise(edges), strict=True) if stop > start
        ]
        divisions = (*(start for _, start in spans), edges[-1] - 1) if spans else None
        numbered = [self.submit(partial(_numbered, start), handle) for handle, start in spans or [(handles[0], 0)]]
        return self.from_partitions(numbered, divisions)

    def map_partitions(self, series: Frame, map_fn: Callable[[Any], Any], meta: Any = None) -> Frame:
        series = self.from_pandas(series) if is_pandas(series) else series
        if meta is None:
            # Dask would find the result's type by calling `map_fn` on made-up rows.
            return self._from_partitions_like(series, partial(self.submit, map_fn))
        with self.dask_tasks.as_default():
            return series.map_partitions(map_fn, meta=meta)

    def df_like(self, df: Frame, proc_cols: Mapping[Any, Frame]) -> Frame:
        df = self.from_pandas(df) if is_pandas(df) else df
        series = {name: each for name, each in proc_cols.items() if isinstance(each, pd.Series | self.df_lib.Series)}
        if df.known_divisions and all(getattr(each, "divisions", None) == df.divisions for each in series.values()):
            with self.dask_tasks.as_default():
                return super().df_like(df, proc_cols)
        # Otherwise Dask would align the columns by a shuffle, which loses the rows' order.
        handles, *parts = self._kept_together([df, *series.values()])
        indexes = self.keep([self.submit(operator.attrgetter("index"), handle) for handle in handles])
        edges = self._edges(indexes)
        columns = [self._cut_like(each, indexes, edges) for each in parts]
        rows = zip(indexes, *columns, strict=True)
        like = self.from_partitions([self.submit(partial(_frame_of, list(series)), *row) for row in rows])
        for name in proc_cols.keys() - series.keys():
            like[name] = proc_cols[name]
        return like[list(proc_cols)]

    def _kept_together(self, frames: list[Frame]) -> list[list[Handle]]:
        """Each frame's partitions, from one run of whatever work the frames share."""
        with self.dask_tasks.as_default():
            lazy = [self.from_pandas(each) if is_pandas(each) else each for each in frames]
            tasks = [each.to_delayed(optimize_graph=False) for each in lazy]
        kept = iter(self.keep([self.submit(identity, task) for task in itertools.chain(*tasks)]))
        return [list(itertools.islice(kept, len(each))) for each in tasks]

    def _cut_like(self, handles: list[Handle], indexes: list[Handle], edges: list[int]) -> list[Handle]:
        """A column's values for each of these indexes: by position if that gives the same labels, else by label."""
        own = self._edges(handles)
        if own[-1] == edges[-1]:
            spans = itertools.pairwise(edges)
            pieces = self.keep([self.submit(_joined, *self._slices(handles, own, *span)) for span in spans])
            if all(self.gather([self.submit(_has_index, *pair) for pair in zip(pieces, indexes, strict=True)])):
                return pieces
        (whole,) = self.keep([self.submit(_joined, *handles)])
        return [self.submit(pd.Series.reindex, whole, index) for index in indexes]

    def _from_partitions_like(self, df: Frame, task: Callable[[Handle], Handle]) -> Frame:
        with self.dask_tasks.as_default():
            df = df.optimize()  # this may join partitions, so the divisions are read after it
            handles = [task(handle) for handle in df.to_delayed(optimize_graph=False)]
        return self.from_partitions(handles, df.divisions if df.known_divisions else None)

    def _to_ray_objects(self, handles: Sequence[Handle]) -> list[Any]:
        scheduler = self.dask_tasks.scheduler
        return scheduler.objects(handles) if isinstance(scheduler, OnRay) else super()._to_ray_objects(handles)

    def _from_ray_objects(self, objects: Sequence[Any]) -> list[Handle]:
        scheduler = self.dask_tasks.scheduler
        return scheduler.handles(objects) if isinstance(scheduler, OnRay) else super()._from_ray_objects(objects)


def dask_engine_for(engine: DataFrameEngine) -> DaskEngine:
    """An engine on the scheduler where a Dask frame that is given to `engine` may live."""
    tasks = DaskTasks.for_frames_given_to(engine)
    if isinstance(engine, DaskEngine) and tasks is engine.dask_tasks:
        return engine
    return DaskEngine(use_ray=False, address=users_client())


def _is_default_until_closed(engine: DaskEngine) -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    stack.enter_context(engine.dask_tasks.as_default())
    return stack


def _lies_within(low: Any, high: Any, partition: Any) -> bool:
    try:
        return not len(partition) or bool(low <= partition.index.min() and partition.index.max() <= high)
    except TypeError:
        return False


def _joined(*pieces: pd.Series) -> pd.Series:
    return pd.concat(pieces)


def _has_index(piece: pd.Series, index: pd.Index) -> bool:
    return piece.index.equals(index)


def _frame_of(names: list[Any], index: pd.Index, *columns: Any) -> pd.DataFrame:
    frame = pd.DataFrame(index=index)
    for name, column in zip(names, columns, strict=True):
        frame[name] = column
    return frame


def _outline(partition: Any) -> tuple[int, Any]:
    return len(partition), partition.iloc[:0].copy()


def _numbered(start: int, partition: Any) -> Any:
    return partition.set_axis(pd.RangeIndex(start, start + len(partition)))
