import json

import numpy as np
import pandas as pd
import pytest
import yaml

import feedline
from feedline import Config
from feedline.errors import ConfigError, DataError, FeedlineWarning
from tests.tables import ALL_TRAIN, MIXED, config, feature, mixed_frame, tensor


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input_feature": []}, "Did you mean 'input_features'"),
        (config(feature("x", "numbr")), "Did you mean 'number'"),
        (config(feature("x", "number", normalisation="zscore")), "'x'.*Did you mean 'normalization'"),
        (config(feature("x", "number", normalization="zscores")), "'x'.*normalization.*not 'zscores'"),
        (config(feature("x", "category", most_common=0)), "most_common.*not 0"),
        (config(feature("x", "number"), feature("x", "category")), "More than one feature is named 'x'"),
        (config({"type": "number"}), r"input_features\[0\].name is required"),
        (config(feature("__row__", "number")), "reserved"),
        ({"defaults": {"numbers": {}}}, "Did you mean 'number'"),
        ({"preprocessing": {"sample_ratio": 2}}, "sample_ratio"),
        ({"preprocessing": {"oversample_minority": 0.5}}, "exactly one output"),
        ({"source": {"delimeter": ";"}}, "Did you mean 'delimiter'"),
        ("absent.yaml", r"no config file .*absent\.yaml"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        Config.load(settings)


def test_a_wrong_trainer_key_or_column_is_found_before_any_work(local):
    with pytest.raises(ConfigError, match="Did you mean 'epochs'"):
        local.preprocess(mixed_frame(9), MIXED | {"trainer": {"epoch": 3}})
    with pytest.raises(DataError, match=r"'prize'.*Did you mean 'price'"):
        local.preprocess(mixed_frame(9), config(feature("prize", "number")))


def test_defaults_columns_and_yaml(local, tmp_path):
    settings = config(
        {"name": "a", "column": " X ", "type": "number"},
        {"name": "b", "column": "x", "type": "number", "preprocessing": {"normalization": None}},
        defaults={"number": {"preprocessing": {"normalization": "minmax"}}},
        preprocessing=ALL_TRAIN,
    )
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    data = local.preprocess(pd.DataFrame({"x": [2, 4]}), tmp_path / "config.yaml")
    assert (tensor(data, "a").tolist(), tensor(data, "b").tolist()) == ([0, 1], [2, 4])
    assert Config.load(yaml.safe_load(data.config.to_yaml())) == Config.load(settings)


def test_a_json_file_keeps_every_character(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config(feature("\N{ROCKET}", "number"))))
    assert Config.load(tmp_path / "config.json").input_features[0].name == "\N{ROCKET}"


def test_ludwig_s_model_keys_give_one_warning():
    ludwig = config(
        {"name": "x", "type": "number", "encoder": {"type": "dense"}},
        {"name": "off", "type": "number", "active": False},
        combiner={"type": "concat"},
        trainer={"optimizer": {"type": "adam"}, "train_steps": 5},
    )
    with pytest.warns(FeedlineWarning, match=r"ignored: combiner, encoder, trainer\.optimizer\.") as caught:
        loaded = Config.load(ludwig)
    assert len(caught) == 1
    assert ([each.name for each in loaded.input_features], loaded.trainer) == (["x"], {"max_steps": 5})


def types_of(config):
    return {each.name: each.type for each in config.input_features + config.output_features}


