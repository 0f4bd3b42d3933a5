"""One shuffled epoch of the encoded clicks' training rows, from disk, as torch tensors in batches of 1,024."""

from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import torch
import xxhash

from benchmarks import make_data
from benchmarks.clicks import ROWS, prepared
from feedline._execution.ray_cluster import connect

BATCH = 1024


def prepare(folder, rows=ROWS):
    yield
    prepared(rows)
    yield


def warmed(dataset):
    make_data.warmed(Path(dataset.stored.folder.path))
    return dataset


def _files(dataset):
    return [(dataset.stored.folder / file.name).path for file in dataset.stored.part.files]


def _epoch(dataset, batches):
    warmed(dataset)
    yield
    rows = sum(len(batch["label"]) for batch in batches())
    yield {"rows": rows}
    assert rows == len(dataset)


def feedline(folder, rows=ROWS):
    dataset = prepared(rows).train
    yield from _epoch(dataset, lambda: dataset.to_torch(BATCH))


def in_memory(folder, same_work=False):
    """The limit for a careful user: everything in memory, one gather for each column, then slices.

    With `same_work` it also hashes what it reads, and widens the tensors to the types that a model takes, as ours does.
    """
    dataset = prepared().train

    def batches():
        table = pq.read_table(_files(dataset))
        order = np.random.default_rng(0).permutation(len(table))
        data = {name: table[name].to_numpy() for name in table.column_names}
        for values in data.values() if same_work else ():
            xxhash.xxh3_64(values.data)
        types = {each.name: each.spec.dtype for each in dataset.preprocessor.features} if same_work else {}
        data = {name: values[order].astype(types.get(name, values.dtype), copy=False) for name, values in data.items()}
        for start in range(0, len(order), BATCH):
            yield {name: torch.from_numpy(values[start : start + BATCH]) for name, values in data.items()}

    yield from _epoch(dataset, batches)


def ray_data(folder):
    dataset = prepared().train
    with connect("local"):
        import ray.data

        ray.data.range(8).materialize()
        options = {"batch_size": BATCH, "local_shuffle_buffer_size": 100_000}
        yield from _epoch(dataset, lambda: ray.data.read_parquet(_files(dataset)).iter_torch_batches(**options))


def bytes_read(folder, rows, workers):
    """The most that each of these numbers of workers together ask the operating system for, over the cache's bytes."""
    dataset, process = prepared(rows).train, psutil.Process()
    yield
    shares = []
    for count in workers:
        before = process.io_counters().read_chars
        batches = (batch for rank in range(count) for batch in dataset.batches(BATCH, rank=rank, world_size=count))
        assert sum(len(batch["label"]) for batch in batches) == len(dataset)
        shares.append(
            (process.io_counters().read_chars - before) / sum(file.size for file in dataset.stored.part.files)
        )
    yield {"share": max(shares)}
