import pytest

from feedline.errors import DataError
from feedline.sources import (
    BadValues,
    SourceOptions,
    Spelling,
    _source,
    as_numbers,
    as_text,
    as_times,
    open_files,
)
from tests.sources.conftest import Remote

PLAIN, POINT, COMMA = Spelling(), Spelling(thousands=","), Spelling(decimal=",", thousands=".")


class Counting(Remote):
    def __init__(self):
        super().__init__(3)
        self.passes = []

    def map(self, fn, items, *, stage=None, rows_of=None):
        self.passes.append(stage)
        return super().map(fn, items)


@pytest.fixture
def settle(write, monkeypatch):
    """Reads column x of a file whose head is its first two rows. Gives the values and the number of scans."""
    monkeypatch.setattr(_source, "SPELLING_ROWS", 2)

    def settle(values, kind, delimiter=",", other="1", fallback=None, **options):
        text = f"x{delimiter}y\n" + "".join(f'"{value}"{delimiter}"{other}"\n' for value in values)
        source, workers = open_files(write(text), SourceOptions(**options)), Counting()
        spelling = source.spellings(workers, **{kind: ["x"]}, fallback=fallback and {"x": fallback})["x"]
        column = source.read(Remote())["x"]
        result = as_numbers(column, spelling) if kind == "numbers" else as_text(as_times(column, spelling)[0])
        return result.to_pylist(), len(workers.passes)

    return settle


def test_plain_numbers_cost_no_pass_and_are_never_misread(settle):
    assert settle(["1", "2", "", "1.5"], "numbers") == ([1, 2, None, 1.5], 0)
    assert settle(["1.234", "2.345", "1,234.5"], "numbers") == ([1.234, 2.345, 1234.5], 0)
    with pytest.raises(BadValues, match="`decimal`"):
        settle(["1.234", "2.345", "1.234,5"], "numbers")


def test_the_decimal_mark_is_settled_for_the_whole_column(settle):
    assert settle(["1.234,5", "1.234", "7"], "numbers", ";") == ([1234.5, 1234, 7], 0)
    assert settle(["1.234", "7", "2,5"], "numbers", ";") == ([1234, 7, 2.5], 1)
    assert settle(["1", "7", "2,5"], "numbers", ";") == ([1, 7, 2.5], 1)
    assert settle(["1,234", "7", "2,5"], "numbers") == ([1.234, 7, 2.5], 1)
    assert settle(["1,234", "7", "8"], "numbers") == ([1234, 7, 8], 1)


def test_what_settles_a_column_that_no_row_does(settle):
    assert settle(["1.234"], "numbers", ";", other="2,5")[0] == [1234]
    assert settle(["1,234"], "numbers", "\t", other="2.5")[0] == [1234]
    assert settle(["1.234"], "numbers", ";", decimal=".")[0] == [1.234]
    assert settle(["1.234"], "numbers", ";", thousands=".")[0] == [1234]
    assert settle(["1.234"], "numbers", ";", fallback=COMMA)[0] == [1234]
    assert settle(["1.5"], "numbers", fallback=COMMA)[0] == [1.5]
    with pytest.raises(DataError, match=r"table\.csv: column 'x'.*`decimal`"):
        settle(["1.234", "7", "8"], "numbers", ";")


def test_the_date_order_is_settled_for_the_whole_column(settle):
    assert settle(["03/04/2021", "", "25/04/2021"], "dates") == (["2021-04-03", None, "2021-04-25"], 1)
    assert settle(["01/01/2021", "01/01/2021", "03/04/2021", "25/04/2021"], "dates")[0][2] == "2021-04-03"
    assert settle(["03/04/2021", "04/25/2021", ""], "dates") == (["2021-03-04", "2021-04-25", None], 0)
    assert settle(["2021-03-04"] * 3, "dates") == (["2021-03-04"] * 3, 0)
    assert settle(["03/04/2021"], "dates", date_order="mdy")[0] == ["2021-03-04"]
    assert settle(["03/04/2021"], "dates", fallback=Spelling(date_order="dmy"))[0] == ["2021-04-03"]
    with pytest.raises(DataError, match=r"table\.csv: column 'x'.*`date_order`"):
        settle(["03/04/2021"] * 3, "dates")
