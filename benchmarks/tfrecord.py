"""TFRecord files of 20 encoded columns: ours, TensorFlow's parser, and the `tfrecord` package.

Every reader checks the records' checksums and gives each column as NumPy arrays, which are compared with the originals.
"""

import functools
import itertools

import numpy as np

from feedline._storage import Location
from feedline.cache._layout import Layout
from feedline.cache._tfrecord import TFRecordFormat
from feedline.preprocessing import TensorSpec
from feedline.sources import InProcess, open_files

ROWS = 1_000_000
_NUMBERS = [f"number_{index}" for index in range(10)]
_CATEGORIES = [f"category_{index}" for index in range(9)]
_SPECS = dict.fromkeys(_NUMBERS, TensorSpec("float32")) | dict.fromkeys([*_CATEGORIES, "__row__"], TensorSpec("int64"))
_LAYOUT = Layout(_SPECS, _SPECS)


def feedline_writes(folder):
    groups, file = _groups(ROWS), folder / "written.tfrecord"
    yield
    _write(file, groups)
    yield {"rows": ROWS}
    _check([open_files(file).read(InProcess())], ROWS)


def package_writes(folder, rows=ROWS // 50):
    from tfrecord.writer import TFRecordWriter

    values, file = {name: tensor.tolist() for name, tensor in _columns(rows).items()}, folder / "written.tfrecord"
    kinds = {name: "float" if name in _NUMBERS else "int" for name in values}
    yield
    writer = TFRecordWriter(str(file))
    for row in range(rows):
        writer.write({name: (column[row], kinds[name]) for name, column in values.items()})
    writer.close()
    yield {"rows": rows}
    _check([open_files(file).read(InProcess())], rows)


def feedline_reads_the_cache(folder):
    """As the loader does, on one thread. It knows the records' layout, and checks each group's own checksum too."""
    groups, file = _groups(ROWS), folder / "written.tfrecord"
    index = _write(file, groups)
    expected = list(map(_LAYOUT.checksum, groups))
    yield
    reader = TFRecordFormat().open(Location.of(file), file.stat().st_size, index, _LAYOUT)
    batches = [reader.read(group) for group in range(len(groups))]
    assert list(map(_LAYOUT.checksum, batches)) == expected
    yield {"rows": ROWS}
    _check(batches, ROWS)


def feedline_reads_a_source(folder):
    """With the parser for anyone's files, and every core: the work that TensorFlow does."""
    from feedline import read

    _write(file := folder / "written.tfrecord", _groups(ROWS))
    yield
    table = read(file)
    batches = [{name: table[name].to_numpy() for name in _SPECS}]
    yield {"rows": ROWS}
    _check(batches, ROWS)


def tensorflow_reads(folder):
    """With every core."""
    import tensorflow as tf

    _write(file := folder / "written.tfrecord", _groups(ROWS))
    features = {name: tf.io.FixedLenFeature([], spec.dtype) for name, spec in _SPECS.items()}
    parse = functools.partial(tf.io.parse_example, features=features)
    dataset = tf.data.TFRecordDataset(str(file)).batch(4096).map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    yield
    batches = list(dataset.as_numpy_iterator())
    yield {"rows": ROWS}
    _check(batches, ROWS)


def _check(batches, rows):
    for name, tensor in _columns(rows).items():
        assert np.array_equal(np.concatenate([np.asarray(batch[name]) for batch in batches]), tensor), name


def _columns(rows):
    random = np.random.default_rng(0)
    numbers = {name: random.standard_normal(rows, np.float32) for name in _NUMBERS}
    categories = {name: random.integers(4 ** (place + 1), size=rows) for place, name in enumerate(_CATEGORIES)}
    return numbers | categories | {"__row__": np.arange(rows)}


def _groups(rows):
    columns, edges = _columns(rows), [*range(0, rows, _LAYOUT.group_rows), rows]
    return [{name: tensor[start:stop] for name, tensor in columns.items()} for start, stop in itertools.pairwise(edges)]


def _write(file, groups):
    with file.open("wb") as sink:
        return TFRecordFormat().write(sink, groups, _LAYOUT)
