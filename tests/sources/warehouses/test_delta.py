import datetime
import json
import shutil
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap

import feedline
from feedline.errors import ConfigError, DataError, FeedlineWarning
from tests.sources.conftest import Remote, flat, places
from tests.sources.warehouses.conftest import TARGET, opened, read, sales


def logged(table, kind):
    lines = (line for log in sorted(table.glob("_delta_log/*.json")) for line in log.read_text().splitlines())
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def commit(table, *actions):
    """What Spark would write, for the changes that `deltalake` reads but cannot make."""
    log = table / "_delta_log" / f"{len(list(table.glob('_delta_log/*.json'))):020}.json"
    log.write_text("\n".join(map(json.dumps, actions)))


def delete_by_vector(table, positions):
    add = logged(table, "add")[0]
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(positions).serialize()
    file = table / f"deletion_vector_{uuid.uuid4()}.bin"
    file.write_bytes(b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1, "sizeInBytes": len(bitmap)}
    marked = add | {"deletionVector": vector | {"cardinality": len(positions)}}
    commit(table, {"remove": {"path": add["path"], "dataChange": True}}, {"add": marked})


def test_versions_deletes_and_new_columns(tmp_path):
    write_deltalake(tmp_path, sales(0, 4))
    write_deltalake(tmp_path, sales(4, 6).append_column("note", [["a", "b"]]), mode="append", schema_mode="merge")
    assert read(tmp_path)["id"] == list(range(6))
    assert read(tmp_path)["note"] == [None, None, None, None, "a", "b"]
    assert feedline.read(tmp_path, version=0).to_pydict() == sales(0, 4).to_pydict()
    DeltaTable(tmp_path).delete("id = 5")
    DeltaTable(tmp_path).create_checkpoint()
    assert read(f"file://{tmp_path}")["id"] == opened(tmp_path).head(9)["id"].to_pylist() == list(range(5))
    assert read(tmp_path, version="1")["id"] == list(range(6))
    with pytest.raises(DataError, match="cannot be read at version 9"):
        read(tmp_path, version=9)
    DeltaTable(tmp_path).delete()
    with pytest.raises(DataError, match=r"\(version 3\) has no rows"):
        read(tmp_path)


def test_partition_columns_keep_their_types_and_places(tmp_path):
    rows = {"code": ["07", "a b:%20/é", None], "n": [1, 2, 3], "day": [datetime.date(2024, 2, 29)] * 3}
    write_deltalake(tmp_path / "lake", pa.table(rows), partition_by=["code", "day"])
    moved = shutil.move(tmp_path / "lake", tmp_path / "a lake")
    assert feedline.read(moved).sort_by("n") == pa.table(rows)
    assert opened(moved).read(Remote(), ["day"]).to_pydict() == {"day": rows["day"]}


@pytest.mark.parametrize("parallelism", [1, 7])
def test_deletion_vectors(tmp_path, parallelism):
    table = tmp_path / "a lake"
    rows = sales(0, 100).append_column("region", [["north %41:"] * 100])
    write_deltalake(table, rows, partition_by=["region"], configuration={"delta.enableDeletionVectors": "true"})
    deleted = {0, *range(10, 40), 98}
    delete_by_vector(table, deleted)
    assert read(table, parallelism)["id"] == [i for i in range(100) if i not in deleted]
    assert flat(opened(table).map(places, Remote(parallelism), ["region"]))[9].endswith("row 41")
    assert len(read(table, version=0)["id"]) == 100


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_columns_and_a_name_that_is_used_again(tmp_path, mode):
    rows = pa.table({"a": [1], "b": [2], "user": [{"plans": [{"old": "x"}]}]})
    write_deltalake(tmp_path, rows, configuration={"delta.columnMapping.mode": mode})
    (metadata,) = logged(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"].replace('"old"', '"new"').replace('"a"', '"z"'))
    schema["fields"][1]["metadata"] = {"delta.columnMapping.id": 9, "delta.columnMapping.physicalName": "col-9"}
    metadata["configuration"]["delta.columnMapping.maxColumnId"] = "9"
    commit(tmp_path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert read(tmp_path) == {"z": [1], "b": [None], "user": [{"plans": [{"new": "x"}]}]}


def test_spark_s_times_beyond_2262(tmp_path):
    rows = pa.table({"until": [datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC)]})
    write_deltalake(tmp_path, rows)
    pq.write_table(rows, next(tmp_path.glob("*.parquet")), use_deprecated_int96_timestamps=True)
    assert read(tmp_path) == rows.to_pydict()


def test_a_table_s_own_files_are_read_with_a_warning(tmp_path):
    write_deltalake(tmp_path, sales(0, 4), partition_by=["shop"])
    for part in (tmp_path / "**" / "*.parquet", next(tmp_path.glob("shop=*"))):
        with pytest.warns(FeedlineWarning, match=f"belong to the Delta Lake table {tmp_path}, "):
            assert read(part)["id"]


def test_what_cannot_be_read_is_refused_by_name(tmp_path):
    write_deltalake(tmp_path, sales(0, 4), partition_by=["shop"])
    with pytest.raises(ConfigError, match="is a whole number, not 'main'"):
        read(tmp_path, version="main")
    with pytest.raises(ConfigError, match="`version` needs a Delta Lake or Iceberg table"):
        read(sales(0, 4), version=0)
    features = {"readerFeatures": ["rowShuffling"], "writerFeatures": ["rowShuffling"]}
    commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(DataError, match="rowShuffling"):
        read(tmp_path)


def test_the_cache_goes_by_snapshot_and_later_data_is_not_read_at_training_s_version(tmp_path, local):
    write_deltalake(tmp_path, sales(0, 40))
    first = local.preprocess(tmp_path, TARGET)
    write_deltalake(tmp_path, sales(40, 50), mode="append")
    assert sum(local.preprocess(tmp_path, TARGET).rows.values()) == 50
    old = local.preprocess(tmp_path, TARGET | {"source": {"version": 0}})
    assert (old.from_cache, old.digest, old.config.source.version) == (True, first.digest, 0)
    assert len(old.preprocessor.transform(tmp_path)) == 50

    shutil.rmtree(tmp_path)
    write_deltalake(tmp_path, sales(100, 140))
    assert not local.preprocess(tmp_path, TARGET).from_cache


@pytest.mark.distributed
def test_on_s3_with_fsspec_s_options(tmp_path, s3):
    write_deltalake(tmp_path, sales(0, 6), partition_by=["shop"])
    DeltaTable(tmp_path).delete("id = 3")
    s3.fs.put(f"{tmp_path}/", f"{s3.url}/lake/", recursive=True)
    assert feedline.read(f"{s3.url}/lake", storage_options=s3.storage_options) == feedline.read(tmp_path)


def test_a_nested_field_is_a_column(tmp_path):
    write_deltalake(tmp_path, pa.table({"user": [{"plan": "a"}, None]}))
    assert opened(tmp_path).read(Remote(), ["user.plan"]).to_pydict() == {"user.plan": ["a", None]}
