"""Lines that are no rows are skipped, with a note; a line that could be data never is."""

import csv
import gzip
import io

import numpy as np
import openpyxl
import pytest

from feedline.errors import DataError, FeedlineWarning
from feedline.sources import SourceOptions, open_files
from feedline.sources._readers import _lines
from tests.sources.conftest import Remote, flat, places, read

ROWS = [(str(10 + row * 1.5), ["north", "south"][row % 2], str(row * 0.25)) for row in range(12)]


def table(order, rows=ROWS):
    return [",".join(row[i] for i in order) + "\n" for row in [("weight", "site", "y"), *rows]]


def columns(lines):
    names, *rows = csv.reader(lines)
    return {name: [row[place] or None for row in rows] for place, name in enumerate(names)}


def between(*lines):
    return lambda head, *rows: [head, *rows[:5], *(line + "\n" for line in lines), *rows[5:]]


def below(*lines):
    return lambda *own: [*own, *(line + "\n" for line in lines)]


def under_header(*lines):
    return lambda head, *rows: [head, *(line + "\n" for line in lines), *rows]


def quoted(line):
    return '"' + line.strip().replace(",", '","') + '"\n'


SKIPPED = {
    "joined": lambda head, *rows: [head, *rows[:5], head, *rows[5:]],
    "joined with a file of no rows": lambda head, *rows: [head, head, *rows, head],
    "joined, in capitals": lambda head, *rows: [head, *rows[:5], head.upper(), *rows[5:]],
    "joined, with marks": lambda head, *rows: ["\ufeff" + quoted(head), *rows[:5], "\ufeff" + quoted(head), *rows[5:]],
    "joined, with titles": lambda head, *rows: ["Survey,,\n", head, *rows[:5], "Survey,,\n", head, *rows[5:]],
    "joined, with units": lambda head, *rows: [head, ",,kg\n", *rows[:5], head, ",,kg\n", *rows[5:]],
    "joined, as comments": lambda head, *rows: ["# " + head, *rows[:5], "# " + head, *rows[5:]],
    "joined by head": between("", "==> b.csv <=="),
    "comments": between("# recalibrated", "#paused here", "// resumed", "# a, b, c", "# one, two, three, four"),
    "padded comment": between("# recalibrated,,"),
    "comment under the header": under_header("# measured at noon"),
    "rule under the header": under_header("------,----,-"),
    "units": under_header(",,$"),
    "two rows of units": under_header(",,m/s", ",,[avg]"),
    "psql": below("(12 rows)", "", "Time: 0.512 ms"),
    "sqlcmd": below("", "(12 rows affected)", "", "Completion time: 2024-03-04T05:06:07"),
    "Oracle": below("", "12 rows selected."),
    "MySQL": below("12 rows in set (0.00 sec)"),
    "source": below("Source: yearly survey,,"),
    "source with commas": below("Source: Office for Statistics, yearly survey"),
    "World Bank": below(",,", ",,", "Data from database: Indicators,,", "Last Updated: 12/16/2021,,"),
    "footnotes": below("", "Footnotes:", '1,"Figures for the last year are provisional."', "© The office"),
    "prose after a gap": below("", "Figures are rounded to the nearest unit.,,"),
}


@pytest.mark.parametrize("change", SKIPPED.values(), ids=SKIPPED)
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)], ids=["number first", "text first"])
def test_lines_that_are_no_rows(write, tmp_path, change, order):
    clean, text = columns(table(order)), "".join(change(*table(order)))
    sources = list(map(open_files, [write(text)] * 2))
    assert sources[0].read(Remote(1)).to_pydict() == sources[1].read(Remote(9)).to_pydict() == clean
    assert sources[0].notes == sources[1].notes != []
    assert sources[0].head(99).to_pydict() == clean
    assert sources[0].read(Remote(2), ["y"]).to_pydict() == {"y": clean["y"]}

    book = openpyxl.Workbook()
    for row in csv.reader(io.StringIO(text.replace("\ufeff", ""))):
        book.active.append([cell.replace("==>", " ==>") for cell in row])  # not a formula
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", 1) == clean


def test_the_shared_files_give_the_clean_tensors(shared, local):
    config = {"output_features": [{"name": "y"}]}
    clean = local.preprocess(shared / "inputs/clean.csv", config)
    for path in set((shared / "inputs").glob("*.csv")) - {shared / "inputs/clean.csv"}:
        data = local.preprocess(path, config)
        assert (data.digest, data.config.to_dict()) == (clean.digest, clean.config.to_dict()), path
        assert data.notes, path


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_remarks_far_from_the_top(write, name):
    head, *rows = table((0, 1, 2), ROWS * 500)
    text = "".join([head, *rows, "Total,,9\n", head, *rows, "Source: a survey,,\n", "(12000 rows)\n"]).encode()
    source = open_files(write(gzip.compress(text) if name.endswith(".gz") else text, name))
    assert source.read(Remote(5)).to_pydict() == columns([head, *rows, *rows])
    assert ": 4, such as " in source.notes[0]


@pytest.mark.parametrize(
    ("order", "line"),
    [
        ((0, 1, 2), "12.5,,"),
        ((0, 1, 2), "see note,,"),
        ((0, 1, 2), "#N/A,north,"),
        ((0, 1, 2), "####,,"),
        ((0, 1, 2), "# 12,north,3"),
        ((0, 1, 2), "Source: x,north,3"),
        ((0, 1, 2), "weight,north,3"),
        ((1, 0, 2), "# 1 fan,2,3"),
        ((1, 0, 2), "#ff0000,,"),
        ((1, 0, 2), "site,2,3"),
        ((1, 0, 2), "Isle of Man,,"),
        ((1, 0, 2), "Note: new,2,"),
        ((1,), "site"),
        ((1,), "# north"),
    ],
)
@pytest.mark.parametrize("place", [between, below])
def test_a_row_that_could_be_data_stays(write, order, line, place):
    lines = place(line)(*table(order))
    assert read(write("".join(lines))) == columns(lines)


