"""A value means the same whatever format, partition or neighbours it comes with."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline
from feedline import LocalBackend
from feedline.errors import ConfigError, DataError, FeedlineWarning
from feedline.split._hash import key_hash
from tests.tables import ALL_TRAIN, config, feature, parts, row_ids, split, tensor

pytestmark = pytest.mark.filterwarnings("ignore:Column .* in the training rows")

SAVE = {
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".xlsx": lambda frame, path: frame.to_excel(path, index=False),
    ".jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}
TARGET = {"output_features": [{"name": "y"}]}


@pytest.fixture
def saved(tmp_path):
    def saved(frame, suffix):
        if suffix:
            SAVE[suffix](frame, path := tmp_path / f"{uuid.uuid4()}{suffix}")
        return path if suffix else frame

    return saved


def one(type, source=None, **options):
    return config(feature("x", type, **options), preprocessing=ALL_TRAIN, source=source or {})


def objects(*values):
    return pd.DataFrame({"x": pd.Series(values, dtype=object)})


def types(data):
    return {each.name: each.type for each in data.preprocessor.features}


def with_target(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(other=np.arange(len(frame)) % 7 / 2, y=np.arange(len(frame)) % 2)


@pytest.mark.parametrize("suffix", [None, *SAVE])
def test_a_word_among_hashed_numbers_moves_no_other_key(local, saved, suffix):
    def split_of(*keys):
        frame = objects(*keys).assign(row=range(len(keys)))
        settings = config(feature("row", "number"), preprocessing=split(type="hash", column="x"))
        return [
            [row for row in row_ids(part) if row < 62]
            for part in parts(local.preprocess(saved(frame, suffix), settings))
        ]

    keys = [*range(1000, 1060), 0.5, 1.25]
    assert split_of(*keys, "C536379") == split_of(*keys)


@pytest.mark.parametrize("keys", [np.arange(60) / 8, np.arange(60) % 2 == 0], ids=["floats", "flags"])
def test_a_hash_split_of_a_csv_file_is_that_of_its_frame(local, saved, keys):
    frame = pd.DataFrame({"x": keys, "row": range(60)})
    settings = config(
        feature("row", "number"), preprocessing=split(type="hash", column="x", probabilities=[0.4, 0.3, 0.3])
    )
    assert local.preprocess(saved(frame, ".csv"), settings).digest == local.preprocess(frame, settings).digest


@pytest.mark.parametrize("parallelism", [1, 2, 7])
def test_dates_in_two_spellings_are_dates_on_any_partitioning(tmp_path, parallelism):
    days = pd.date_range("2021-01-01", periods=60)
    frame = with_target(day=[*days.strftime("%Y%m%d"), *days.strftime("%Y-%m-%d")], code=[*days.strftime("%Y%m%d")] * 2)
    backend = LocalBackend(processor={"type": "pandas", "parallelism": parallelism}, cache_dir=tmp_path)
    found = types(backend.preprocess(frame, TARGET))
    assert (found["day"], found["code"]) == ("date", "number")


def test_numeric_categories_carry_across_formats(local, saved):
    frame = pd.DataFrame({"x": [7, 7, 7, 7.5, 7.5, 8]})
    for trained, later in ((saved(frame, ".csv"), frame), (frame, saved(frame, ".csv"))):
        preprocessor = local.preprocess(trained, one("category")).preprocessor
        assert preprocessor.transform(later)["x"].to_pylist() == [1, 1, 1, 2, 2, 3]
        assert [preprocessor.transform_record({"x": x})["x"] for x in (7.0, 7, "7.50", "75")] == [1, 1, 2, 0]


@pytest.mark.parametrize("suffix", [None, *SAVE])
@pytest.mark.parametrize("marker", [-999, "-999.0"])
def test_a_missing_number_is_missing_however_it_is_padded(local, saved, suffix, marker):
    frame = pd.DataFrame({"x": [-999, 1.5, 2.5], "other": 1})
    preprocessor = local.preprocess(saved(frame, suffix), one("number", {"na_values": [marker]})).preprocessor
    assert preprocessor.metadata["x"]["mean"] == 2
    encoded = {preprocessor.transform_record({"x": x})["x"] for x in (None, -999, -999.0, np.int64(-999), "-999.00")}
    assert len(encoded) == 1


@pytest.mark.parametrize("type", ["category", "number", "binary", "date", "text"])
@pytest.mark.parametrize("gap", [pd.NA, pd.NaT, np.nan])
def test_a_record_may_have_any_of_pandas_gaps(local, type, gap):
    values = {"date": ["2021-01-01", "2021-01-02"], "number": [0, 1]}.get(type, ["yes", "no"])
    preprocessor = local.preprocess(pd.DataFrame({"x": values}), one(type)).preprocessor
    assert np.array_equal(*(preprocessor.transform_record({"x": x})["x"] for x in (gap, None)))


@pytest.mark.parametrize(
    ("trained", "later"), [("x;n\n1,25;1\n2,5;2\n", "n,x\n1,1.125\n"), ('x,n\n"1,234.5",1\n2.5,2\n', "n;x\n1;1,125\n")]
)
def test_training_s_thousands_mark_is_not_forced_on_a_file_from_elsewhere(local, tmp_path, trained, later):
    (tmp_path / "a.csv").write_text(trained)
    (tmp_path / "b.csv").write_text(later)
    preprocessor = local.preprocess(tmp_path / "a.csv", one("number")).preprocessor
    with pytest.raises(DataError, match="Set the source option `decimal`"):
        preprocessor.transform(tmp_path / "b.csv")


@pytest.mark.parametrize(
    ("typed", "source", "value"), [("3,5", {}, 3.5), ("n/a", {"decimal": ","}, 0), ("3.5", {}, 3.5)]
)
def test_a_workbook_s_numbers_stay_what_they_are_beside_text(local, saved, typed, source, value):
    path = saved(objects(1.234, 2.125, 7, typed).assign(n=1), ".xlsx")
    data = local.preprocess(path, one("number", source, normalization=None))
    assert tensor(data, "x") == pytest.approx([1.234, 2.125, 7, value])


def test_python_times_keep_their_own_clock(local):
    winter, summer = map(datetime.datetime.fromisoformat, ("2021-01-01T00:30+01:00", "2021-07-01T00:30+02:00"))
    for first, second, expected in (
        (winter, summer, [7, 1, 0, 30]),
        (datetime.date(2021, 1, 1), datetime.datetime(2021, 1, 1, 10, 30), [1, 1, 10, 30]),
    ):
        assert tensor(local.preprocess(objects(first, second), one("date")), "x")[1][[1, 2, 5, 6]].tolist() == expected


@pytest.mark.parametrize(
    ("value", "neighbour"),
    [(Decimal("1.5"), Decimal("2.25")), (True, 1.5), (datetime.datetime(2021, 1, 1), "soon")],
    ids=["decimal", "flag", "midnight"],
)
def test_a_label_is_spelled_alike_beside_any_other(local, value, neighbour):
    alone, beside = (
        local.preprocess(objects(*values), one("category")).preprocessor.metadata["x"]["idx2str"][1]
        for values in ((value, value), (neighbour, value, value))
    )
    assert alone == beside


def test_uuids_are_their_usual_text(local, tmp_path):
    ids = [uuid.UUID(int=index * 7**45 % 2**128) for index in range(1, 41)]
    frame = with_target(key=ids)
    table = pa.table(
        {"key": pa.array([*ids, None]), "raw": pa.array([each.bytes for each in ids] + [None], pa.binary(16))}
    )
    pq.write_table(
        table.append_column("y", [np.arange(41) % 2]).append_column("n", [np.arange(41) % 3]), tmp_path / "t.parquet"
    )
    assert list(types(local.preprocess(tmp_path / "t.parquet", TARGET))) == ["n", "y"]
    settings = config(feature("key", "category"), preprocessing=split(type="hash", column="key"))
    assert local.preprocess(frame, settings).digest == local.preprocess(frame.astype({"key": str}), settings).digest


@pytest.mark.parametrize(
    ("labels", "expected"), [(["1", "NA"], [1, 0]), (["X", "n/a"], [1, 0]), (["no", "maybe"], [0, 1])]
)
def test_the_label_that_sorts_last_is_true_unless_it_says_otherwise(local, labels, expected):
    assert tensor(local.preprocess(pd.DataFrame({"x": labels}), one("binary")), "x").tolist() == expected


def test_accountants_spellings(local):
    frame = pd.DataFrame({"x": [" $-   ", " $   1,234.50 ", " $(5.25)", "7.-"]})
    assert tensor(local.preprocess(frame, one("number", normalization=None)), "x").tolist() == [0, 1234.5, -5.25, 7]
    german = pd.DataFrame({"x": ["5,-", "6,50", "- €"]})
    assert tensor(local.preprocess(german, one("number", normalization=None)), "x").tolist() == [5, 6.5, 0]
    assert types(local.preprocess(with_target(x=frame["x"].tolist() * 5), TARGET))["x"] == "number"


def test_inference_keeps_what_it_can_and_says_why_not(local):
    days = pd.date_range("2021-01-01", periods=99).strftime("%Y-%m-%d").tolist()
    chinese = ["".join(map(chr, row)) for row in np.random.default_rng(0).integers(0x4E00, 0x4F00, (100, 20))]
    frame = with_target(zeroed=[*days, "0000-00-00"], open=[*days, "TBD"], review=chinese).rename_axis("when")
    data = local.preprocess(frame, TARGET | {"defaults": {"number": {"preprocessing": {"fill_value": -1}}}})
    assert types(data) == {"zeroed": "date", "review": "text", "other": "number", "y": "binary"}
    options = {each.name: each.options for each in data.preprocessor.inputs}
    assert (options["review"].tokenizer, options["other"].missing_value_strategy) == ("characters", "fill_with_const")
    assert "The frame's index, 'when', is not read" in data.notes[0]
    assert "'open' is mostly dates, but not all" in data.notes[1]


def test_inferred_types_suit_the_split(local):
    days = pd.date_range("2021-01-01", periods=100, freq="5D")[::-1]
    frame = with_target(day=days.strftime("%Y%m%d"), month=days.strftime("%b-%y"), grade=np.arange(100) % 12)
    data = local.preprocess(frame, TARGET | {"preprocessing": split(type="datetime", column="day")})
    assert (types(data)["day"], row_ids(data.test).tolist()) == ("date", list(range(20)))
    data = local.preprocess(
        frame, TARGET | {"preprocessing": split(type="datetime", column="month", datetime_format="%b-%y")}
    )
    assert types(data)["month"] == "date"
    assert row_ids(data.test).max() < 30
    for target in ("y", "grade"):
        settings = {"output_features": [{"name": target}], "preprocessing": split(type="stratify", column="grade")}
        assert types(local.preprocess(frame, settings))["grade"] == "category"


def test_a_datetime_split_reads_dates_as_their_feature_does(local):
    frame = pd.DataFrame({"x": pd.date_range("2024-01-01", periods=100, freq="3D").strftime("%y-%m-%d")})
    settings = config(
        feature("x", "date", datetime_format="%y-%m-%d"), preprocessing=split(type="datetime", column="x")
    )
    assert row_ids(local.preprocess(frame, settings).test).tolist() == list(range(80, 100))


@pytest.mark.parametrize("first", ["ND,ND", "<0.5,<0.5"])
def test_a_first_row_without_readings_is_no_row_of_units(tmp_path, first):
    (path := tmp_path / "t.csv").write_text(f"x,hum\n{first}\n1.5,2\n2.5,3\n3.5,1\n")
    assert len(feedline.read(path, na_values=["ND"])) == 4
    assert len(feedline.read(path, units_row=True)) == 3


def test_later_data_loses_no_row_unannounced(local, tmp_path):
    (path := tmp_path / "t.csv").write_text("x,size,hum\nShell,1.0,2.0\nBP,3.5,1.0\nTotal,2.0,\n")
    knowing, other = (
        local.preprocess(pd.DataFrame({"x": ["BP", name]}), one("category")).preprocessor for name in ("Total", "Shell")
    )
    assert len(knowing.transform(path)) == 3
    with pytest.warns(FeedlineWarning, match="The last row holds totals"):
        assert len(other.transform(path)) == 2
    path.write_text("x,size,hum\n,ERR,ERR\nShell,1.0,2.0\nBP,3.5,1.0\nBP,2.0,1.0\n")
    with pytest.warns(FeedlineWarning, match="holds units.*`units_row`"):
        assert len(other.transform(path)) == 3
    assert len(other.transform(path, units_row=False)) == 4


@pytest.mark.parametrize("header", ["store,2024-01-01,2024-02-01,2024-03-01", "sample,400,410,420"])
def test_figures_unlike_those_below_are_a_header(tmp_path, header):
    (path := tmp_path / "t.csv").write_text(header + "\n" + "s,0.5,1.25,2.5\n" * 6)
    assert feedline.read(path).column_names == header.split(",")


def test_mistaken_sources_say_what_to_do(local, tmp_path):
    np.savetxt(path := tmp_path / "t.txt", np.ones((20, 3)), header="a b c")
    assert feedline.read(path).shape == (20, 3)
    with pytest.raises(DataError, match="set the source option `header`"):
        local.preprocess(path, TARGET)
    with pytest.raises(ConfigError, match="give true or false, not 0"):
        feedline.read(path, header=0)
    with pytest.raises(DataError, match=r"Column 'x'.*surrogate"):
        feedline.read(objects("\ud83d"))
    (tmp_path / "lake" / "_delta_log").mkdir(parents=True)
    (tmp_path / "lake" / "_delta_log" / "0.json").write_text("{}")
    pq.write_table(pa.table({"x": [1]}), tmp_path / "lake" / "part-0.parquet")
    with pytest.raises(DataError, match="is a Delta Lake table"):
        feedline.read(tmp_path / "lake")


def test_decimal_commas_in_a_vector(local):
    frame = pd.DataFrame({"x": ["1,5;2,5;3", "4,5 5 6,25", "7,8,9"]})
    data = local.preprocess(frame, one("vector", {"decimal": ","}))
    assert np.stack(tensor(data, "x")).tolist() == [[1.5, 2.5, 3], [4.5, 5, 6.25], [7, 8, 9]]
    with pytest.raises(DataError, match="set the source option `decimal`"):
        local.preprocess(frame, one("vector"))


def test_collections_of_strings_are_sets_after_a_csv_file_too(local, saved):
    printed = pd.DataFrame({"x": [["a", "b"], ("b",), {"c"}, ["a", None], set()] * 4, "y": [["p"], ["p", "q"]] * 10})
    lists = printed.assign(x=[[item for item in each if item] for each in printed["x"]])
    data = local.preprocess(saved(printed, ".csv"), TARGET)
    assert types(data) == {"x": "set", "y": "set"}
    assert data.digest == local.preprocess(lists, TARGET).digest


@pytest.mark.parametrize("suffix", [None, ".xlsx", ".jsonl"])
def test_digits_stored_as_text_are_hashed_as_text_whatever_lies_beside_them(local, saved, suffix):
    keys = [*map(str, range(1000, 1040)), *range(20)]
    settings = config(feature("row", "number"), preprocessing=split(type="hash", column="x"))
    for count in (40, 60):
        data = local.preprocess(saved(objects(*keys[:count]).assign(row=range(count)), suffix), settings)
        assert row_ids(data.test).tolist() == [row for row in range(count) if key_hash(keys[row]) >= 0.8 * 2**32]


def test_training_s_marks_serve_a_file_like_its_own(local, tmp_path):
    for trained, later in (('x,n\n"1.234,5",1\n"2,5",2\n', "x,n\n2.000,1\n"), ("x;n\n1,25;1\n2,5;2\n", "x\n2.000\n")):
        (tmp_path / "a.csv").write_text(trained)
        (tmp_path / "b.csv").write_text(later)
        preprocessor = local.preprocess(tmp_path / "a.csv", one("number", normalization=None)).preprocessor
        assert preprocessor.transform(tmp_path / "b.csv")["x"].to_pylist() == [2000]


def test_a_missing_number_is_not_confused_with_its_thousands(local, tmp_path):
    (path := tmp_path / "t.tsv").write_text("x\tn\n1.234,5\t1\n999.000\t2\n999,0\t3\n")
    data = local.preprocess(path, one("number", {"na_values": ["999"]}, normalization=None))
    assert tensor(data, "x").tolist() == [1234.5, 999_000, 0]
    assert data.preprocessor.transform_record({"x": "999.000"})["x"] == 999_000


@pytest.mark.filterwarnings("error:.*time zone")
def test_times_in_another_zone_than_training_s_give_a_warning(local):
    def within(zone):
        return pd.DataFrame({"x": pd.date_range("2021-01-01", periods=3, tz="UTC").tz_convert(zone)})

    preprocessor = local.preprocess(within("UTC"), one("date")).preprocessor
    assert preprocessor.transform(within("Etc/GMT")) == preprocessor.transform(within("UTC"))
    with pytest.warns(FeedlineWarning, match="time zone Europe/London, and training's was in UTC"):
        preprocessor.transform(within("Europe/London"))
