"""One worker's rows of a table, behind the interface of Ray Train's data set shards."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._support.extras import require
from feedline._support.messages import unknown
from feedline._support.options import check_whole
from feedline.errors import ConfigError, DataError
from feedline.loader._order import Selection, share_sizes
from feedline.loader._tables import Run, SharedTable, column_array, numbers
from feedline.loader._tensorflow import without_auto_shard
from feedline.preprocessing import ROW

Columns = Sequence[str] | Sequence[Sequence[str]] | Mapping[str, Sequence[str]]
"""Names, or a list or dict of lists of names for a model with several inputs."""

_FORMATS = {"pandas": "pandas", "native": "pandas", "numpy": "numpy", "default": "numpy", "pyarrow": "pyarrow"}


@dataclass(frozen=True, repr=False)
class Shard:
    """Every `world_size`-th row of an epoch, starting at `rank`.

    So the workers' k-th batches together are the k-th batch of one worker whose batches are as many times larger.
    """

    table: SharedTable
    rank: int
    world_size: int
    seed_and_epoch: tuple[int, int] | None = None

    def __repr__(self) -> str:
        return f"<Shard {self.rank} of {self.world_size}: {self.count():,} rows>"

    def count(self) -> int:
        return int(share_sizes(len(self.table), self.world_size)[self.rank])

    def schema(self) -> pa.Schema:
        return self.table.schema

    def iter_epochs(self, max_epoch: int = -1, *, seed: int = 0, start_epoch: int = 0) -> Iterator[Shard]:
        """A shard for each epoch, each from a new shuffle of all workers' rows.

        Args:
            max_epoch: The epoch before which to stop. By default there is no end.
            seed: With the epoch, decides the order.
            start_epoch: The first to give, as after a restart.
        """
        epochs = itertools.count(start_epoch) if max_epoch < 0 else range(start_epoch, max_epoch)
        return (replace(self, seed_and_epoch=(seed, epoch)) for epoch in epochs)

    def iter_rows(self, *, prefetch_blocks: int = 0) -> Iterator[dict[str, Any]]:
        """Each row as a dict of plain values. Ranks may differ by one row.

        Args:
            prefetch_blocks: Has no effect.
        """
        runs = self.table.runs(self._order(), range(self.count()), 1)
        return (row for run, _ in runs for batch in run.to_batches(1024) for row in batch.to_pylist())

    def iter_batches(
        self,
        batch_size: int | None = 256,
        batch_format: str = "pandas",
        drop_last: bool = False,
        *,
        prefetch_blocks: int = 0,
    ) -> Iterator[Any]:
        """This worker's batches. Every rank gets as many, and none is empty.

        Args:
            batch_size: Rows in each of this worker's batches, or None for all.
            batch_format: "pandas" for frames, "numpy" for dicts of arrays, or "pyarrow" for tables.
            drop_last: Whether to leave out the rows that fill no whole batch on every rank.
            prefetch_blocks: Has no effect.
        """
        if batch_format not in _FORMATS:
            raise ConfigError(unknown("batch_format", batch_format, _FORMATS))
        sizes = self._sizes(batch_size, drop_last)
        if _FORMATS[batch_format] == "numpy":
            return self._batches(sizes, batch_size, _arrays)
        if batch_format == "pyarrow":
            return self._batches(sizes, batch_size, None)
        return (rows.reset_index(drop=True) for rows in self._batches(sizes, batch_size, pa.Table.to_pandas))

    def to_torch(
        self,
        *,
        label_column: str | None = None,
        feature_columns: Columns | None = None,
        label_column_dtype: Any = None,
        feature_column_dtypes: Any = None,
        batch_size: int | None = 1,
        drop_last: bool = False,
        unsqueeze_label_tensor: bool = True,
        prefetch_blocks: int = 0,
    ) -> Any:
        """An `IterableDataset` of (features, label), shaped (rows, columns) and (rows, 1).

        Args:
            label_column: The column to predict, if any.
            feature_columns: Names, or a list or dict of lists of names for several inputs. By default, all others.
            label_column_dtype: A torch type. By default, the column's own.
            feature_column_dtypes: One torch type, or a list or dict like `feature_columns`.
            batch_size: Rows in each of this worker's batches, or None for all.
            drop_last: Whether to leave out the rows that fill no whole batch on every rank.
            unsqueeze_label_tensor: If false, labels are shaped (rows,).
            prefetch_blocks: Has no effect.
        """
        require("torch", "torch")
        from feedline.loader._shard_tensors import ShardBatches, tensors

        features, sizes = self._features(feature_columns, label_column), self._sizes(batch_size, drop_last)
        convert = partial(
            tensors, features, feature_column_dtypes, label_column, label_column_dtype, unsqueeze_label_tensor
        )
        return ShardBatches(partial(self._batches, sizes, batch_size, convert), len(sizes))

    def to_tf(
        self,
        *,
        output_signature: Any,
        label_column: str | None = None,
        feature_columns: Columns | None = None,
        batch_size: int | None = 1,
        drop_last: bool = False,
        prefetch_blocks: int = 0,
    ) -> Any:
        """A `tf.data.Dataset` of (features, label), or without a label of features.

        Args:
            output_signature: A `TensorSpec` for each, which gives its shape and type.
            label_column: The column to predict, if any.
            feature_columns: Names, or a list or dict of lists of names for several inputs. By default, all others.
            batch_size: Rows in each of this worker's batches, or None for all.
            drop_last: Whether to leave out the rows that fill no whole batch on every rank.
            prefetch_blocks: Has no effect.
        """
        tf = require("tensorflow", "tensorflow")
        features, sizes = self._features(feature_columns, label_column), self._sizes(batch_size, drop_last)
        groups = list(features.values()) if isinstance(features, dict) else features
        groups = [groups] if isinstance(groups[0], str) else groups
        groups = [*groups, [label_column]] if label_column else groups
        signature = tuple(output_signature) if isinstance(output_signature, list) else output_signature
        if isinstance(features, dict):  # TensorFlow takes a dict's values in the order of its sorted keys.
            groups[: len(features)] = [features[key] for key in sorted(features)]
        specs = tf.nest.flatten(signature)
        if len(specs) != len(groups):
            raise ConfigError(
                f"output_signature has {len(specs)} TensorSpec(s), but the features and label make {len(groups)}."
            )

        def convert(run: pa.Table) -> list[np.ndarray]:
            arrays = [_matrix(run, names) for names in groups]
            if label_column and arrays[-1].shape[1] == 1:  # A spec that leaves the shape open gets (rows,).
                arrays[-1] = arrays[-1][:, 0]
            return list(map(_fitted, arrays, specs))

        dataset = tf.data.Dataset.from_generator(
            lambda: (tf.nest.pack_sequence_as(signature, batch) for batch in self._batches(sizes, batch_size, convert)),
            output_signature=signature,
        )
        return without_auto_shard(dataset.apply(tf.data.experimental.assert_cardinality(len(sizes))))

    def _features(self, columns: Any, label: str | None) -> Any:
        """The checked feature columns, in lists: by default all but the label."""
        known = self.table.schema.names
        if isinstance(columns, Mapping):
            return {key: self._features(names, label) for key, names in columns.items()}
        columns = [columns] if isinstance(columns, str) else columns
        columns = [name for name in known if name not in (label, ROW)] if columns is None else list(columns)
        if not columns:
            raise ConfigError("There are no feature columns. Name at least one in feature_columns.")
        if not isinstance(columns[0], str):
            return [self._features(names, label) for names in columns]
        for name in [*columns, label] if label else columns:
            if name not in known:
                raise DataError(unknown("column", name, known))
        return columns

    def _sizes(self, batch_size: int | None, drop_last: bool) -> np.ndarray:
        """The rows in each of this rank's batches."""
        counts = share_sizes(len(self.table), self.world_size)
        most, fewest = int(counts[0]), int(counts[-1])
        if batch_size is None:
            batch_size, drop_last = max(most, 1), False
        check_whole("batch_size", batch_size, least=1)
        if drop_last:
            return np.full(fewest // batch_size, batch_size)
        steps = -(-most // batch_size)
        if fewest < steps:
            raise DataError(
                f"{len(self.table):,} rows cannot give each of {self.world_size} workers {steps:,} batch(es) of 1 to "
                f"{batch_size} rows. Pass drop_last=True to leave out the last {len(self.table) % self.world_size} "
                "row(s), or use " + ("a larger batch_size." if fewest else "fewer workers.")
            )
        # A rank that is one row short of a last batch takes it from the batch before.
        ends = np.minimum(np.arange(1, steps + 1) * batch_size, self.count() - np.arange(steps)[::-1])
        return np.diff(ends, prepend=0)

    def _batches(self, sizes: np.ndarray, batch_size: int | None, convert: Callable[[pa.Table], Any] | None) -> Any:
        return self.table.cut(self._runs(sizes.tolist(), batch_size or max(1, self.count())), convert)

    def _order(self) -> Selection:
        return Selection.of(self.table.order(self.seed_and_epoch), range(self.rank, len(self.table), self.world_size))

    def _runs(self, sizes: list[int], batch_size: int) -> Iterator[Run]:
        """Full batches are read, of which the last may be cut in two."""
        left = steps = -(-sum(sizes) // batch_size)
        for rows, lengths in self.table.runs(self._order(), range(steps), batch_size):
            left -= len(lengths)
            yield rows, lengths if left else lengths[:-1] + sizes[steps - 1 :]


def _matrix(run: pa.Table, names: Sequence[str]) -> np.ndarray:
    return np.concatenate([numbers(run, name).reshape(len(run), -1) for name in names], axis=1)


def _fitted(values: np.ndarray, spec: Any) -> np.ndarray:
    shape = None if spec.shape.rank is None else [-1 if size is None else size for size in spec.shape[1:]]
    try:
        values = values if shape is None else values.reshape(len(values), *shape)
    except ValueError:
        raise ConfigError(
            f"output_signature has the shape {spec.shape} for {math.prod(values.shape[1:])} value(s) a row."
        ) from None
    return values.astype(spec.dtype.as_numpy_dtype, copy=False)


def _arrays(run: pa.Table) -> dict[str, np.ndarray]:
    return {name: np.require(column_array(run[name]), requirements="W") for name in run.column_names}
