import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from feedline.sources import (
    BadValues,
    Spelling,
    as_numbers,
    as_text,
    as_times,
    looks_like,
)

PLAIN, POINT, COMMA = Spelling(), Spelling(thousands=","), Spelling(decimal=",", thousands=".")


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        (PLAIN, {"1": 1, "-2.5e3": -2500, "+.5": 0.5, "inf": np.inf, "-Infinity": -np.inf, "NaN": None}),
        (PLAIN, dict.fromkeys(["", " ", "n/a", "N/A", "NA", "null", "?", "-", "#N/A", "#DIV/0!", " none "])),
        (PLAIN, {" 7 ": 7, "1,234.5": 1234.5, "1,234,567": 1234567, "1 234": 1234, "1'234.5": 1234.5, "True": 1}),
        (PLAIN, {"$5": 5, "-$5": -5, "($1.50)": -1.5, "3.5-": -3.5, "\u22124": -4, "\uff11\uff12": 12, "7%": 0.07}),
        (POINT, {"1,234": 1234, "1.234": 1.234, "12,34,567": 1234567}),
        (COMMA, {"1.234,5": 1234.5, "1,234": 1.234, "1.234": 1234, "1\u00a0234,5 €": 1234.5, "-0,5": -0.5}),
    ],
)
def test_numbers_from_text(spelling, expected):
    text = pa.array([*expected, None])
    for array in (text, text.cast(pa.large_string()), text.dictionary_encode(), pa.chunked_array([text[:1], text[1:]])):
        assert as_numbers(array, spelling).to_pylist() == [*expected.values(), None]


@pytest.mark.parametrize(
    ("array", "numbers", "text"),
    [
        (pa.array([2**53 + 1, None]), [2.0**53, None], ["9007199254740993", None]),
        (pa.array([7.0, 1e-5, np.nan, -np.inf]), [7, 1e-5, None, -np.inf], ["7", "1e-05", None, "-inf"]),
        (pa.array([0.5, 2], pa.float32()), [0.5, 2], ["0.5", "2"]),
        (pa.array(np.array([1.5], np.float16)), [1.5], ["1.5"]),
        (pa.array([True, False, None]), [1, 0, None], ["True", "False", None]),
        (pa.array([decimal.Decimal("1.10")]), [1.1], ["1.10"]),
        (pa.array([b"3", b""]), [3, None], ["3", None]),
        (pa.array(["3", ""], pa.string_view()), [3, None], ["3", None]),
        (pa.array([0.0, -0.0, np.nan]).dictionary_encode(), [0, 0, None], ["0", "0", None]),
        (pa.nulls(2), [None, None], [None, None]),
        (pa.array([None], pa.string()).dictionary_encode(), [None], [None]),
        (pa.array([], pa.float64()), [], []),
        (pa.array([], pa.string()), [], []),
    ],
)
def test_typed_columns(array, numbers, text):
    assert as_numbers(array, PLAIN) == as_numbers(array, COMMA) == pa.array(numbers, pa.float64())
    assert as_text(array).to_pylist() == text


def test_text_of_times_and_of_dictionaries():
    times = pd.to_datetime(["2021-03-04 00:00:00.0", "2021-03-04 05:06:10.0"])
    assert as_text(pa.array(times)).to_pylist() == ["2021-03-04", "2021-03-04 05:06:10"]
    assert as_text(pa.array(times.tz_localize("Europe/Oslo"))).to_pylist()[1] == "2021-03-04 05:06:10+01:00"
    words = as_text(pa.array(["b", "", "b"]).dictionary_encode())
    assert (words.dictionary.to_pylist(), words.indices.to_pylist()) == (["b"], [0, None, 0])


@pytest.mark.parametrize(
    ("spelling", "value", "cause"),
    [
        (PLAIN, "abc", "is not a number$"),
        (PLAIN, "10²", "is not a number$"),
        (PLAIN, "1 2", "is not a number$"),
        (PLAIN, "0x10", "is not a number$"),
        (PLAIN, "1,234", "`decimal`"),
        (POINT, "1,5", "`decimal`"),
        (COMMA, "1.5", "`decimal`"),
    ],
)
def test_bad_numbers(spelling, value, cause):
    with pytest.raises(BadValues, match=cause) as caught:
        as_numbers(pa.array(["1", value, None, "xyz", value]), spelling)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.positions.tolist(), error.value) == ([1, 3, 4], value)


