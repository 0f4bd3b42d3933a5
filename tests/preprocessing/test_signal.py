"""What an inferred input keeps of its column: times of day, durations, units, codes, gaps and tails."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import feedline
from feedline.errors import DataError, FeedlineWarning
from feedline.preprocessing import FIRST_INFERENCE_VERSION, Config, resolve
from feedline.sources import open_source
from tests.tables import config, feature, split, tensor

pytestmark = pytest.mark.filterwarnings("ignore:.*alone explains")

TARGET = {"output_features": [{"name": "y"}]}
MINUTES = np.random.default_rng(0).permutation(1440)[:120].tolist()
MIDNIGHT = datetime.datetime(2024, 1, 1)


def clock(pattern):
    return lambda minutes: f"{MIDNIGHT + datetime.timedelta(minutes=minutes):{pattern}}"


def table(values):
    return pd.DataFrame({"x": values, "y": np.arange(len(values)) / 7})


def read_back(data):
    return data.preprocessor.inputs[0].decode(tensor(data, "x")).to_numpy()


def inferred(frame, column="x"):
    entries = {each.name: each for each in feedline.infer_config(frame.assign(other=frame.y), "y").input_features}
    return entries.get(column)


WRITTEN = {
    "typed time": (lambda m: datetime.time(m // 60, m % 60), 60),
    "24 hours": (clock("%H:%M"), 60),
    "12 hours": (clock("%-I:%M %p"), 60),
    "military": (clock("%H%M"), 60),
    "typed duration": (lambda m: pd.Timedelta(minutes=m), 60),
    "pandas": (lambda m: str(pd.Timedelta(minutes=7 * m)), 420),
    "words": (lambda m: f"{m // 60}h {m % 60}m" if m >= 60 else f"{m}m", 60),
    "race": (lambda m: str(datetime.timedelta(seconds=5 * m)).removeprefix("0:"), 5),
    "unit": (lambda m: f"{m} CC", 1),
    "thousands": (lambda m: f"{m * 10:,} km", 10),
    "decimal comma": (lambda m: f"{m / 4} kg".replace(".", ","), 0.25),
    "dollars": (lambda m: f"${m * 1.5:,.2f}", 1.5),
    "currency code": (lambda m: f"CHF {m}.00", 1),
    "mixed": (lambda m: f"{m / 1000} kg" if m > 1000 else f"{m} g", 1),
    "multiples": (lambda m: f"{m / 10}K" if m >= 100 else str(m * 100), 100),
}


@pytest.mark.parametrize("spelling", WRITTEN)
def test_measures_become_numbers_from_a_frame_a_file_and_a_record(local, tmp_path, spelling):
    write, scale = WRITTEN[spelling]
    frame = table([write(minutes) for minutes in MINUTES])
    data = local.preprocess(frame, TARGET)
    np.testing.assert_allclose(read_back(data) / scale, MINUTES, atol=1e-3)
    frame.to_csv(tmp_path / "table.csv", index=False)
    assert data.preprocessor.transform(tmp_path / "table.csv")["x"].to_pylist() == tensor(data, "x").tolist()
    assert data.preprocessor.transform_record({"x": frame.x[5]})["x"] == tensor(data, "x")[5]


def test_a_unit_that_does_not_convert_is_never_read_as_another(local):
    few = [f"{m} km/kg" if row < 3 else "null kmpl" if row == 3 else f"{m} kmpl" for row, m in enumerate(MINUTES)]
    data = local.preprocess(table([*few, "ask"]), TARGET)
    assert np.flatnonzero(np.isnan(data.preprocessor.inputs[0].with_nan(tensor(data, "x")))).tolist() == [
        0,
        1,
        2,
        3,
        120,
    ]
    assert "4 cell(s) with 'ask', 'km/kg' count as missing" in data.notes[0]
    with pytest.raises(DataError, match="'30 mpg' is not a number in 'kmpl'"):
        data.preprocessor.transform_record({"x": "30 mpg"})

    for pair in (("{} kmpl", "{} mpg"), ("${}.50", "€{}.50"), ("{}y", "{}m")):
        frame = table([pair[row % 2].format(m) for row, m in enumerate(MINUTES)]).assign(other=MINUTES)
        data = local.preprocess(frame, TARGET)
        assert [each.name for each in data.preprocessor.inputs] == ["other"]
        assert "which do not convert" in data.notes[0]
    with pytest.raises(DataError, match=r"The target 'x' mixes '\$', '€'"):
        feedline.infer_config(table(["$1.50", "€2.50"] * 9), "x")


def test_a_unit_in_the_last_row_counts_on_every_engine(backend, local, tmp_path):
    table([*(f"{row % 997} g" for row in range(12_000)), "2 kg", "5 apples"]).to_csv(tmp_path / "late.csv", index=False)
    data = backend.preprocess(tmp_path / "late.csv", TARGET)
    assert data.preprocessor.inputs[0].options.na_values == ["apples"]
    assert read_back(data)[-2] == pytest.approx(2000)
    assert data.digest == local.preprocess(tmp_path / "late.csv", TARGET).digest


@pytest.mark.parametrize("label", ["A{}", "Zone {}", "{}-{}", "{} Main St, Apt {}"])
def test_labels_with_digits_are_no_measures(label):
    assert inferred(table([label.format(m % 40, m % 40) for m in MINUTES])).type == "category"


@pytest.mark.parametrize("ticks", [1, 1000, 10**6, 10**9])
def test_unix_times_are_dates(local, tmp_path, ticks):
    seconds = 1_609_011_200 + np.array([0, *MINUTES]) * 7919  # The first also reads as 1609-01-12, 00 hours.
    frame = table(seconds * ticks).rename(columns={"x": "created_at"})
    frame.to_csv(tmp_path / "table.csv", index=False)
    by_time = {"preprocessing": split(type="datetime", column="created_at")}
    typed = frame.assign(created_at=pd.to_datetime(seconds, unit="s"))
    for settings in (TARGET, TARGET | by_time, config(feature("created_at", "date"), outputs=[feature("y", "number")])):
        found = [local.preprocess(source, settings) for source in (typed, frame, tmp_path / "table.csv")]
        assert len({data.digest for data in found}) == 1
    for value in (int(seconds[0] * ticks), "2020-12-26 19:33:20"):
        assert found[1].preprocessor.transform_record({"created_at": value})["created_at"][:3].tolist() == [
            2020,
            12,
            26,
        ]
    assert found[1].preprocessor.transform(frame[:1])["created_at"][0].as_py()[0] == 2020
    assert inferred(table(seconds * ticks)).type == "number"


@pytest.mark.parametrize("name", [None, "day"])
def test_a_frame_s_datetime_index_is_an_input(backend, name):
    frame = table(MINUTES).set_index(pd.date_range("2024-01-01", periods=120, name=name))
    data = backend.preprocess(backend.df_engine.from_pandas(frame), TARGET)
    column = name or "index"
    assert data.digest == backend.preprocess(frame.reset_index()[["x", column, "y"]], TARGET).digest
    assert data.preprocessor.transform(frame[40:])[column][0].as_py()[:3] == [2024, 2, 10]
    assert backend.preprocess(backend.df_engine.from_pandas(frame.shift(freq="D")), TARGET).digest != data.digest
    assert feedline.read(frame).column_names == ["x", "y"]


def test_rows_that_have_lost_their_datetime_index_are_still_encoded(local, tmp_path):
    frame = table(MINUTES).set_index(pd.date_range("2024-01-01", periods=120))
    preprocessor = local.preprocess(frame, TARGET).preprocessor
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.warns(FeedlineWarning, match="rows.csv has no 'index'"):
        assert preprocessor.transform(tmp_path / "rows.csv")["index"].to_pylist() == [[0] * 9] * 120
    with pytest.warns(FeedlineWarning, match="The record has no 'index'"):
        assert not preprocessor.transform_record(frame.iloc[0].to_dict())["index"].any()


@pytest.mark.parametrize("kind", ["sentinels", "tail"])
def test_extreme_values_leave_the_others_apart(local, kind):
    values = np.random.default_rng(0).normal(size=500)
    values = np.exp(9 * values) if kind == "tail" else np.where(np.arange(500) % 100, values, 999_999_999)
    encoded = tensor(local.preprocess(table(values), TARGET), "x")
    assert len(np.unique(encoded)) == len(np.unique(values))
    assert inferred(table(np.exp(np.random.default_rng(0).normal(size=500)))).preprocessing.get("normalization") is None


def test_whole_numbers_that_are_or_may_be_codes():
    rng = np.random.default_rng(0)
    stores = rng.integers(100, 160, 2000)
    frame = table(stores).assign(store_id=stores, visits=rng.poisson(20, 2000), lines_of_code=stores)
    assert [inferred(frame, name).type for name in ("store_id", "lines_of_code", "x")] == ["category", *["number"] * 2]
    assert [inferred(frame, name).preprocessing.get("codes") for name in ("x", "visits")] == [True, None]


def test_a_gap_shows_in_a_flag_and_in_a_column_of_one_value(local):
    data = local.preprocess(table(["yes", "no", None] * 20).assign(mark=[1, None] * 30), TARGET)
    assert tensor(data, "x")[:3].tolist() == [1, 0, 0.5]
    assert data.preprocessor.transform_record({"x": None, "mark": 1}) == {"x": 0.5, "mark": 1}
    assert tensor(data, "mark")[:2].tolist() == [1, 0]


def test_an_inferred_count_of_zeros_and_ones_takes_a_two(local):
    frame, later = table([0, 1] * 20), pa.table({"x": [0, 1, 2, 17]})
    preprocessor = local.preprocess(frame, TARGET).preprocessor
    assert preprocessor.transform(later)["x"].to_pylist() == [0, 1, 1, 1]
    assert preprocessor.transform_record({"x": 2})["x"] == 1
    with pytest.raises(DataError, match="'maybe' is neither"):
        preprocessor.transform_record({"x": "maybe"})
    with pytest.raises(DataError, match="'2' is neither"):
        local.preprocess(frame, config(feature("x", "binary"))).preprocessor.transform(later)


def test_the_first_rules_stay_as_they_were_released(local):
    columns = {
        "time": [clock("%H:%M")(m % 40) for m in MINUTES],
        "unit": [f"{m % 40} CC" for m in MINUTES],
        "stray": [*(str(m % 40) for m in MINUTES[1:]), "see note"],
        "store_id": [m % 20 for m in MINUTES],
        "created_at": [1_700_000_000 + m for m in MINUTES],
        "x": [*MINUTES[1:], 1e9],
        "flag": [0, 1, None] * 40,
    }
    frame = table(MINUTES).assign(**columns).set_index(pd.date_range("2024-01-01", periods=120))
    found, _ = resolve(
        Config.load(TARGET), open_source(frame, local.df_engine), local.df_engine, FIRST_INFERENCE_VERSION
    )
    number = ("number", {"missing_value_strategy": "fill_with_mean"})
    assert {each.name: (each.type, each.preprocessing) for each in found.input_features} == {
        **dict.fromkeys(("time", "unit", "stray"), ("category", {})),
        **dict.fromkeys(("store_id", "created_at", "x"), number),
        "flag": ("binary", {}),
    }


@pytest.mark.parametrize(("model", "epochs"), [("network", 12), ("gbm", 6)])
def test_each_kind_of_column_decides_a_target_with_no_config(local, model, epochs):
    rng, rows = np.random.default_rng(0), 1000
    minutes, stores, size = rng.integers(0, 1440, rows), rng.integers(0, 30, rows), rng.normal(size=rows)
    gap, rare = rng.random(rows) < 0.3, rng.random(rows) < 0.01
    cases = {
        "clock": (list(map(clock("%I:%M %p"), minutes.tolist())), np.sin(minutes / 229)),
        "store": (rng.permutation(9000)[stores], rng.normal(size=30)[stores]),
        "gappy": (np.where(gap, np.nan, rng.normal(size=rows)), gap + rng.random(rows) / 100),
        "tail": (np.where(rare, 999_999, np.exp(3 * size - 9)), np.where(rare, 0, size)),
    }
    frame = pd.DataFrame(
        {key: each for name, pair in cases.items() for key, each in zip((name, f"{name}_y"), pair, strict=True)}
    )
    data = local.preprocess(frame, {"output_features": [{"name": f"{name}_y"} for name in cases]})
    trainer = local.create_trainer(model=model, epochs=epochs)
    trainer.train(data.train, data.validation, data.test)
    assert {name: scores["r2"] > 0.9 for name, scores in trainer.test_metrics.items()} == {
        f"{name}_y": True for name in cases
    }
