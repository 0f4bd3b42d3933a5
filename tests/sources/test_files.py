import gzip
import json
import os
import socket
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedline.errors import DataError, SourceNotFoundError, StorageError
from feedline.sources import _tasks, open_files, unify
from tests.sources.conftest import Remote, flat, places, read, sizes


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("parallelism", [1, 7])
def test_a_folder_of_parquet_as_spark_leaves_it(tmp_path, write, parallelism):
    write(parquet(a=pa.array([1], pa.int32()), b=[None]), "year=2020/city=New%20York/part-2.parquet")
    write(parquet(b=["x"], a=[2**40]), "year=2020/city=New%20York/part-10.parquet")
    write(parquet(a=[3], b=pa.array([None], pa.float64())), "year=2021/city=__HIVE_DEFAULT_PARTITION__/p.parquet")
    write(parquet(a=pa.array([], pa.string())), "year=2021/city=Oslo/no-rows.parquet")
    write("", "year=2021/city=Oslo/empty.parquet")
    for name in ("_SUCCESS", "_metadata", ".part-2.parquet.crc", "_temporary/0/part.parquet", "README.md"):
        write("junk", name)
    expected = {"a": [1, 2**40, 3], "b": [None, "x", None], "year": [2020, 2020, 2021]}
    expected["city"] = ["New York", "New York", None]
    assert read(tmp_path, parallelism) == read(tmp_path / "**/*.parquet") == expected
    assert open_files(tmp_path).head(9).to_pydict() == expected
    assert open_files(tmp_path).read(Remote(), ["year"]).to_pydict() == {"year": expected["year"]}


def test_categories_that_outgrow_their_indices_when_files_are_joined(tmp_path):
    for part in range(3):
        pd.DataFrame({"c": pd.Categorical(f"{part}-{i}" for i in range(100))}).to_parquet(tmp_path / f"{part}.parquet")
    assert len(set(read(tmp_path, 1)["c"])) == len(set(open_files(tmp_path).head(300)["c"].to_pylist())) == 300


def test_csv_parts_are_matched_by_name(tmp_path, write):
    write("a,b\n1,x\n", "part-1.csv")
    write("Title\nB,a\ny,2\n", "part-2.csv")
    write("a,b\n", "part-3.csv")
    write("\n", "part-4.csv")
    last = write("a,b\r\n3,z", "part-10.csv")
    assert read(tmp_path) == read(tmp_path / "part-*") == {"a": ["1", "2", "3"], "b": ["x", "y", "z"]}
    assert read([last, str(tmp_path / "part-1.csv")])["a"] == ["3", "1"]
    assert flat(open_files(tmp_path).map(places, Remote(), ["a"]))[1] == f"{tmp_path}/part-2.csv, line 3"


@pytest.mark.parametrize("lacking", [1, 20, 39])
def test_a_missing_column_names_its_file(tmp_path, write, lacking):
    for part in range(40):
        write("a,c\n1,2\n" if part == lacking else "a,b,c\n1,2,3\n", f"{part}.csv")
    source = open_files(tmp_path)
    assert len(source.head(100)) == len(source.read(Remote(), ["a", "c"])) == 40
    with pytest.raises(DataError, match=rf"/{lacking}\.csv has no column 'b'"):
        source.read(Remote(2))


@pytest.mark.parametrize("first", [1, 22, 39])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_column_that_only_later_files_have(tmp_path, write, first, suffix):
    for part in range(40):
        row = {"a": "x"} | ({"b": "y"} if part >= first else {}) | {"c": "z"}
        text = json.dumps(row) if suffix == "jsonl" else ",".join(row) + "\n" + ",".join(row.values())
        write(parquet(**{k: [v] for k, v in row.items()}) if suffix == "parquet" else text, f"{part}.{suffix}")
    source = open_files(tmp_path)
    assert source.read(Remote(3))["b"].to_pylist() == [None] * first + ["y"] * (40 - first)
    assert source.read(Remote(1), ["b"])["b"].to_pylist() == source.head(40)["b"].to_pylist()
    assert "'b'" in source.notes[0]


