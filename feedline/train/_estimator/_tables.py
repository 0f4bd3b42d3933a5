"""A worker's batches of a table: the model's arguments and then the target, as tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._support import randomness
from feedline._support.hashing import derive_key
from feedline._support.nested import count_rows
from feedline._support.torch import Tensor, nn, torch
from feedline.errors import ConfigError, DataError
from feedline.loader import EpochOrder, Selection, SharedTable, numbers, share_sizes
from feedline.train._estimator._batches import as_floats, float_type, map_tensors
from feedline.train._estimator._columns import Columns
from feedline.train._estimator._runner import EstimatorRunner

_WORKER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
)
"""The options of a `DataLoader` that say how batches are made, not which."""


class TableBatches:
    """Only training shuffles or drops rows. In prediction each worker takes a run of rows, without labels."""

    def __init__(
        self, runner: EstimatorRunner, table: SharedTable, columns: Columns, batch_size: int, phase: str
    ) -> None:
        self._runner, self._table, self._columns, self._phase = runner, table, columns, phase
        self._batch_size, self._share = batch_size, -(-batch_size // runner.size)
        self._ordering: dict[Any, Any] = runner.config if phase == "train" else {"shuffle": False}
        self._floats = float_type(runner.model)
        self._looks_up = any(isinstance(each, nn.Embedding | nn.EmbeddingBag) for each in runner.model.modules())
        features = len(columns.features or ())
        if self._ordering.get("batch_sampler") is not None:
            raise ConfigError("A table's batches come from batch_size. For a batch_sampler, pass a loader creator.")
        if not columns.are_arguments and 1 < (runner.arity or 0) > features:
            raise ConfigError(f"The model's forward takes {runner.arity} arguments, but feature_cols has {features}.")

    def __len__(self) -> int:
        if self._phase == "pred":
            return int(share_sizes(self._table.steps(self._share), self._runner.size)[self._runner.rank])
        sampler = self._ordering.get("sampler")
        steps, rest = divmod(len(self._table if sampler is None else sampler), self._batch_size)
        return steps + bool(rest and not self._ordering.get("drop_last"))

    def __iter__(self) -> Iterator[Any]:
        runner, config = self._runner, self._runner.config
        if self._phase == "pred":
            batches = self._table.scan(self._share, runner.rank, runner.size, self._tensors)
        else:
            order, steps = self._order(), range(len(self))
            batches = self._table.read(order, steps, self._batch_size, runner.rank, runner.size, self._tensors)
        collate = config.get("collate_fn")
        options = {name: config[name] for name in _WORKER_OPTIONS if name in config}
        if not (collate or options):
            return batches
        # Rows are read here, since a forked process cannot reach Ray, and go to the loader's processes as its keys.
        finish = partial(_collated_without_labels if self._phase == "pred" else _collated, collate, self._floats)
        return iter(
            torch.utils.data.DataLoader(_Echo(), batch_size=None, sampler=batches, collate_fn=finish, **options)
        )

    def _order(self) -> EpochOrder:
        seed, epoch = self._runner.seed, self._runner.epochs
        if (sampler := self._ordering.get("sampler")) is None:
            return self._table.order((seed, epoch) if self._ordering.get("shuffle", True) else None)
        with randomness.seeded(derive_key("order", seed, epoch)):
            rows = np.array(list(sampler), np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self._table):
            raise ConfigError(f"The config's sampler chooses rows beyond the data's {len(self._table):,}.")
        return Selection.of(self._table.order(None), rows)

    def _tensors(self, rows: pa.Table) -> list[Any]:
        columns = self._columns
        features: list[Any] = [self._tensor(rows, name) for name in columns.features or ()]
        if columns.keys:
            features = [dict(zip(columns.keys, features, strict=True))]
        elif not columns.are_arguments:
            features = self._arguments(features)
        if not columns.labels:
            return features
        if gaps := [name for name in columns.labels if rows[name].null_count]:
            raise DataError(f"The label column {gaps[0]!r} has missing values. Drop or fill those rows first.")
        labels = [self._tensor(rows, name) for name in columns.labels]
        return [*features, labels[0] if len(labels) == 1 else labels]

    def _tensor(self, rows: pa.Table, name: str) -> Tensor:
        values = numbers(rows, name)
        return torch.tensor(values, dtype=self._floats if values.dtype.kind == "f" else None)

    def _arguments(self, columns: list[Tensor]) -> list[Tensor]:
        """Whole numbers stay whole only for a model with embeddings to look them up in."""
        joining = self._runner.arity == 1 or (self._runner.arity is None and len(columns) == 1)
        whole = self._looks_up and not (joining and any(each.is_floating_point() for each in columns))
        columns = [each.long() if whole and not each.is_floating_point() else each.to(self._floats) for each in columns]
        if not joining or (len(columns) == 1 and columns[0].ndim > 1):
            return columns
        return [torch.cat([each.reshape(len(each), -1) for each in columns], dim=1)]


class _Echo(torch.utils.data.Dataset):
    def __getitem__(self, batch: Any) -> Any:
        return batch


def _collated(collate: Callable[[list[Any]], Any] | None, floats: torch.dtype, batch: list[Any]) -> Any:
    """A `collate_fn` gets a list of (x, y) in NumPy, where x is a tuple if the model takes several."""
    if collate is None or not (rows := count_rows(batch)):
        return batch
    pair = (batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1])
    return as_floats(collate([map_tensors(partial(_row, row), pair) for row in range(rows)]), floats)


def _collated_without_labels(collate: Callable[[list[Any]], Any] | None, floats: torch.dtype, batch: list[Any]) -> Any:
    """The features must go through the `collate_fn` as they did in training, and it expects labels."""
    if collate is None:
        return batch
    reorders, places = False, torch.arange(count_rows(batch))
    with contextlib.suppress(Exception):  # It may take no such labels, which shows nothing.
        after = _collated(collate, floats, [*batch, places])[-1].flatten().long()
        reorders = after.sort().values.equal(places) and not after.equal(places)
    if reorders:
        raise ConfigError("The config's collate_fn reorders a batch, so predictions would not stay with their rows.")
    try:
        return list(_collated(collate, floats, [*batch, torch.zeros(count_rows(batch), dtype=torch.int64)])[:-1])
    except Exception as error:
        raise ConfigError(f"In predict, the config's collate_fn gets 0 for each label. It raised {error!r}.") from error


def _row(row: int, tensor: Tensor) -> Any:
    return tensor.numpy()[row]
