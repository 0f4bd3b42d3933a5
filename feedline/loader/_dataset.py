"""One part of the prepared data, and the ways to read it."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._support.extras import require
from feedline._support.options import check_whole
from feedline.cache import StoredRows, Tensors
from feedline.errors import ConfigError
from feedline.loader._batcher import Batcher
from feedline.loader._lineage import Lineage, part_digest
from feedline.loader._order import EpochOrder, own_steps
from feedline.loader._stream import Cut, stream, views
from feedline.loader._tensorflow import without_auto_shard
from feedline.preprocessing import Preprocessor, tensor_column


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Rows in the cache. The object is small, and can be sent to any worker that can reach the cache.

    It comes from `backend.preprocess`, as the `train`, `validation` or `test` of the result.

    Attributes:
        name: Which of those three it is.
        preprocessor: What made its tensors.
        stored: Where its rows lie in the cache.
        trainer_defaults: The config's `trainer` section, with its `model`.
        lineage: Where the data came from, for a run to record.
    """

    name: str
    preprocessor: Preprocessor
    stored: StoredRows
    trainer_defaults: Mapping[str, Any] = field(default_factory=dict)
    lineage: Lineage | None = None

    def __len__(self) -> int:
        return int(self.stored.group_rows.sum())

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self):,} rows, {len(self.preprocessor.features)} features>"

    @property
    def digest(self) -> str:
        """Of the fitted statistics and this part's tensors."""
        return part_digest(self.preprocessor, self.stored.part.checksum)

    def steps(self, batch_size: int) -> int:
        """How many global batches an epoch has.

        Args:
            batch_size: Rows in a step, over all workers.
        """
        check_whole("batch_size", batch_size, least=1)
        return -(-len(self) // batch_size)

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        epoch: int = 0,
        rank: int = 0,
        world_size: int = 1,
        start_step: int = 0,
    ) -> Generator[Tensors, None, None]:
        """This rank's share of each global batch. Shares differ by one row at most, and may be empty.

        Step k holds the same rows for any `world_size`.

        Args:
            batch_size: Rows in a step, over all workers.
            shuffle: If false, rows come in source order.
            seed: With `epoch`, decides the order.
            epoch: Which epoch's order to take, from 0.
            rank: This worker's number, from 0.
            world_size: How many workers share each batch.
            start_step: The first step to give. The steps before it are not read.
        """
        check_whole("start_step", start_step, least=0)
        steps = range(start_step, self.steps(batch_size))
        return self.stream(steps, batch_size, (seed, epoch) if shuffle else None, rank, world_size)

    def scan(self, batch_size: int, rank: int = 0, world_size: int = 1) -> Generator[Tensors, None, None]:
        """This rank's own run of whole batches, in source order. For evaluation: ranks' steps are not equal.

        Args:
            batch_size: Rows in each of this worker's batches.
            rank: This worker's number, from 0.
            world_size: How many workers share the rows.
        """
        check_rank(rank, world_size)
        return self.stream(own_steps(self.steps(batch_size), rank, world_size), batch_size, None, 0, 1)

    def to_arrow(self) -> pa.Table:
        """All the rows in source order: a column for each feature, and `__row__`, the position in the source."""
        empty = {name: np.empty((0, *spec.shape), spec.dtype) for name, spec in self.stored.layout.delivered.items()}
        batches = list(self.scan(max(1, self.stored.layout.span_rows))) or [empty]
        return pa.table({name: tensor_column(np.concatenate([batch[name] for batch in batches])) for name in empty})

    def to_torch(self, batch_size: int = 128, **options: Any) -> Any:
        """`batches` as an `IterableDataset` of tensors, with `set_epoch` and `state_dict`.

        Give a `DataLoader` `batch_size=None`. Each pass takes the next epoch's order, until you choose an epoch.

        Args:
            batch_size: Rows in a step, over all workers.
            **options: Those of `batches`. `rank` and `world_size` default to those of `torch.distributed`.
        """
        require("torch", "torch")
        from feedline.loader.torch import TorchBatches

        return TorchBatches(self, batch_size, **options)

    def to_tf(self, batch_size: int = 128, **options: Any) -> Any:
        """`batches` as a `tf.data.Dataset` of dicts. It is already sharded, so TensorFlow is told not to.

        Args:
            batch_size: Rows in a step, over all workers.
            **options: Those of `batches`.
        """
        tf = require("tensorflow", "tensorflow")
        self.batches(batch_size, **options)  # a wrong argument is reported now, not from inside TensorFlow
        specs = self.stored.layout.delivered
        signature = {name: tf.TensorSpec((None, *spec.shape), spec.dtype) for name, spec in specs.items()}
        steps = max(0, self.steps(batch_size) - options.get("start_step", 0))
        dataset = tf.data.Dataset.from_generator(
            lambda: self.batches(batch_size, **options), output_signature=signature
        )
        return without_auto_shard(dataset.apply(tf.data.experimental.assert_cardinality(steps)))

    @contextlib.contextmanager
    def initialize_batcher(self, batch_size: int = 128, **options: Any) -> Iterator[Batcher]:
        """`batches` with Ludwig's interface.

        Args:
            batch_size: Rows in a step, over all workers.
            **options: Those of `batches`, or Ludwig's `should_shuffle`, `random_seed` and `ignore_last`.
        """
        aliases = {"should_shuffle": "shuffle", "random_seed": "seed"}
        batcher = Batcher(self, batch_size, **{aliases.get(name, name): value for name, value in options.items()})
        with contextlib.closing(batcher):
            yield batcher

    def stream(
        self,
        steps: range,
        batch_size: int,
        seed_and_epoch: tuple[int, int] | None,
        rank: int,
        world_size: int,
        cut: Cut = views,
    ) -> Generator[dict[str, Any], None, None]:
        """For training loops: `batches`, for any steps, with each tensor divided by `cut`.

        Args:
            steps: Which of the epoch's steps to give.
            batch_size: Rows in a step, over all workers.
            seed_and_epoch: What decides the order, or None for the source's.
            rank: This worker's number, from 0.
            world_size: How many workers share each batch.
            cut: Takes an array of several batches and their sizes, and gives the batches.
        """
        check_rank(rank, world_size)
        order = self.order(seed_and_epoch)
        return stream(self.stored, self.preprocessor.features, order, steps, batch_size, rank, world_size, cut)

    def order(self, seed_and_epoch: tuple[int, int] | None) -> EpochOrder:
        """For training loops: an epoch's order.

        Args:
            seed_and_epoch: What decides it, or None for the source's order.
        """
        if seed_and_epoch is None:
            return EpochOrder.unshuffled(self.stored.group_rows)
        return EpochOrder.shuffled(self.stored.group_rows, self.stored.part.lanes, *seed_and_epoch)


def check_rank(rank: int, world_size: int) -> None:
    check_whole("world_size", world_size, least=1)
    check_whole("rank", rank, least=0)
    if rank >= world_size:
        raise ConfigError(f"`rank` must be below `world_size` ({world_size}), but is {rank}.")
