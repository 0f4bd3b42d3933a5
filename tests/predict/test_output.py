"""Predictions replace earlier ones whole, or not at all."""

import os
import stat

import pyarrow as pa
import pytest

import feedline
from feedline._storage import Location, writing_parts
from feedline.engine import PandasEngine
from feedline.errors import StorageError
from feedline.predict._output import Output
from tests.cache.tables import CONFIG, frame
from tests.storage.faults import stores

OLD, NEW = [[1], [2], [3]], [[4], [5, 6]]


def write(url, parts, storage_options=None):
    engine = PandasEngine(parallelism=1)
    try:
        tables = [engine.submit(lambda part=part: pa.table({"y": part, "z": part})) for part in parts]
        Output.at(url, storage_options).write(engine, tables, list(map(len, parts)))
    finally:
        engine.stop()


def read(url, storage_options=None):
    return feedline.read(str(url), storage_options=storage_options)["y"].cast("int64").to_pylist()


@pytest.mark.parametrize(
    "failing_store", stores("disk once", "disk for good", "nfs for good", "s3 for good"), indirect=True
)
@pytest.mark.parametrize("name", ["parts", "all.csv.gz"])
def test_whichever_change_fails_the_old_or_the_new_predictions_are_whole(failing_store, name):
    store = failing_store
    url, options = f"{store.url}/{name}", store.storage_options
    found = []
    for succeeded in store.each_fault(lambda: write(url, OLD, options), lambda: write(url, NEW, options)):
        found.append(rows := read(url, options))
        assert rows in ([[4, 5, 6]] if succeeded else [[1, 2, 3], [4, 5, 6]])
        if "_SUCCESS" in (present := (store.folder / name).listing()):  # which is all that Spark goes by
            assert read(f"{url}/part-*", options) in ([1, 2, 3], [4, 5, 6]), present
    assert [1, 2, 3] in found
    assert store.failed >= ({"write", "delete"} if name == "parts" else {"write"})


@pytest.mark.distributed
@pytest.mark.parametrize("refusal", [(403, "AccessDenied"), (200, "AccessDenied")], ids=["outright", "file by file"])
def test_a_denied_delete_is_an_error_that_names_the_url(refusal, s3, proxy):
    url, options = f"{s3.url}/parts", proxy.storage_options
    write(url, OLD, options)
    proxy.fault = lambda method, path: refusal if method == "DELETE" or path.endswith("?delete") else None
    with pytest.raises(StorageError, match=f"Cannot delete {url}"):
        write(url, NEW, options)
    assert read(url, options) == [4, 5, 6]
    assert read(f"{url}/part-*", options) == [1, 2, 3]


@pytest.mark.distributed
@pytest.mark.parametrize("make_backend", ["dask-cluster", "dask-on-ray", "modin"], indirect=True)
def test_a_folder_that_the_workers_do_not_share_is_refused_before_the_source_is_read(backend, local, tmp_path):
    data = local.preprocess(frame(), CONFIG)
    local.create_trainer(max_steps=1).train(data.train, save_path=tmp_path / "run")
    url = f"memory://{tmp_path}/parts"  # Each process has a memory of its own.
    write(url, OLD)
    with pytest.raises(StorageError, match=f"cannot see {url}. Use shared storage"):
        feedline.load(tmp_path / "run", backend=backend).batch_predict("absent.csv", output=url)
    with pytest.raises(StorageError, match="cannot see"):
        backend.df_engine.write_predictions(frame(), f"{url}/all.parquet")
    assert read(url) == [1, 2, 3]


def test_parts_that_never_arrive_do_not_replace_the_old_ones(tmp_path):
    write(tmp_path / "parts", OLD)
    with (
        pytest.raises(StorageError, match="left as it was"),
        writing_parts(Location.of(tmp_path / "parts"), 2, ".parquet"),
    ):
        pass
    assert read(tmp_path / "parts") == [1, 2, 3]


def test_a_folder_keeps_its_permissions_and_may_be_the_current_one(tmp_path, monkeypatch):
    (folder := tmp_path / "parts").mkdir(0o700)
    write(folder, OLD)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    monkeypatch.chdir(folder)
    write("./", NEW)
    assert sorted(os.listdir()) == ["part-00000.parquet", "part-00001.parquet"]


@pytest.mark.parametrize("name", ["a::b.csv", "a::b"])
@pytest.mark.parametrize("where", ["", "file://{}/", pytest.param("s3", marks=pytest.mark.distributed)])
def test_two_colons_can_be_part_of_a_name(name, where, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    s3 = request.getfixturevalue("s3") if where == "s3" else None
    url, options = (f"{s3.url}/{name}", s3.storage_options) if s3 else (where.format(tmp_path) + name, None)
    write(url, NEW, options)
    assert read(url, options) == [4, 5, 6]
    assert s3.fs.exists(url) if s3 else (tmp_path / name).exists()
