"""Modin's frames as Ray objects. This is the one module that touches Modin's non-public API."""

from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any

import pandas as pd

from feedline._execution._ray_tasks import RayTasks
from feedline._execution._tasks import Handle
from feedline._support.extras import require


def start(tasks: RayTasks) -> None:
    """Have Modin run on the Ray that `tasks` uses."""
    require("modin", "modin")
    # Connected first, or Modin starts a Ray of its own that listens on every interface.
    tasks.connect()
    _send_functions_by_value()
    require("modin.config", "modin").Engine.put("Ray")


def partition_api(tasks: RayTasks) -> Any:
    """The module of Modin's `unwrap_partitions` and `from_partitions`."""
    start(tasks)
    return require("modin.distributed.dataframe.pandas", "modin")


def partitions(tasks: RayTasks, frame: Any) -> list[Handle]:
    """A Modin frame's rows in order, as tasks that each give a pandas frame."""
    unwrap = partition_api(tasks).unwrap_partitions
    if frame.empty:  # Modin keeps no partitions for it
        return [tasks.connect().put(frame.modin.to_pandas())]
    return [tasks.submit(partial(_side_by_side, frame.columns), *row) for row in unwrap(frame)]


def _side_by_side(columns: pd.Index, *blocks: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(blocks, axis=1).set_axis(columns, axis=1)


@cache
def _send_functions_by_value() -> None:
    """Modin would put its own functions in Ray's object store, and go on using them after that cluster has ended."""
    wrapper = require("modin.core.execution.ray.common", "modin").RayWrapper
    put = wrapper.put

    def put_unless_small(data: Any, **options: Any) -> Any:
        function = data.__func__ if isinstance(data, MethodType) and isinstance(data.__self__, type) else data
        small = isinstance(function, FunctionType) and not (function.__closure__ and "<locals>" in data.__qualname__)
        return data if small else put(data, **options)

    wrapper.put = staticmethod(put_unless_small)
