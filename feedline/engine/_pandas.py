"""Pandas, with the pipeline's tasks on threads. Arrow and NumPy release the GIL, so threads are enough."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from typing import Any

import pandas as pd

from feedline._execution import Handle, OnDone
from feedline.engine._base import DataFrameEngine, Frame, register_engine


@register_engine("pandas")
class PandasEngine(DataFrameEngine):
    """Pandas frames, with the tasks on this process's threads.

    Args:
        parallelism: Into how many partitions work is divided. By default one for each CPU.
    """

    partitioned = False
    in_process = True
    _pool: ThreadPoolExecutor | None = None
    _pool_pid = 0

    def __getstate__(self) -> dict[str, Any]:
        return {"_parallelism": self._parallelism}

    def stop(self) -> None:
        if self._pool is not None and self._pool_pid == os.getpid():
            self._pool.shutdown(cancel_futures=True)
        self._pool = None
        self.ray_tasks.close()

    def set_parallelism(self, parallelism: int | None) -> None:
        super().set_parallelism(parallelism)
        self._pool = None

    def submit(self, fn: Callable[..., Any], *inputs: Handle) -> Handle:
        if self._pool is None or self._pool_pid != os.getpid():  # A forked child has none of the pool's threads.
            self._pool, self._pool_pid = ThreadPoolExecutor(min(self.parallelism, self.cpus), "feedline"), os.getpid()
        # Tasks start in the order given, so one that waits for its inputs never waits for its own thread.
        return self._pool.submit(lambda: fn(*(future.result() for future in inputs)))

    def gather(self, handles: Sequence[Handle], on_done: OnDone = None) -> list[Any]:
        positions = {future: index for index, future in enumerate(handles)}
        try:
            for future in as_completed(positions):
                result = future.result()
                if on_done:
                    on_done(positions[future], result)
        except BaseException:
            wait([future for future in reversed(positions) if not future.cancel()])
            raise
        return [future.result() for future in handles]

    @property
    def df_lib(self) -> Any:
        return pd

    def from_pandas(self, df: pd.DataFrame | pd.Series) -> Frame:
        return df

    def compute(self, data: Any) -> Any:
        return data

    def partitions(self, df: Frame) -> list[Handle]:
        whole: Future[Frame] = Future()
        whole.set_result(df)
        return [whole]

    def from_partitions(self, handles: Sequence[Handle]) -> Frame:
        parts = self.gather(handles)
        parts = [part for part in parts if len(part)] or parts[:1]
        return parts[0] if len(parts) == 1 else pd.concat(parts)

    def map_partitions(self, series: Frame, map_fn: Callable[[Any], Any], meta: Any = None) -> Frame:
        return map_fn(series)

    def reduce_objects(self, series: Frame, reduce_fn: Callable[[pd.Series], Any]) -> Any:
        return reduce_fn(series)


@contextlib.contextmanager
def on_threads() -> Iterator[PandasEngine]:
    """An engine for one job that has no backend."""
    engine = PandasEngine()
    try:
        yield engine
    finally:
        engine.stop()
