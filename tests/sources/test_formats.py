import datetime
import gzip
import json
import os

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from pyarrow import orc

import feedline
from feedline.errors import DataError, FeedlineWarning
from feedline.sources import SourceOptions, Spelling, as_numbers, as_text, as_times, open_files
from feedline.sources._readers import _json, _parquet
from tests.sources.conftest import Remote, flat, places, read, sizes

FRAME = pd.DataFrame(
    {
        "number": [0.0, None, 1234.5, -3.0],
        "code": ["007", "7", "NA", "é b"],
        "count": [1, 2, 3, 40],
        "moment": pd.to_datetime(["2021-03-04 05:06:07", "2020-02-29 00:00:00", None, "1999-12-31 23:59:59"]),
    }
)


def write_batches(table, path, new=pa.ipc.new_file):
    with new(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)


WRITERS = {
    "t.csv": lambda path: FRAME.to_csv(path),
    "t.parquet": lambda path: FRAME.set_axis([9, 3, 3, 1]).to_parquet(path),
    "t.feather": lambda path: write_batches(pa.table(FRAME), path),
    "t.arrows": lambda path: write_batches(pa.table(FRAME), path, pa.ipc.new_stream),
    "t.orc": lambda path: orc.write_table(pa.table(FRAME), path),
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "t.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "lines.json": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "records.json": lambda path: FRAME.to_json(path, orient="records", indent=2, date_format="iso"),
    "columns.json": lambda path: FRAME.to_json(path, date_format="iso"),
    "index.json": lambda path: FRAME.to_json(path, orient="index", date_format="iso"),
    "split.json": lambda path: FRAME.to_json(path, orient="split", date_format="iso"),
    "table.json": lambda path: FRAME.to_json(path, orient="table", index=False),
    "t.xlsx": lambda path: FRAME.to_excel(path),
    "t.html": lambda path: FRAME.to_html(path),
    "t.fwf": lambda path: path.write_text(FRAME.to_string(index=False), encoding="utf-8"),
    "aligned.txt": lambda path: path.write_text(FRAME.to_string(index=False), encoding="utf-8"),
    "t.dta": lambda path: FRAME.to_stata(path, write_index=False, version=118),
    "t.sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "t.xpt": lambda path: pyreadstat.write_xport(FRAME, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_one_table_in_every_format(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    source = open_files(path)
    table = source.read(Remote(3))
    assert source.columns == table.column_names == list(FRAME)
    assert as_numbers(table["number"], Spelling()).to_pylist() == [0, None, 1234.5, -3]
    assert as_text(table["code"]).to_pylist() == ["007", "7", "NA", "é b"]
    assert as_text(table["count"]).to_pylist() == ["1", "2", "3", "40"]
    assert as_times(table["moment"], Spelling())[0] == pa.array(FRAME["moment"]).cast("timestamp[us]")
    assert source.head(2).to_pylist() == table.slice(0, 2).to_pylist()
    assert open_files(path, source.options).read(Remote()) == table
    assert read(path, na_values=["NA"])["code"] == ["007", "7", None, "é b"]
    assert sum(rows for rows, _ in flat(source.map(sizes, Remote(2), []))) == 4
    if not name.endswith((".json", ".fwf")):
        assert open_files(path.rename(tmp_path / "download")).read(Remote()) == table


@pytest.mark.parametrize("name", ["t.parquet", "t.feather", "t.orc", "t.xlsx", "t.dta", "t.sav", "t.jsonl.gz"])
def test_a_truncated_file(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    os.truncate(path, path.stat().st_size * 2 // 3)
    with pytest.raises(DataError, match=f"{name} is truncated"):
        read(path)


def test_parquet_from_many_writers(shared):
    paths = list((shared / "formats/parquet").iterdir())
    assert len(paths) == 22
    for path in paths:
        table, expected = open_files(path).read(Remote(3)), pq.read_table(path)
        assert table.schema == expected.schema
        # As text, because NaN differs from itself.
        assert str(table.to_pydict()) == str(expected.to_pydict()), path


@pytest.mark.parametrize(("rows_per_group", "parallelism"), [(100, 7), (10, 5), (30, 64)])
def test_parquet_is_cut_for_the_workers(tmp_path, rows_per_group, parallelism):
    pq.write_table(pa.table({"a": range(100)}), path := tmp_path / "t.parquet", row_group_size=rows_per_group)
    parts = open_files(path).map(places, Remote(parallelism), ["a"])
    assert len(parts) == parallelism
    assert flat(parts) == [f"{path}, row {row}" for row in range(1, 101)]
    assert read(path, parallelism) == {"a": list(range(100))}


def test_feather_rows_are_located_across_batches(tmp_path):
    write_batches(pa.table({"a": range(5)}), path := tmp_path / "t.feather")
    assert open_files(path).map(places, Remote(5), ["a"]) == [[f"{path}, row {row}"] for row in range(1, 6)]


def test_long_repeated_text_does_not_swell_a_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(_parquet, "CHUNK_BYTES", 100_000)
    pq.write_table(pa.table({"text": ["x" * 10_000] * 200}), path := tmp_path / "t.parquet")
    monkeypatch.setattr("feedline.sources._tasks.CHUNK_BYTES", 100_000)
    assert max(rows for rows, _ in flat(open_files(path).map(sizes, Remote(), ["text"]))) <= 10


def test_a_header_alone_in_parquet(tmp_path):
    FRAME[:0].to_parquet(path := tmp_path / "t.parquet")
    with pytest.raises(DataError, match="no rows"):
        read(path)


@pytest.mark.parametrize("parallelism", [1, 3])
def test_int96_times_far_from_now(tmp_path, parallelism):
    times = [datetime.datetime(2021, 3, 4, 5, 6, 7, 8), datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]
    for columns in ({"at": times}, {"user": [{"at": time} for time in times]}):
        pq.write_table(pa.table(columns), path := tmp_path / "t.parquet", 1, use_deprecated_int96_timestamps=True)
        assert read(path, parallelism) == open_files(path).head(3).to_pydict() == columns


@pytest.mark.parametrize("parallelism", [1, 8])
def test_pythons_nan_and_infinity_are_missing(write, parallelism):
    values = [1.5, float("nan"), float("inf"), -float("inf")]
    records = [{"x": x, "word": x if x != 1.5 else "NaN", "in": {"x": [x]}} for x in values]
    expected = {"x": [1.5, None, None, None], "word": ["NaN", None, None, None]}
    expected["in"] = [{"x": [x]} for x in expected["x"]]
    for name, column in expected.items():
        own = [{name: record[name]} for record in records]
        assert read(write(json_lines(*own), "t.jsonl"), parallelism) == {name: column}
    assert read(write(json.dumps(records), "t.json")) == expected


@pytest.mark.parametrize("name", ["t.jsonl", "nested.jsonl", "t.json"])
def test_keys_that_are_data_are_refused_at_once(write, name):
    records = [
        {"y": 1, "user": {f"k{row}": 1}} if "nested" in name else {"y": 1, f"k{row}": 1} for row in range(10_000)
    ]
    with pytest.raises(DataError, match=r"10,000 records have 10,00\d different keys"):
        open_files(write(json.dumps(records) if name == "t.json" else json_lines(*records), name))


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("parallelism", [1, 8])
def test_json_values_stay_as_written(write, parallelism):
    path = write(
        json_lines(
            {"time": "2021-03-04T05:06:07+02:00", "id": 2**64 - 1, "mixed": 1, "list": ["2021-01-01"]},
            {"mixed": "n/a", "id": None, "time": "2021-03-04", "late": True},
            {"id": 2**53 + 1, "mixed": 2.5, "list": []},
        ),
        "t.jsonl",
    )
    assert read(path, parallelism) == {
        "time": ["2021-03-04T05:06:07+02:00", "2021-03-04", None],
        "id": [str(2**64 - 1), None, str(2**53 + 1)],
        "mixed": ["1", "n/a", "2.5"],
        "list": [["2021-01-01"], None, []],
        "late": [None, True, None],
    }


@pytest.mark.parametrize("line", ['{"a": ', "null", "[1]", '{"a": 1} {"a": 2}'])
def test_a_malformed_json_line(write, line):
    path = write(f'\ufeff{{"a": 1}}\r\n\r\n{line}\r\n{{"a": 3}}\r\n', "t.jsonl")
    with pytest.raises(DataError, match=r"t\.jsonl, line 3: .* is not"):
        read(path)
    source = open_files(path, SourceOptions(on_bad_rows="drop"))
    assert flat(source.map(places, Remote(4), ["a"])) == [f"{path}, line 1", f"{path}, line 4"]
    assert flat(source.map(sizes, Remote(), ["a"])) == [(2, 1)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", '[\n{"a": 1},\n]', "line 3, column 1: not valid JSON"),
        ("t.json", "[]", "is empty"),
        ("t.json", "[1, 2]", "is no table"),
        ("t.json", '{"x": [{"a": 1}], "y": [{"b": 1}]}', "several lists"),
        ("t.json", "[" * 100_000, "nesting"),
        ("t.jsonl", '{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", "line 1: the nesting"),
        ("t.jsonl", b'{"a": "\xe9"}', "not UTF-8"),
        ("t.html", "<p>Nothing here</p>", "holds no table"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_refused_documents(write, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read(write(content, name))


@pytest.mark.parametrize("document", [{"ok": True, "rows": [{"a": 1}, {"a": 2}]}, {"a": [1, 2]}])
def test_wrapped_json(write, document):
    assert read(write(gzip.compress(json.dumps(document).encode()), "t.json.gz")) == {"a": [1, 2]}


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_as_people_keep_one(tmp_path):
    day = datetime.datetime(2021, 3, 4)
    rows = [[], [None, "Sales"], [], [None, "id", "day", "price"], [None, 1, day, 1.5], [], [None, 2, day, "n/a"]]
    rows += [[None, 3, day.replace(hour=5), "#DIV/0!"], [None, "Total", None, 1.5]]
    path = workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], Data=rows)
    source = open_files(path)
    assert read(path) == {"id": [1, 2, 3], "day": [day, day, day.replace(hour=5)], "price": ["1.5", "n/a", None]}
    assert flat(source.map(places, Remote(), ["id"])) == [f"{path}, row {row}" for row in (5, 7, 8)]
    assert "'Data' is read, not 'Notes'" in source.notes[0]
    assert open_files(path, SourceOptions(sheet=0)).columns == ["Read me"]
    with pytest.raises(DataError, match=r"Unknown sheet 'Date'\. Did you mean 'Data'"):
        read(path, sheet="Date")


def test_formulas_without_a_saved_value_are_named(tmp_path):
    path = workbook(tmp_path / "t.xlsx", Data=[["x", "y"], [1, 2], [3, "=A3*2"], [5, 6]])
    with pytest.warns(FeedlineWarning, match="sheet 'Data': 1 formula.*no saved value.*'B3'"):
        assert read(path) == {"x": [1, 3, 5], "y": [2, None, 6]}


@pytest.mark.parametrize("cell", ["XFD1048576", "ZZ100000"])
def test_a_stray_far_cell_is_named_at_once(tmp_path, cell):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "t.xlsx", Data=[["x", "y"], [1, 2]]))
    book.active[cell].number_format = "0.0"
    book.save(path)
    assert read(path) == {"x": [1], "y": [2]}
    book.active[cell] = "oops"
    book.save(path)
    with pytest.raises(DataError, match=f"sheet 'Data': cell {cell} lies far"):
        read(path)


def test_a_cell_merged_over_rows_holds_for_each(tmp_path):
    rows = [["site", "y"], ["north", 1], [None, 2], ["south", 3], [None, 4]]
    book = openpyxl.load_workbook(path := workbook(tmp_path / "t.xlsx", Data=rows))
    book.active.merge_cells("A2:A3")
    book.save(path)
    assert read(path)["site"] == ["north", "north", "south", None]


def test_spanning_html_cells(write):
    page = "<table><tr><th colspan=2>Title<tr><th>a<th>b<tr><td rowspan=2>1<td>x<br>y<tr><td><b>z</b> &amp;</table>"
    assert read(write(page, "t.html")) == {"a": ["1", "1"], "b": ["x y", "z &"]}


def test_fixed_width(write):
    text = "Staff list\n\nfull name   age\n---------   ---\nAnn Lee       7\nBob Ray Jr  104\n"
    assert read(write(text, "t.fwf")) == {"full name": ["Ann Lee", "Bob Ray Jr"], "age": ["7", "104"]}
    assert read(write("a  b\n100.5  2\n3  40000\n", "t.txt")) == {"a": ["100.5", "3"], "b": ["2", "40000"]}
    assert read(write("00712\n00834\n", "t.txt"), widths=[3, 2], names=["a", "b"]) == {
        "a": ["007", "008"],
        "b": ["12", "34"],
    }


def test_options_for_another_format_are_ignored(tmp_path):
    WRITERS["t.parquet"](path := tmp_path / "t.parquet")
    assert list(read(path, format="csv", delimiter=";", names=["x"], encoding="cp1252", skip_rows=2)) == list(FRAME)


@pytest.mark.parametrize("parallelism", [1, 5])
def test_keys_that_first_appear_late_in_json_lines_are_found(write, monkeypatch, parallelism):
    monkeypatch.setattr(_json.JsonReader, "surveyed_bytes", 100)
    rows = [
        {"x": row / 2} | ({"tip": row} if row > 150 else {}) | ({"code": "a"} if row > 190 else {})
        for row in range(200)
    ]
    path = write("".join(json.dumps(row) + "\n" for row in rows), "table.jsonl")
    assert open_files(path).columns == ["x"]
    table = read(path, parallelism)
    assert list(table.items()) == [(name, [row.get(name) for row in rows]) for name in ("x", "code", "tip")]

    assert "tip" in [feature.name for feature in feedline.infer_config(path, "x").input_features]
    data = feedline.LocalBackend().preprocess(
        training_set=path, config={"input_features": [{"name": "Tip", "type": "number"}]}
    )
    assert data.preprocessor.metadata["Tip"]["mean"] == 175
    assert len(data.preprocessor.transform(path)) == 200
