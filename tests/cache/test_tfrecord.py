"""The TFRecord cache, held to Parquet and to TensorFlow's own reader."""

import io

import numpy as np
import pytest

from feedline._storage import Location
from feedline._storage.tfrecord._framing import crc32c
from feedline.cache._layout import Layout
from feedline.cache._tfrecord import TFRecordFormat
from feedline.preprocessing import TensorSpec
from tests.cache.tables import CONFIG, frame, prepare
from tests.every_type import every_type


def bitwise_crc32c(data):
    state = 0xFFFFFFFF
    for octet in data:
        state ^= octet
        for _ in range(8):
            state = state >> 1 ^ 0x82F63B78 * (state & 1)
    return state ^ 0xFFFFFFFF


def test_checksums_of_every_length_are_the_standard_ones():
    assert bitwise_crc32c(b"123456789") == 0xE3069283
    random = np.random.default_rng(0)
    data = random.integers(256, size=20_000, dtype=np.uint8)
    lengths = np.array([*range(131), 1023, 1024, 1025, 16_384, 16_385])
    starts = random.integers(len(data) - lengths)
    starts[[1, 70]] = 0
    expected = [bitwise_crc32c(data[start : start + n].tobytes()) for start, n in zip(starts, lengths, strict=True)]
    assert crc32c(data, starts, starts + lengths).tolist() == expected


def test_every_backend_gives_parquets_digest_and_batches(make_backend, local):
    table = frame(2000)
    expected, data = local.preprocess(table, CONFIG), make_backend(cache_format="tfrecord").preprocess(table, CONFIG)
    assert data.digest == expected.digest
    options = {"seed": 3, "epoch": 1, "rank": 1, "world_size": 2}
    np.testing.assert_equal(list(data.train.batches(64, **options)), list(expected.train.batches(64, **options)))


def test_tensorflow_parses_every_feature_type(tmp_path, local):
    import tensorflow as tf

    table, config = every_type(tmp_path)
    data = prepare(table, tmp_path / "cache", config, cache_format="tfrecord")
    assert data.digest == local.preprocess(table, config).digest
    (expected,) = data.train.batches(len(table), shuffle=False)
    records = list(tf.data.TFRecordDataset(sorted(map(str, tmp_path.glob("cache/*/*/train-*.tfrecord")))))
    features = {name: tf.io.FixedLenFeature(tensor.shape[1:], tensor.dtype) for name, tensor in expected.items()}
    parsed = {name: tensor.numpy() for name, tensor in tf.io.parse_example(records, features).items()}
    assert parsed["image"].max() > 200, "pixels are stored before they are normalised"
    parsed["image"] = next(each for each in data.preprocessor.features if each.name == "image").load(parsed["image"])
    np.testing.assert_equal(parsed, expected)
    assert set(tf.train.Example.FromString(records[0].numpy()).features.feature) == set(expected)


@pytest.mark.parametrize(
    ("values", "delivered", "kind"),
    [
        (np.array([0, 127, 128, 2**63 - 1, -(2**63), -1]), "int64", "int64_list"),
        (np.array([[-128, 127], [0, 1]], np.int8), "int64", "int64_list"),
        (np.array([True, False]), "bool", "int64_list"),
        (np.array([2**24 + 1], np.int32), "float32", "int64_list"),
        (np.array([0, 1], np.int8), "float32", "float_list"),
        (np.array([np.nan, -0.0, np.inf, 1e-45], np.float32), "float32", "float_list"),
        (np.arange(60_000, dtype=np.float32).reshape(2, 3, -1), "float32", "float_list"),
        (np.array([[0.1, 1e300]]), "float64", "bytes_list"),
    ],
)
def test_no_value_is_lost(values, delivered, kind, tmp_path):
    import tensorflow as tf

    row, shape = {"__row__": TensorSpec("int64")}, values.shape[1:]
    layout = Layout({"é": TensorSpec(values.dtype.name, shape)} | row, {"é": TensorSpec(delivered, shape)} | row)
    groups = [{"é": part, "__row__": np.arange(len(part))} for part in (values[:1], values)]
    sink, file = io.BytesIO(), tmp_path / "values.tfrecord"
    index = TFRecordFormat().write(sink, groups, layout)
    file.write_bytes(sink.getvalue())
    reader = TFRecordFormat().open(Location.of(file), sink.tell(), index, layout)
    assert [layout.checksum(reader.read(group)) for group in (0, 1)] == list(map(layout.checksum, groups))

    for record, expected in zip(tf.data.TFRecordDataset(str(file)).skip(1), values, strict=True):
        found = list(getattr(tf.train.Example.FromString(record.numpy()).features.feature["é"], kind).value)
        np.testing.assert_array_equal(found, [expected.tobytes()] if kind == "bytes_list" else np.ravel(expected))
