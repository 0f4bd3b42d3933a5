import numpy as np
import pandas as pd
import pytest

import feedline
from feedline.errors import DataError
from feedline.preprocessing import Config, resolve
from feedline.sources import InProcess, open_files

NUMBERS = [str(row * 1.25) for row in range(24)]


def saved(tmp_path, name="t.csv", **columns):
    frame = pd.DataFrame({"x": NUMBERS, "y": NUMBERS[::-1]} | columns)
    frame.to_csv(tmp_path / name, index=False)
    return tmp_path / name


@pytest.mark.parametrize("word", ["see note", "12..5", "<0.5", "2021-03-04", "K9"])
@pytest.mark.parametrize("parallelism", [1, 24])
def test_one_stray_cell_leaves_a_column_its_type(tmp_path, word, parallelism):
    strayed = [*NUMBERS[:7], word, *NUMBERS[8:]]
    source = open_files(saved(tmp_path, x=strayed, y=strayed[::-1]))
    config, notes = resolve(Config.load({"output_features": [{"name": "y"}]}), source, InProcess(parallelism))
    for feature in (*config.input_features, *config.output_features):
        assert (feature.type, feature.preprocessing["na_values"]) == ("number", [word])
    assert f"Column 'x' is read as numbers, and 1 cell(s) that are not count as missing: {word!r}." in notes


def test_a_stray_cell_gives_the_tensors_of_an_empty_one(tmp_path, local):
    config = {"output_features": [{"name": "y"}]}
    strayed = local.preprocess(saved(tmp_path, x=["oops", *NUMBERS[1:]], y=[*NUMBERS[1:], "tbd"]), config)
    empty = local.preprocess(saved(tmp_path, "e.csv", x=["", *NUMBERS[1:]], y=[*NUMBERS[1:], ""]), config)
    assert (strayed.digest, strayed.dropped) == (empty.digest, {"missing y": 1})
    assert strayed.preprocessor.transform_record({"x": "oops"}) == empty.preprocessor.transform_record({"x": None})
    with pytest.raises(DataError, match="'other' is not a number"):
        strayed.preprocessor.transform_record({"x": "other"})


def test_labels_among_numbers_stay_labels():
    rows = np.arange(200)
    frame = pd.DataFrame(
        {
            "rooms": np.where(rows < 9, "5+", rows % 4 + 1),
            "postcode": np.where(rows < 1, "unknown", [f"{row % 40:05}" for row in rows]),
            "y": np.where(rows < 1, "other", rows % 3),
        }
    )
    config = feedline.infer_config(frame, "y")
    assert {each.type for each in (*config.input_features, *config.output_features)} == {"category"}
