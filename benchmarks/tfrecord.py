"""Rows a second for TFRecord files of 20 encoded columns: ours, TensorFlow's parser, and the `tfrecord` package."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from feedline._storage import Location
from feedline.cache._layout import Layout, Tensors
from feedline.cache._tfrecord import TFRecordFormat
from feedline.preprocessing import TensorSpec
from feedline.sources import InProcess, open_files

ROWS = 200_000
_NUMBERS = [f"number_{index}" for index in range(10)]
_CATEGORIES = [f"category_{index}" for index in range(9)]
_SPECS = dict.fromkeys(_NUMBERS, TensorSpec("float32")) | dict.fromkeys([*_CATEGORIES, "__row__"], TensorSpec("int64"))
_LAYOUT = Layout(_SPECS, _SPECS)


def feedline_writes(folder: Path, rows: int = ROWS) -> float:
    groups = _groups(rows)
    return _rate(rows, lambda: _write(folder, groups))


def feedline_reads(folder: Path, rows: int = ROWS) -> float:
    """As the loader reads the cache, on one thread: the records' checksums, and then the group's own."""
    groups = _groups(rows)
    file, index = _write(folder, groups)
    reader = TFRecordFormat().open(Location.of(file), file.stat().st_size, index, _LAYOUT)
    return _rate(rows, lambda: [_LAYOUT.checksum(reader.read(group)) for group in range(len(groups))])


def feedline_reads_a_source(folder: Path, rows: int = ROWS) -> float:
    """With the parser for anyone's files, on one thread."""
    file, _ = _write(folder, _groups(rows))
    return _rate(rows, lambda: open_files(file).read(InProcess()))


def tensorflow_reads(folder: Path, rows: int = ROWS) -> float:
    """With every core."""
    import tensorflow as tf

    file, _ = _write(folder, _groups(rows))
    features = {name: tf.io.FixedLenFeature([], spec.dtype) for name, spec in _SPECS.items()}
    parse = functools.partial(tf.io.parse_example, features=features)
    batches = tf.data.TFRecordDataset(str(file)).batch(4096).map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    return _rate(rows, lambda: sum(1 for _ in batches))


def package_writes(folder: Path, rows: int = ROWS // 20) -> float:
    from tfrecord.writer import TFRecordWriter

    values = {name: tensor.tolist() for name, tensor in _columns(rows).items()}
    kinds = {name: "float" if name in _NUMBERS else "int" for name in values}

    def write() -> None:
        writer = TFRecordWriter(str(folder / "package.tfrecord"))
        for row in range(rows):
            writer.write({name: (column[row], kinds[name]) for name, column in values.items()})
        writer.close()

    return _rate(rows, write)


def _columns(rows: int) -> Tensors:
    random = np.random.default_rng(0)
    numbers = {name: random.standard_normal(rows, np.float32) for name in _NUMBERS}
    categories = {name: random.integers(4 ** (place + 1), size=rows) for place, name in enumerate(_CATEGORIES)}
    return numbers | categories | {"__row__": np.arange(rows)}


def _groups(rows: int) -> list[Tensors]:
    columns, edges = _columns(rows), [*range(0, rows, _LAYOUT.group_rows), rows]
    return [{name: tensor[start:stop] for name, tensor in columns.items()} for start, stop in itertools.pairwise(edges)]


def _write(folder: Path, groups: list[Tensors]) -> tuple[Path, list[int]]:
    with (folder / "feedline.tfrecord").open("wb") as sink:
        return folder / "feedline.tfrecord", TFRecordFormat().write(sink, groups, _LAYOUT)


def _rate(rows: int, work: Callable[[], object]) -> float:
    """Of the best of three runs."""
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return rows / min(seconds)


def job(folder: Path, timing: str) -> Iterator[dict[str, float] | None]:
    yield None
    yield {"microseconds": 1e6 / globals()[timing](folder)}