def test_only_the_files_that_spark_committed(tmp_path, write):
    def log(name, *parts):
        entries = [json.dumps({"path": f"file:///elsewhere/k=1/part-{n}.parquet", "action": "add"}) for n in parts]
        write("\n".join(["v1", *entries]), f"_spark_metadata/{name}")

    for part in range(5):
        write(parquet(a=[part]), f"k=1/part-{part}.parquet")
    log("8", 0), log("9.compact", 0, 1), log("10", 3), log(".11.tmp", 4)
    for url in (tmp_path, tmp_path / "*/*.parquet", tmp_path / "k=1"):
        assert read(url)["a"] == [0, 1, 3]
    assert open_files(tmp_path).notes[0].startswith("2 file(s) that Spark has not committed")
    (tmp_path / "k=1/part-3.parquet").unlink()
    with pytest.raises(DataError, match=r"lacks part-3\.parquet"):
        read(tmp_path)


@pytest.mark.parametrize("change", ["replace", "truncate", "rewrite"])
def test_a_source_that_changes_while_it_is_read_leaves_no_entry(tmp_path, write, local, monkeypatch, change):
    text = "x,y\n" + "".join(f"{row}.5,{row}.25\n" for row in range(100))
    path, run = write(text), _tasks.run

    def changing(*arguments):
        monkeypatch.undo()
        if change == "truncate":
            os.truncate(path, len(text) // 2)
        else:
            write(text.replace("5", "77"), "table.csv" if change == "rewrite" else "new").replace(path)
        return run(*arguments)

    monkeypatch.setattr(_tasks, "run", changing)
    before = len(local.cache.verify())
    with pytest.raises(DataError, match=r"table\.csv changed while it was being read"):
        local.preprocess(path, {"input_features": [{"name": "x", "type": "number"}]})
    assert len(local.cache.verify()) == before


@pytest.mark.parametrize("count", [1, 9])
def test_a_remote_file_that_changes_while_it_is_read(s3, count):
    s3.fs.pipe({f"{s3.url}/{part}.csv": b"a,b\n1,2\n" for part in range(count)})
    source = open_files(s3.url, storage_options=s3.storage_options)
    assert len(source.read(Remote())) == count
    s3.fs.pipe(f"{s3.url}/0.csv", b"a,b\n3,4\n")
    with pytest.raises(DataError, match=r"0\.csv changed"):
        source.read(Remote())


def test_small_files_are_joined(tmp_path, write):
    for part in range(60):
        write(f"{part},x\n", f"part-{part}")
    assert open_files(tmp_path).map(sizes, Remote(3), ["column_0"]) == [[(20, 0)]] * 3


def test_a_zip_of_parts(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w") as archive:
        archive.writestr("d/10.parquet", parquet(a=[2]))
        archive.writestr("d/9.parquet", parquet(a=[1]))
    assert read(path) == {"a": [1, 2]}


def test_a_name_with_brackets_is_no_pattern(write):
    path = write("a\n1\n", "data [2021]/t[1].csv")
    assert read(path) == read(path.parent) == {"a": ["1"]}


def test_nothing_to_read(tmp_path, write):
    for url in (tmp_path / "absent.csv", tmp_path / "*.csv", tmp_path):
        with pytest.raises(SourceNotFoundError, match=str(tmp_path)):
            open_files(url)
    write("a\n1\n", "t.csv")
    write(parquet(a=[1]), "t.parquet")
    with pytest.raises(DataError, match="different formats"):
        open_files(tmp_path)


def test_the_fingerprint_follows_the_files(tmp_path, write):
    path = write("a\n1\n")
    before, status = open_files(tmp_path).fingerprint(), path.stat()
    assert open_files(tmp_path).fingerprint() == before
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        write("a\n2\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    rewritten = open_files(tmp_path).fingerprint()
    write("a\n3\n", "more.csv")
    assert len({before, rewritten, open_files(tmp_path).fingerprint()}) == 3


def test_matching_a_name(write):
    source = open_files(write("Age,city,CITY\n1,2,3\n"))
    assert (source.match(" age "), source.match("city")) == ("Age", "city")
    with pytest.raises(DataError, match="could be 'city' or 'CITY'"):
        source.match("City")
    with pytest.raises(DataError, match=r"table\.csv: Unknown column 'height'.*'Age', 'city', 'CITY'"):
        source.match("height")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1], [1.5], [1.0, 1.5]),
        ([2**53 + 1], [1.5], ["9007199254740993", "1.5"]),
        ([7], ["007"], ["7", "007"]),
        ([None], [[1]], [None, [1]]),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), ["a", "b"]),
    ],
)
def test_unify_loses_nothing(first, second, expected):
    assert unify([pa.table({"a": first}), pa.table({"a": second})])["a"].to_pylist() == expected


