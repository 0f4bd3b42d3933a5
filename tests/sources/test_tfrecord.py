"""TFRecord files that TensorFlow wrote."""

import numpy as np
import pyarrow as pa
import pytest

import feedline
from feedline.errors import DataError
from feedline.sources import InProcess, open_files
from feedline.sources._readers import _tfrecord


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture
def write(tf, tmp_path):
    def feature(value):
        values = value if isinstance(value, list) else [value]
        values = [each.encode() if isinstance(each, str) else each for each in values]
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0]) if values else int]
        return {kind: {"value": values}}

    def write(rows, name="table.tfrecord", compression=""):
        with tf.io.TFRecordWriter(str(tmp_path / name), compression) as writer:
            for row in rows:
                if isinstance(row, dict):
                    features = {key: feature(value) for key, value in row.items() if value is not None}
                    row = tf.train.Example(features={"feature": features}).SerializeToString()
                writer.write(row)
        return tmp_path / name

    return write


ROWS = [
    {
        "id": 2**63 - 1,
        "name": "東京",
        "raw": b"\xff\0",
        "score": 0.5,
        "tags": ["a", ""],
        "ids": [1, -300],
        "v": [1.5, 2.0],
    },
    {"id": -1, "name": None, "raw": b"ok", "score": None, "tags": ["b"], "ids": [], "v": None},
    dict.fromkeys(["id", "name", "raw", "score", "tags", "ids", "v"]),
    {"id": 0, "name": "", "raw": b"", "score": -2.0, "tags": None, "ids": [128] * 200, "v": [3.0]},
]


@pytest.mark.parametrize(
    ("name", "compression"),
    [
        ("a.tfrecord", ""),
        ("train-00000-of-00001", ""),
        ("a.tfrecords.gz", "GZIP"),
        ("a.tfrecord", "GZIP"),
        ("a.tfrec", "ZLIB"),
        ("train.tfrecord-00000-of-00001", "GZIP"),
    ],
)
def test_every_kind_of_feature_is_read_as_written(write, name, compression):
    table = feedline.read(write(ROWS, name, compression))
    assert table.to_pylist() == ROWS
    assert table.column_names == sorted(ROWS[0])
    assert table.select(["id", "name", "raw", "score"]).schema.types == [
        pa.int64(),
        pa.string(),
        pa.binary(),
        pa.float32(),
    ]


def test_lists_that_are_not_packed_and_keys_that_are_repeated(write, tf):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    def entry(key, kind, values):
        return field(1, field(2, field(kind, values)) + field(1, key))  # the value before its key

    ints = entry(b"i", 3, b"\x08\x07") + entry(b"i", 3, b"\x08\xac\x02" + field(1, b"\x01\x02") + b"\x08\x03")
    floats = entry(b"f", 2, b"".join(b"\x0d" + np.float32(each).tobytes() for each in (1, 2)))
    record = field(1, ints + floats)
    assert list(tf.train.Example.FromString(record).features.feature["i"].int64_list.value) == [300, 1, 2, 3]
    assert feedline.read(write([record])).to_pylist() == [{"f": [1.0, 2.0], "i": [300, 1, 2, 3]}]


@pytest.mark.parametrize("parallelism", [1, 3, 11])
def test_any_partitioning_gives_the_same_rows(write, parallelism, monkeypatch):
    """Even with records that hold records, and columns that only late rows show to be lists or raw bytes."""
    monkeypatch.setattr(_tfrecord, "_BLOCK_BYTES", 8000)
    inner = write(ROWS, "inner.tfrecord").read_bytes()
    rows = [
        {"n": n, "nested": inner * (n % 3), "late": [n] * (1 + (n == 20)), "later": b"\xff" * (n == 39)}
        for n in range(40)
    ]
    assert open_files(write(rows)).read(InProcess(parallelism)).to_pylist() == rows


def test_the_digest_is_that_of_the_same_table_as_parquet(write, backend, local, tmp_path):
    rows = [{"x": n / 4, "word": "abc"[n % 3] if n % 7 else None, "y": n % 2} for n in range(300)]
    features = [{"name": "x", "type": "number"}, {"name": "word", "type": "category"}]
    config = {"input_features": features, "output_features": [{"name": "y", "type": "binary"}]}
    assert backend.preprocess(write(rows), config).digest == local.preprocess(pa.Table.from_pylist(rows), config).digest


def test_every_cut_and_every_altered_byte_is_reported(write):
    file = write([{"n": 1}, {"n": 2}])
    whole = file.read_bytes()
    for position in range(len(whole)):
        altered = whole[:position] + bytes([whole[position] ^ 0x40]) + whole[position + 1 :]
        record = 1 + position // (len(whole) // 2)
        for data in (altered, whole[:position]) if position % (len(whole) // 2) else (altered,):
            file.write_bytes(data)
            with pytest.raises(DataError, match=f"table.tfrecord is truncated or damaged.* record {record}"):
                feedline.read(file)


def test_a_truncated_compressed_file_is_reported(write):
    file = write([{"n": n} for n in range(500)], compression="GZIP")
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(DataError, match="truncated"):
        feedline.read(file)


def test_records_that_make_no_table_are_named(write, tf):
    sequence = tf.train.SequenceExample(feature_lists={"feature_list": {"a": {}}}).SerializeToString()
    cases = {b"plain text": "no tf.train.Example", b"\x0a\x7f": "no tf.train.Example", sequence: "SequenceExample"}
    for record, problem in [*cases.items(), ({"n": "one"}, "'n' has another type")]:
        with pytest.raises(DataError, match=f"table.tfrecord, record 2: .*{problem}"):
            feedline.read(write([{"n": 1}, record]))


def test_a_bad_value_is_located(write, local):
    file = write([{"x": "abc" if n == 41 else str(n), "y": n % 2} for n in range(50)])
    config = {"input_features": [{"name": "x", "type": "number"}], "output_features": [{"name": "y", "type": "binary"}]}
    with pytest.raises(DataError, match=r"record 42.*abc"):
        local.preprocess(file, config)


def test_a_feature_that_only_late_records_have_is_found(write, monkeypatch):
    monkeypatch.setattr(_tfrecord, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(_tfrecord.TFRecordReader, "surveyed_bytes", 256)
    source = open_files(write([{"x": row, "late": row if row > 97 else None} for row in range(100)]))
    assert source.columns == ["x"]
    assert source.read(InProcess(3))["late"].to_pylist() == [None] * 98 + [98, 99]
