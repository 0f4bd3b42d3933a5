import csv
import io
from unittest import mock

from hypothesis import given, settings, strategies as st

from feedline.errors import DataError
from feedline.sources import InProcess, SourceOptions, open_files
from feedline.sources._readers import _lines
from feedline.sources._readers._records import Dialect, Records

FIELDS = st.text("ab1 ,;|\t\"'\\\n\ré#\0", max_size=8)


def parsed(text, **dialect):
    return [row for row in csv.reader(io.StringIO(text, newline=""), **dialect) if row]


def rows_of(source, parallelism):
    return [[cell or "" for cell in row.values()] for row in source.read(InProcess(parallelism)).to_pylist()]


@st.composite
def tables(draw):
    width = draw(st.integers(2, 4))
    rows = draw(st.lists(st.lists(FIELDS, min_size=width, max_size=width), min_size=1, max_size=12))
    return [[f"name{place}" for place in range(width)], *rows]


def written(table, line_end, **dialect):
    lines = []
    for row in table:
        # The writer quotes only the line breaks that are in its own terminator.
        csv.writer(line := io.StringIO(), lineterminator="\r\n", **dialect).writerow(row)
        lines.append(line.getvalue()[:-2])
    return line_end.join(lines)


@settings(max_examples=80)
@given(
    table=tables(),
    delimiter=st.sampled_from(",;|\t "),
    quote=st.sampled_from("\"'"),
    escape=st.sampled_from(["", "", "\\"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    closed=st.booleans(),
    parallelism=st.integers(1, 24),
    block=st.sampled_from([7, 50, 1 << 20]),
)
def test_any_dialect_cut_anywhere(
    tmp_path_factory, table, delimiter, quote, escape, quoting, line_end, closed, parallelism, block
):
    dialect = {"delimiter": delimiter, "quotechar": quote, "escapechar": escape or None, "doublequote": not escape}
    text = written(table, line_end, quoting=quoting, **dialect) + line_end * closed
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_bytes(text.encode())
    options = SourceOptions(
        delimiter=delimiter, quote=quote, escape=escape, skip_spaces=False, header=True, keep_empty_rows=True
    )
    with mock.patch.object(_lines, "BLOCK_BYTES", block):
        assert rows_of(open_files(path, options), parallelism) == parsed(text, **dialect)[1:]


@settings(max_examples=60)
@given(
    table=tables(),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    parallelism=st.integers(1, 12),
)
def test_a_detected_dialect(tmp_path_factory, table, delimiter, quoting, line_end, parallelism):
    text = written(table, line_end, delimiter=delimiter, quoting=quoting) + line_end
    path = tmp_path_factory.getbasetemp() / "detected.csv"
    path.write_bytes(text.encode())
    assert rows_of(open_files(path, SourceOptions(keep_empty_rows=True)), parallelism) == table[1:]


@settings(max_examples=200)
@given(text=st.text('a,"\n\r ', min_size=1, max_size=25), skip_spaces=st.booleans())
def test_rows_and_fields_are_found_in_any_text(text, skip_spaces):
    records = Records(text.encode(), Dialect(skip_spaces=skip_spaces))
    starts, stops = records.bounds
    assert records.widths[stops > starts].tolist() == list(map(len, parsed(text, skipinitialspace=skip_spaces)))


@settings(max_examples=50)
@given(body=st.text('ab,,""\n\n', max_size=30), parallelism=st.integers(2, 16))
def test_malformed_text_fails_alike_on_any_partitioning(tmp_path_factory, body, parallelism):
    path = tmp_path_factory.getbasetemp() / "malformed.csv"
    path.write_text("x,y\n" + "1,2\n" * 3 + body)

    def outcome(parallelism):
        try:
            return rows_of(open_files(path, SourceOptions(delimiter=",", skip_rows=0)), parallelism)
        except DataError as error:
            return str(error)

    assert outcome(parallelism) == outcome(1)
