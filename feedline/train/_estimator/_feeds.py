"""The driver's side of the estimator's data: whatever the user gave, as something that workers can open."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from feedline._support.messages import listed, unknown
from feedline._table import to_arrow, unify
from feedline.errors import ConfigError, DataError
from feedline.loader import SharedTable, share, share_sizes
from feedline.preprocessing import tensor_column
from feedline.sources import normalize_name
from feedline.train._estimator._columns import Columns
from feedline.train._estimator._xshards import XShards, count_rows


class Feed(Protocol):
    """Data on its way to the workers."""

    def open(self, runner: Any, phase: str, draw: int = 0) -> Iterable[Any]:
        """This worker's batches for "train", "val" or "pred", to be iterated once an epoch. All call it at once."""


@dataclass(frozen=True)
class CreatorFeed:
    creator: Callable[..., Any]
    batch_size: int

    def open(self, runner: Any, phase: str, draw: int = 0) -> Iterable[Any]:
        from feedline.loader.torch import create_loader, deal_loader

        handed = max(1, int(share_sizes(self.batch_size, runner.size)[runner.rank]))
        phase = "train" if phase == "train" else "val"
        setattr(runner, f"{phase}_loader", loader := create_loader(runner, phase, self.creator, handed, draw=draw))
        return deal_loader(runner, loader, handed=handed, batch_size=self.batch_size)


@dataclass(frozen=True)
class TableFeed:
    table: SharedTable
    columns: Columns
    batch_size: int

    def open(self, runner: Any, phase: str, draw: int = 0) -> Iterable[Any]:
        from feedline.train._estimator._tables import TableBatches

        return TableBatches(runner, self.table, self.columns, self.batch_size, phase)


def is_creator(data: Any) -> bool:
    return callable(data) and not hasattr(data, "columns")


@contextlib.contextmanager
def feeding(
    data: Any, columns: Columns, batch_size: int, *, labelled: bool = True
) -> Iterator[CreatorFeed | TableFeed]:
    """Only the columns in use are read."""
    if is_creator(data):
        yield CreatorFeed(data, batch_size)
        return
    if hasattr(data, "batch_sampler"):
        raise ConfigError(
            "Each worker makes its own DataLoader. Pass a function of (config, batch_size) that returns it."
        )
    if isinstance(data, XShards):
        data, columns = _from_shards(data, columns, labelled)
    columns = columns.or_those_of(data)
    if labelled and not columns.labels:
        raise ConfigError("Say which column the model is to predict, with label_cols.")
    labels = list(columns.labels or ()) if labelled else []
    wanted = [*columns.features, *labels] if columns.features else None
    with share(data, wanted) as table:
        if not len(table):
            raise DataError("The data has no rows.")
        known = table.schema.names
        labels = [_matched(name, known) for name in labels]
        others = [name for name in known if name not in (*labels, *(columns.labels or ()))]
        features = [_matched(name, known) for name in columns.features or others]
        if not features:
            raise ConfigError("There are no feature columns. Name at least one in feature_cols.")
        yield TableFeed(table, Columns(features, labels, columns.are_arguments, columns.keys), batch_size)


def _matched(name: str, known: list[str]) -> str:
    """As a source matches it."""
    alike = [name] if name in known else [each for each in known if normalize_name(each) == normalize_name(name)]
    if len(alike) != 1:
        raise DataError(unknown("column", name, known))
    return alike[0]


def _from_shards(shards: XShards, columns: Columns, labelled: bool) -> tuple[pa.Table, Columns]:
    if not (partitions := [each for each in shards.collect() if count_rows(each)]):
        raise DataError("The XShards have no rows.")
    first = partitions[0]
    if isinstance(first, pd.DataFrame):
        wanted = {normalize_name(name) for name in (*(columns.features or ()), *(columns.labels or ()))}
        # Only to spare the conversion of columns that are not used; a wrong name is reported later.
        names = [str(name) for name in first.columns]
        used = [name for name in names if normalize_name(name) in wanted]
        chosen = used if columns.features and len(used) == len(wanted) else names
        return unify([to_arrow(each, chosen) for each in partitions]), columns
    if not isinstance(first, Mapping):
        raise ConfigError(
            f'The estimator takes XShards of frames or of {{"x": ..., "y": ...}}, not of {type(first).__name__}. '
            "Change them with transform_shard."
        )
    if "x" not in first and columns.features:
        return unify([_as_table(each) for each in partitions]), columns
    keys = ["x", "y"] if labelled else ["x"]
    if missing := [key for key in keys if any(key not in each for each in partitions)]:
        raise DataError(f"Each partition of the XShards needs the key {missing[0]!r}; the first has {listed(first)}.")
    tables = [
        _as_table({name: array for key in keys for name, array in _parts(each, key).items()}) for each in partitions
    ]
    features, labels = list(_parts(first, "x")), list(_parts(first, "y")) if labelled else None
    return unify(tables), Columns(features, labels, True, list(first["x"]) if isinstance(first["x"], Mapping) else None)


def _parts(partition: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = partition[key]
    if not isinstance(value, Mapping | list | tuple):
        return {key: value}
    return {f"{key}[{at!r}]": part for at, part in (value.items() if isinstance(value, Mapping) else enumerate(value))}


def _as_table(arrays: Mapping[str, Any]) -> pa.Table:
    return pa.table({str(name): tensor_column(np.asarray(array)) for name, array in arrays.items()})
