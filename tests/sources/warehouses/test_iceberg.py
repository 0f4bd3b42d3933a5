import json
import shutil
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record
from pyiceberg.types import StringType
from pyroaring import BitMap

import feedline
from feedline.errors import ConfigError, DataError, FeedlineWarning
from tests.sources.conftest import Remote
from tests.sources.warehouses.conftest import TARGET, opened, read, sales


@pytest.fixture
def table(catalog):
    table = catalog.create_table("shop.sales", sales(0, 1).schema)
    table.append(sales(0, 10))
    return table


@pytest.fixture
def folder(table, tmp_path):
    return tmp_path / "shop" / "sales"


class DeleteManifestWriter(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def commit_delete_file(table, file, content=manifest.DataFileContent.POSITION_DELETES):
    """What Spark or Flink would write, which `pyiceberg` cannot."""
    parent, number = table.current_snapshot(), table.metadata.next_sequence_number()
    deletes = manifest.DataFile.from_args(
        content=content,
        file_path=file.as_uri(),
        file_format=manifest.FileFormat(file.suffix[1:].upper()),
        partition=Record(),
        record_count=1,
        file_size_in_bytes=file.stat().st_size,
    )
    entries, manifests = (table.io.new_output(f"{table.location()}/metadata/{uuid.uuid4()}.avro") for _ in range(2))
    with DeleteManifestWriter(table.spec(), table.schema(), entries, 7, "null") as writer:
        status = manifest.ManifestEntryStatus.ADDED
        writer.add_entry(manifest.ManifestEntry.from_args(status=status, snapshot_id=7, data_file=deletes))
    with manifest.write_manifest_list(2, manifests, 7, parent.snapshot_id, number, "null") as listing:
        listing.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=7, parent_snapshot_id=parent.snapshot_id, sequence_number=number, manifest_list=manifests.location
    )
    updates = AddSnapshotUpdate(snapshot=snapshot), SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=7)
    table.catalog.commit_table(table, (), updates)
    table.refresh()


@pytest.mark.parametrize("format_version", [1, 2])
def test_appended_rows_come_last(catalog, format_version):
    table = catalog.create_table("shop.t", sales(0, 1).schema, properties={"format-version": format_version})
    for start in range(0, 10, 2):
        table.append(sales(start, start + 2))
    assert read(table) == read(table.location(), 1) == read(table.metadata_location) == sales(0, 10).to_pydict()
    assert opened(table).head(3) == sales(0, 3)


def test_versions_and_schema_changes(table, folder):
    first, before = table.current_snapshot().snapshot_id, opened(folder).fingerprint()
    table.manage_snapshots().create_tag(first, "january").commit()
    assert opened(folder).fingerprint() == before
    table.update_schema().rename_column("y", "price").delete_column("shop").commit()
    table.update_schema().add_column("shop", StringType()).commit()
    assert read(folder) == {"id": list(range(10)), "price": sales(0, 10)["y"].to_pylist(), "shop": [None] * 10}
    assert opened(folder).read(Remote(), ["shop"]).to_pydict() == {"shop": [None] * 10}
    assert opened(folder).fingerprint() != before
    assert read(folder, version=first) == read(table, version="january") == sales(0, 10).to_pydict()
    with pytest.raises(ConfigError, match=f"has no version 1. .*{first}"):
        read(folder, version=1)


def test_partitions_and_uuids(catalog):
    keys = [uuid.UUID(int=number) for number in range(6)]
    rows = sales(0, 6).append_column("key", pa.array([key.bytes for key in keys], pa.uuid()))
    table = catalog.create_table("shop.t", rows.schema)
    table.update_spec().add_identity("shop").commit()
    table.append(rows)
    assert feedline.read(table).sort_by("id").to_pydict() == rows.to_pydict() | {"key": list(map(str, keys))}


def test_position_deletes(table, folder):
    (task,) = table.scan().plan_files()
    rows = pa.table({"file_path": [task.file.file_path] * 3, "pos": [0, 4, 9]})
    pq.write_table(rows, folder / "data" / "deletes.parquet")
    commit_delete_file(table, folder / "data" / "deletes.parquet")
    assert read(folder)["id"] == read(table)["id"] == [1, 2, 3, 5, 6, 7, 8]


def test_deletion_vectors(table, folder):
    (task,) = table.scan().plan_files()
    bitmap = b"\xd1\xd3\x39\x64" + struct.pack("<QI", 1, 0) + BitMap([1, 2, 7]).serialize()
    blob = struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1, "offset": 4}
    entry |= {"length": len(blob), "properties": {"referenced-data-file": task.file.file_path, "cardinality": "3"}}
    footer = json.dumps({"blobs": [entry]}).encode()
    file = folder / "data" / "deletes.puffin"
    file.write_bytes(b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1")
    commit_delete_file(table, file)
    assert read(folder)["id"] == [0, 3, 4, 5, 6, 8, 9]


def test_equality_deletes_are_refused_by_name(table, folder):
    pq.write_table(pa.table({"id": [4]}), folder / "data" / "deletes.parquet")
    commit_delete_file(table, folder / "data" / "deletes.parquet", manifest.DataFileContent.EQUALITY_DELETES)
    with pytest.raises(DataError, match="has equality deletes"):
        read(folder)


def test_no_way_into_the_folder_gives_deleted_rows(table, folder, local):
    table.append(sales(10, 40))
    before = local.preprocess(folder, TARGET)
    assert local.preprocess(folder, TARGET).from_cache
    table.delete("id >= 35")
    assert (sum(before.rows.values()), sum(local.preprocess(folder, TARGET).rows.values())) == (40, 35)
    for part in (folder / "data", folder / "data" / "*.parquet", folder.parent / "**" / "*.parquet"):
        with pytest.warns(FeedlineWarning, match=f"belong to the Iceberg table {folder}, .* Give the table's own"):
            read(part)


def test_a_copy_is_read_where_it_lies(table, folder, tmp_path):
    assert read(shutil.move(folder, tmp_path / "copy")) == sales(0, 10).to_pydict()


def test_a_folder_that_does_not_show_the_current_metadata_is_refused(catalog, table, folder):
    table.append(sales(10, 20))
    catalog.drop_table("shop.sales")
    again = catalog.create_table("shop.sales", sales(0, 1).schema)
    again.append(sales(50, 52))
    with pytest.raises(DataError, match="does not show which of its files was committed last"):
        read(folder)
    (folder / "metadata" / "version-hint.text").write_text(again.metadata_location.rpartition("/")[2])
    assert read(folder)["id"] == [50, 51]


@pytest.mark.distributed
def test_on_s3_with_fsspec_s_options(table, folder, s3):
    s3.fs.put(f"{folder}/", f"{s3.url}/sales/", recursive=True)
    shutil.rmtree(folder)
    assert feedline.read(f"{s3.url}/sales", storage_options=s3.storage_options) == sales(0, 10)
