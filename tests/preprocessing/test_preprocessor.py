import json

import numpy as np
import pandas as pd
import pytest

from feedline import Preprocessor
from feedline.errors import CacheError, DataError
from tests.tables import ALL_TRAIN, MIXED, config, feature, mixed_frame

FRAME = mixed_frame(200)


def test_transform_gives_training_s_tensors_before_and_after_saving(local, tmp_path):
    data = local.preprocess(FRAME, MIXED | {"preprocessing": ALL_TRAIN})
    data.preprocessor.save(tmp_path)
    loaded = Preprocessor.load(tmp_path / "preprocessor.json")
    assert loaded.metadata == data.preprocessor.metadata == json.loads(json.dumps(loaded.metadata))
    assert loaded.transform(FRAME) == data.train.to_arrow().drop_columns("__row__")
    assert "label" not in loaded.transform(FRAME.drop(columns="label")).column_names


@pytest.mark.parametrize("as_text", [False, True])
def test_a_record_equals_its_row(local, as_text):
    frame = FRAME.assign(code=FRAME["id"] % 5)
    inputs = [feature("size", "number"), feature("clock", "number"), feature("price", "number", normalization="log1p")]
    inputs += [feature("kind", "category", most_common=5), feature("code", "category"), feature("flag", "binary")]
    preprocessor = local.preprocess(frame, config(*inputs, outputs=[feature("label", "binary")])).preprocessor
    records = frame.to_dict("records")
    if as_text:
        records = [{key: "" if pd.isna(value) else str(value) for key, value in each.items()} for each in records]
    assert [preprocessor.transform_record(each) for each in records] == preprocessor.transform(frame).to_pylist()


def test_a_single_record_takes_the_fitted_fallback(local):
    settings = config(
        feature("x", "number", missing_value_strategy="ffill", normalization=None), preprocessing=ALL_TRAIN
    )
    preprocessor = local.preprocess(pd.DataFrame({"x": [1, None, 5]}), settings).preprocessor
    assert preprocessor.transform_record({" X": np.nan, "extra": 1}) == {"x": 3}
    with pytest.raises(DataError, match="no key 'x'"):
        preprocessor.transform_record({"y": 1})
    with pytest.raises(DataError, match="'x': 'abc' is not a number"):
        preprocessor.transform_record({"x": "abc"})


def test_training_s_spelling_decides_what_a_later_file_leaves_open(local, tmp_path):
    (tmp_path / "train.csv").write_text("x;y\n1.234,5;a\n2,5;b\n")
    (tmp_path / "new.csv").write_text("x;y\n1.000;a\n")
    settings = config(feature("x", "number", normalization=None), preprocessing=ALL_TRAIN)
    assert (
        local.preprocess(tmp_path / "train.csv", settings).preprocessor.transform(tmp_path / "new.csv")["x"][0].as_py()
        == 1000
    )


def test_a_newer_or_foreign_file_is_refused(tmp_path):
    for content, message in [
        ({"format": "feedline-preprocessor", "version": 99}, "newer Feedline"),
        ([], "not a feedline"),
    ]:
        (tmp_path / "file.json").write_text(json.dumps(content))
        with pytest.raises(CacheError, match=message):
            Preprocessor.load(tmp_path / "file.json")