def test_a_prediction_warns_of_the_lines_that_get_none(write, local):
    path = write("".join(between("# paused")(*table((0, 1, 2)))))
    preprocessor = local.preprocess(path, {"output_features": [{"name": "y"}]}).preprocessor
    with pytest.warns(FeedlineWarning, match="no rows are skipped.*'# paused'"):
        assert len(preprocessor.transform(path)) == len(ROWS)


@pytest.mark.parametrize("parallelism", [1, 5])
def test_remarks_among_json_lines(write, parallelism):
    source = open_files(write('// exported\n{"a": 1}\n# paused\n\ufeff{"a": 2}\n(2 rows)\n', "t.jsonl"))
    assert source.read(Remote(parallelism)).to_pydict() == {"a": [1, 2]}
    assert source.notes[0].endswith(": 3, such as '// exported'.")


@pytest.mark.parametrize(
    ("line", "top", "bottom"),
    [
        (" {:>6} | {:5} | {:>5}", "{head}------+-----+-----\n", "(12 rows)\n"),
        ("| {:>6} | {:5} | {:>5} |", "+----+---+---+\n{head}+----+---+---+\n", "+----+---+---+\n12 rows in set\n"),
        ("{:>8}  {:6}  {:>6}", "\n{head}--------  ------  ------\n", "\n{head}\n12 rows selected.\n"),
        ("{},{},{}", "# {head}# kg,,m\n", "END\n"),
        ("{},{},{}", "{head}kilograms,,in 1000 EUR\n", "Source: survey, 2021, table 4\n"),
    ],
    ids=["psql", "MySQL", "Oracle", "instrument", "office"],
)
def test_a_table_as_it_is_printed(write, line, top, bottom):
    head, *rows = (line.format(*row) + "\n" for row in [("weight", "site", "y"), *ROWS])
    found = read(write((top + "".join(rows) + bottom).format(head=head), "t.txt"))
    assert {name: list(map(str.strip, cells)) for name, cells in found.items()} == columns(table((0, 1, 2)))


def test_a_comment_with_an_open_quote_swallows_no_rows(write):
    with pytest.raises(DataError, match="line 7: a quote opens"):
        read(write("".join(between('# big,"open')(*table((0, 1, 2))))))


def test_free_text_may_open_like_a_remark(write):
    lines = ["text,label\n", *["what a fine day it is,1\n"] * 5, "Note: it was cold,\n", "# of us were there,\n"]
    assert read(write("".join(lines))) == columns(lines)


@pytest.mark.parametrize(
    ("line", "message"),
    [("north", "is missing"), ("y,site,weight", "in another order"), ("1.5,north,east,", "too many fields")],
)
def test_a_line_that_is_neither_is_refused(write, line, message):
    with pytest.raises(DataError, match=f"line 7: .*{message}"):
        read(write("".join(between(line)(*table((0, 1, 2))))))


def test_rows_keep_their_line_numbers_and_the_option_keeps_remarks(write):
    path = write("".join(between("# paused", "Source: survey,,")(*table((0, 1, 2)))))
    assert flat(open_files(path).map(places, Remote(), ["y"]))[4:6] == [f"{path}, line 6", f"{path}, line 9"]
    assert "Source: survey" in read(path, keep_remarks=True, on_bad_rows="drop")["weight"]


@pytest.mark.parametrize("spare", [lambda row: row % 5 == 4, lambda row: 2 * (row > 0), lambda row: row % 3])
def test_spare_separators(write, spare):
    lines = table((0, 1, 2))
    assert read(write("".join(line[:-1] + "," * spare(row) + "\n" for row, line in enumerate(lines)))) == columns(lines)


@pytest.mark.parametrize(("name", "delimiter"), [("t.csv", ","), ("t.txt", " "), ("t.tsv", "\t")])
def test_a_header_as_numpy_saves_it(tmp_path, local, name, delimiter):
    values = np.arange(40).reshape(20, 2) * 1.5
    np.savetxt(path := tmp_path / name, values, "%g", delimiter, header=f"weight{delimiter}y", footer="the end")
    assert open_files(path).columns == ["weight", "y"]
    assert delimiter != " " or open_files(path).match("column_1") == "y"
    old = {"input_features": [{"name": "# weight", "type": "number"}]}
    preprocessor = local.preprocess(training_set=path, config=old).preprocessor
    assert preprocessor.metadata["# weight"]["mean"] == values[:, 0].mean()
    assert preprocessor.transform_record({"weight": 3}) == preprocessor.transform_record({"# weight": 3})


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("parallelism", [1, 4, 20])
def test_a_blank_line_in_one_column_is_a_row_to_predict(write, monkeypatch, end, parallelism):
    monkeypatch.setattr(_lines, "BLOCK_BYTES", 5)
    source = open_files(write("x\n1\n\n2\n\n\n3\n4\n\n".replace("\n", end)), SourceOptions(keep_empty_rows=True))
    assert source.read(Remote(parallelism))["x"].to_pylist() == ["1", None, "2", None, None, "3", "4"]
    assert read(write("x\r\r\n1\r\r\n2\r\r\n"), keep_empty_rows=True) == {"x": ["1", "2"]}