def test_inference_is_the_same_from_a_frame_and_from_text(local, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "customer_id": rng.permutation(100) * 13,
            "counter": range(100),
            "token": [f"t{value:x}" for value in rng.permutation(100)],
            "same": 1,
            "void": None,
            "age": rng.integers(18, 90, 100),
            "weight": [*rng.normal(70, 9, 97).round(1), " ", "n/a", None],
            "postcode": rng.choice(["01234", "20095"], 100),
            "member": rng.choice(["Yes", "no", "Y"], 100),
            "city": rng.choice(["New York", "Oslo", "NA"], 100),
            "joined": pd.date_range("2020-01-01", periods=100),
            "review": [f"the {value} words of a review" for value in range(100)],
            "spend": rng.normal(size=100),
        }
    )
    frame.to_csv(tmp_path / "people.csv", index=False)
    expected = {"age": "number", "weight": "number", "postcode": "category", "member": "binary", "city": "category"}
    expected |= {"joined": "date", "review": "text", "spend": "number"}
    assert types_of(feedline.infer_config(frame, "spend")) == expected
    data = local.preprocess(tmp_path / "people.csv", {"output_features": [{"name": "spend"}]})
    assert types_of(data.config) == expected
    assert data.notes == (
        *(f"Column {name!r} is left out: it looks like an id." for name in ("customer_id", "counter", "token")),
        "Column 'same' is left out: it is constant.",
        "Column 'void' is left out: it is empty.",
    )


def test_inference_looks_at_whole_columns(backend, tmp_path):
    rows = 30_000
    late = pd.DataFrame(
        {
            "n": [*map(str, np.arange(rows - 2) % 97), "", "1.5"],
            "code": [*map(str, np.arange(rows - 1) % 97), "K9"],
            "y": np.arange(rows) * 3 // rows,
        }
    )
    late.to_csv(tmp_path / "late.csv", index=False)
    data = backend.preprocess(tmp_path / "late.csv", {"output_features": [{"name": "y"}]})
    assert types_of(data.config) == {"n": "number", "code": "category", "y": "category"}
    assert any("'code' is mostly numbers" in note for note in data.notes)


def test_pandas_own_types(local):
    frame = pd.DataFrame(
        {
            "band": pd.cut(np.arange(24), 3),
            "month": pd.period_range("2020-01", periods=24, freq="M"),
            "code": pd.Categorical([3, 5, 8] * 8),
            "point": [[row, -row] for row in range(24)],
        }
    )
    data = local.preprocess(frame, {"output_features": [{"name": "point"}]})
    assert types_of(data.config) == {"band": "category", "month": "date", "code": "category", "point": "vector"}
    record, row = (
        data.preprocessor.transform_record(frame.iloc[13].to_dict()),
        data.preprocessor.transform(frame)[13:14],
    )
    assert {name: value.tolist() for name, value in record.items()} == row.to_pylist()[0]
    assert record["month"][:3].tolist() == [2021, 2, 1]
    assert record["band"] > 0


def test_a_fixed_split_s_column_is_no_feature(local):
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5], "Split": [0, 0, 2], "y": ["a", "b", "a"]})
    data = local.preprocess(frame, {"output_features": [{"name": "y"}], "preprocessing": {"split": {"type": "fixed"}}})
    assert types_of(data.config) == {"x": "number", "y": "binary"}


def test_a_class_that_may_mean_missing_is_kept_and_noted(tmp_path):
    (file := tmp_path / "table.csv").write_text("mass,sex\n" + "3.5,MALE\n2.5,FEMALE\n3.1,NA\n" * 9)
    data = feedline.LocalBackend().preprocess(file, {"output_features": [{"name": "sex"}]})
    assert "NA" in data.preprocessor.metadata["sex"]["idx2str"]
    assert any("--na-values NA" in note for note in data.notes)


@pytest.mark.parametrize("twin", ["new york", "New York.", "New\N{NO-BREAK SPACE}York"])
def test_categories_that_look_alike_stay_apart_with_a_warning(twin):
    frame = pd.DataFrame({"city": ["New York", "Oslo", twin]})
    with pytest.warns(FeedlineWarning, match="look alike"):
        data = feedline.LocalBackend().preprocess(
            training_set=frame, config={"input_features": [{"name": "city", "type": "category"}]}
        )
    assert data.preprocessor.metadata["city"]["vocab_size"] == 4


def test_numbers_with_a_unit_are_noted():
    frame = pd.DataFrame({"length": [f"{row % 40}.5 mm" for row in range(200)], "y": [0, 1] * 100})
    data = feedline.LocalBackend().preprocess(frame, {"output_features": [{"name": "y"}]})
    assert any("'length' is read as a number in 'mm'" in note for note in data.notes)