ROWS = "a,b\n" + "".join(f'{i},"x\ny"\n' for i in range(50))
TABLE = {"a": list(map(str, range(50))), "b": ["x\ny"] * 50}


def test_s3(s3):
    s3.fs.pipe({f"{s3.url}/t.csv": ROWS.encode(), f"{s3.url}/d/_SUCCESS": b""})
    s3.fs.pipe({f"{s3.url}/d/k={k}/part.parquet": parquet(a=[k]) for k in (2, 10)})

    def source(path):
        return open_files(f"{s3.url}/{path}", storage_options=s3.storage_options)

    assert source("t.csv").read(Remote(3)).to_pydict() == TABLE
    for path in ("d", "d/", "d/*/*.parquet"):
        assert source(path).read(Remote(2)).to_pydict() == {"a": [2, 10], "k": [2, 10]}
    before = source("t.csv").fingerprint()
    assert source("t.csv").fingerprint() == before
    s3.fs.pipe(f"{s3.url}/t.csv", ROWS.replace("x", "z").encode())
    assert source("t.csv").fingerprint() != before
    with pytest.raises(SourceNotFoundError, match=f"{s3.url}/absent"):
        source("absent.csv")


def test_small_remote_files_are_fetched_ahead_and_keep_their_order_and_line_numbers(s3):
    s3.fs.pipe({f"{s3.url}/part-{k}.csv": f"a,b\n{k},x\n{k},y\n".encode() for k in range(40)})
    source = open_files(s3.url, storage_options=s3.storage_options)
    assert source.read(Remote(2))["a"].to_pylist() == [str(row // 2) for row in range(80)]
    assert flat(source.map(places, Remote(2), ["a"]))[-3].endswith("part-38.csv, line 3")


@pytest.mark.parametrize("ranges", [True, False])
def test_http(site, ranges):
    site.ranges = ranges
    (site.folder / "t.csv").write_text(ROWS)
    (site.folder / "t.parquet").write_bytes(parquet(**TABLE))
    with zipfile.ZipFile(site.folder / "t.zip", "w") as archive:
        archive.writestr("t.csv", ROWS)
    for name in ("t.csv?signature=abc", "t.parquet", "t.zip", "*.csv"):
        assert read(f"{site.url}/{name}") == TABLE
    source = open_files(f"{site.url}/t.csv")
    assert len(source.map(sizes, Remote(4), ["a"])) == (4 if ranges else 1)
    before = source.fingerprint()
    (site.folder / "t.csv").write_text(ROWS.replace("x", "z"))
    assert open_files(f"{site.url}/t.csv").fingerprint() != before


def test_http_with_a_content_encoding(site):
    site.gzips = True
    (site.folder / "t.csv").write_text(ROWS)
    (site.folder / "t.csv.gz").write_bytes(gzip.compress(ROWS.encode()))
    (site.folder / "t.parquet").write_bytes(parquet(**TABLE))
    for name in ("t.csv", "t.csv.gz", "t.parquet"):
        assert read(f"{site.url}/{name}") == TABLE


def test_http_failures_name_the_url_and_no_secret(site):
    (site.folder / "t.csv").write_text(ROWS)
    with pytest.raises(SourceNotFoundError, match=rf"{site.url}/absent\.csv"):
        open_files(f"{site.url}/absent.csv")
    site.token = "Bearer right"
    with pytest.raises(StorageError, match=rf"{site.url}/t\.csv.*403") as refusal:
        open_files(f"{site.url}/t.csv?signature=hunter2")
    assert "hunter2" not in str(refusal.value)
    source = open_files(f"{site.url}/t.csv", storage_options={"headers": {"Authorization": site.token}})
    assert source.read(Remote(2)).to_pydict() == TABLE
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(StorageError, match="Cannot read http"):
            open_files(f"http://127.0.0.1:{silent.getsockname()[1]}/t.csv")