def test_a_dictionary_entry_that_no_row_uses_is_not_bad():
    assert as_numbers(pa.array(["abc", "1"]).dictionary_encode()[1:], PLAIN).to_pylist() == [1]


@pytest.mark.parametrize("array", [pa.array([b"a", b"\xff"]), pa.array([None, [1]])])
def test_what_is_no_text(array):
    with pytest.raises(BadValues) as caught:
        as_text(array)
    assert caught.value.positions.tolist() == [1]


@pytest.mark.parametrize(
    ("text", "local", "offset"),
    [
        ("2021-03-04", "2021-03-04", 0),
        ("2021-03-04T05:06:07.25Z", "2021-03-04 05:06:07.25", 0),
        ("2021-03-04 23:06:07.123456789-05:30", "2021-03-04 23:06:07.123456", -5.5),
        ("2021-03-04T05:06+01:00[Europe/Oslo]", "2021-03-04 05:06", 1),
        ("2021/3/4 5:06", "2021-03-04 05:06", 0),
        ("20210304", "2021-03-04", 0),
        ("2021-03", "2021-03-01", 0),
        ("04/03/2021 12:30 AM", "2021-03-04 00:30", 0),
        ("4.3.21, 12 p.m.", "2021-03-04 12:00", 0),
        ("04-Mar-99", "1999-03-04", 0),
        ("04MAR2021:05:06:07", "2021-03-04 05:06:07", 0),
        ("March 4th, 2021 at 5:06pm EST", "2021-03-04 17:06", -5),
        ("Thu, 04 Mar 2021 05:06:07 +0200", "2021-03-04 05:06:07", 2),
        ("Thu Mar  4 05:06:07 +0100 2021", "2021-03-04 05:06:07", 1),
        ("Sept 1600", "1600-09-01", 0),
    ],
)
def test_times_from_text(text, local, offset):
    local = datetime.datetime.fromisoformat(local)
    instant = local - datetime.timedelta(hours=offset)
    for others in ([], ["n/a", None]):
        times = as_times(pa.array([text, *others]), Spelling(date_order="dmy"))
        assert [part.to_pylist() for part in times] == [[time, *[None] * len(others)] for time in (local, instant)]


def test_a_time_zone_keeps_its_local_hour_whether_typed_or_written():
    series = pd.Series(pd.to_datetime(["2021-01-04 23:30", "2021-07-04 23:30"])).dt.tz_localize("America/New_York")
    text = pa.array(series.astype(str))
    for local, instant in (
        as_times(pa.array(series), PLAIN),
        as_times(text, PLAIN),
        as_times(text, PLAIN, "%Y-%m-%d %H:%M:%S%z"),
    ):
        assert [(time.day, time.hour) for time in local.to_pylist()] == [(4, 23), (4, 23)]
        assert [(time.day, time.hour) for time in instant.to_pylist()] == [(5, 4), (5, 3)]


@pytest.mark.parametrize(
    ("value", "order", "format", "cause"),
    [
        ("2021-02-30", None, None, "is not a date$"),
        ("2021-03-04 25:00", None, None, "is not a date$"),
        ("00/01/2021", "dmy", None, "is not a date$"),
        ("03/04/2021", None, None, "`date_order`"),
        ("04/25/2021", "dmy", None, "`date_order`"),
        (44311, None, None, "is a number"),
        ("30|02|2021", None, "%d|%m|%Y", "in the format"),
        ("now", None, "%Y", "in the format"),
    ],
)
def test_bad_times(value, order, format, cause):
    with pytest.raises(BadValues, match=cause) as caught:
        as_times(pa.array([None, value]), Spelling(date_order=order), format)
    assert caught.value.positions.tolist() == [1]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", " ", "n/a", "2.5"], "number"),
        (["1.234,5", "7"], "number"),
        (["03/04/2021", "1 May 2020", None], "date"),
        (["03.04.2021"], "date"),
        (["1", "abc"], None),
        (["true", "false"], None),
        (["NA", None], None),
        (["10.0.0.1"], None),
    ],
)
def test_looks_like(values, kind):
    assert looks_like(pa.array(values)) == kind


@pytest.mark.parametrize(("words", "kind"), [(50, "number"), (51, None), (999, None)])
def test_the_share_that_looks_like_numbers_is_exact_wherever_the_others_stand(words, kind):
    values = ["word"] * words + ["1.5"] * (1000 - words)
    assert looks_like(pa.array(values), share=0.95) == looks_like(pa.array(values[::-1]), share=0.95) == kind
