"""Orca's partitioned collection."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from feedline._execution import RayTasks, local_cpus, ray_cluster
from feedline._support.options import check_whole
from feedline.errors import ConfigError, DataError
from feedline.loader import share_sizes


class XShards:
    """Partitions in order, held by the calling process. For more than fits there, use files, Spark or a Ray Dataset.

    Args:
        partitions: Each a pandas frame, or a dict of arrays such as `{"x": ..., "y": ...}`.
    """

    def __init__(self, partitions: Iterable[Any]) -> None:
        self._partitions = list(partitions)

    @staticmethod
    def partition(data: Any, num_shards: int | None = None) -> XShards:
        """Cut data into runs of rows.

        Args:
            data: A frame, an array, or a dict, list or tuple of arrays.
            num_shards: How many runs. By default, one for each core.
        """
        rows = count_rows(data)
        if num_shards is None:
            num_shards = max(1, min(rows, local_cpus()))
        check_whole("num_shards", num_shards, least=1)
        edges = itertools.pairwise([0, *np.cumsum(share_sizes(rows, num_shards)).tolist()])
        return XShards(_combined([data], partial(_cut, start, stop)) for start, stop in edges)

    def transform_shard(self, func: Callable[..., Any], *args: Any) -> XShards:
        """Change each partition: as Ray tasks while Ray is connected, and otherwise here.

        Args:
            func: Takes a copy of a partition, and returns the new one.
            *args: Its further arguments.
        """
        transform = partial(_transformed, func, args)
        if not ray_cluster.is_connected():
            return XShards(map(transform, self._partitions))
        with contextlib.closing(RayTasks()) as tasks:
            # Arrays come back as read-only views of Ray's memory, which may be gone before they are.
            return XShards(copy.deepcopy(tasks.map(transform, self._partitions)))

    def repartition(self, num_partitions: int) -> XShards:
        """The same rows, cut anew.

        Args:
            num_partitions: Into how many runs.
        """
        return XShards.partition(_combined(self._partitions, _joined), num_partitions)

    def collect(self) -> list[Any]:
        return list(self._partitions)

    def num_partitions(self) -> int:
        return len(self._partitions)

    def __len__(self) -> int:
        """The rows in all."""
        return sum(map(count_rows, self._partitions))

    def __repr__(self) -> str:
        return f"<XShards: {self.num_partitions()} partition(s)>"


def count_rows(data: Any) -> int:
    lengths = sorted(set(map(len, _arrays(data))))
    if len(lengths) > 1:
        raise DataError(f"The arrays of XShards must have one number of rows, but they have {lengths}.")
    return lengths[0] if lengths else 0


def _arrays(data: Any) -> Iterator[Any]:
    if _is_list_of_values(data) or getattr(data, "shape", None):
        yield data
    elif isinstance(data, Mapping | list | tuple):
        for item in data.values() if isinstance(data, Mapping) else data:
            yield from _arrays(item)
    else:
        raise ConfigError(
            f"XShards hold pandas frames, arrays, or dicts, lists or tuples of arrays, not a {type(data).__name__}."
        )


def _is_list_of_values(data: Any) -> bool:
    """Such as ids beside the arrays."""
    return isinstance(data, list) and bool(data) and isinstance(data[0], str | int | float)


def _combined(alike: list[Any], combine: Callable[[list[Any]], Any]) -> Any:
    """Structures of one layout as one, with `combine` of the arrays at each place."""
    first = alike[0]
    if isinstance(first, Mapping):
        return {key: _combined([each[key] for each in alike], combine) for key in first}
    if isinstance(first, list | tuple) and not any(map(_is_list_of_values, alike)):
        return type(first)(_combined(list(items), combine) for items in zip(*alike, strict=True))
    return combine(alike)


def _cut(start: int, stop: int, arrays: list[Any]) -> Any:
    return getattr(arrays[0], "iloc", arrays[0])[start:stop]


def _joined(arrays: list[Any]) -> Any:
    return pd.concat(arrays) if isinstance(arrays[0], pd.DataFrame | pd.Series) else np.concatenate(arrays)


def _transformed(func: Callable[..., Any], args: tuple[Any, ...], partition: Any) -> Any:
    # A copy, since functions written for Orca change their partition in place.
    return func(copy.deepcopy(partition), *args)
