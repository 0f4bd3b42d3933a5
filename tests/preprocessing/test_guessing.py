"""Types are guessed from the first rows and checked as the rest are staged. The result is that of reading them all."""

import numpy as np
import pandas as pd
import pytest

import feedline
from feedline._support import progress
from feedline.errors import DataError
from feedline.preprocessing._inference import _resolving
from tests.tables import mixed_frame

pytestmark = pytest.mark.filterwarnings("ignore::feedline.errors.FeedlineWarning")

HEAD, ROWS = 200, 700
TARGET = {"output_features": [{"name": "label"}]}
RANDOM = np.random.default_rng(0)
NUMBERS = RANDOM.normal(size=ROWS).round(4).astype(str).tolist()
WHOLE = RANDOM.integers(100, 9999, ROWS).astype(str).tolist()
DAYS = pd.date_range("2024-01-13", periods=ROWS).strftime("%d/%m/%Y").tolist()


def changed(values, late):
    return [*values[:-50], late, *values[-49:]]


OVERTURNED = {
    "a stray word": (changed(NUMBERS, "see note"), "number"),
    "a word that parses": (changed(NUMBERS, "true"), "number"),
    "a leading zero": (changed(WHOLE[:100] * 7, "0042"), "category"),
    "labels after numbers": ([*WHOLE[:100] * 3, *(f"w{n % 50}" for n in range(ROWS - 300))], "category"),
    "a date that is none": (changed(DAYS[:100] * 7, "soon"), "category"),
    "a third answer": (changed(["yes", "no"] * (ROWS // 2), "maybe"), "category"),
    "a missing answer": (changed(["yes", "no"] * (ROWS // 2), None), "binary"),
    "a constant that changes": (changed(["a"] * ROWS, "b"), "category"),
    "values after none": ([None] * 300 + NUMBERS[300:], "number"),
}


@pytest.fixture(autouse=True)
def _short_head(monkeypatch):
    monkeypatch.setattr(_resolving, "SAMPLE_ROWS", HEAD)


@pytest.fixture
def reads(monkeypatch):
    """The names of the passes that read the source."""
    names, stage = [], progress.stage
    monkeypatch.setattr(progress, "stage", lambda name, *rest, **more: names.append(name) or stage(name, *rest, **more))
    return lambda: [name for name in names if name in ("Inspecting", "Reading")]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_right_guess_needs_one_read(backend, tmp_path, reads, suffix):
    file = tmp_path / f"table.{suffix}"
    getattr(mixed_frame(ROWS), f"to_{suffix}")(file, index=False)
    data = backend.preprocess(file, TARGET)
    assert reads() == ["Reading"]
    assert data.digest == backend.preprocess(file, feedline.infer_config(file, "label")).digest
    assert "Column 'id' is left out: it looks like an id." in data.notes


@pytest.mark.parametrize("case", OVERTURNED)
def test_a_later_row_overturns_the_guess(local, tmp_path, reads, case):
    values, kind = OVERTURNED[case]
    file = tmp_path / "table.csv"
    mixed_frame(ROWS)[["size", "label"]].assign(late=values).to_csv(file, index=False)
    data = local.preprocess(file, TARGET)
    assert reads().count("Reading") == 2
    assert data.preprocessor.inputs[-1].name == "late"
    assert data.preprocessor.inputs[-1].type == kind
    assert data.digest == local.preprocess(file, feedline.infer_config(file, "label")).digest
    assert not any("day first" in note for note in data.notes)


def test_a_later_file_may_hold_a_number_as_text(local, tmp_path):
    frame = mixed_frame(ROWS)[["price", "label"]]
    (folder := tmp_path / "parts").mkdir()
    frame[:400].to_parquet(folder / "1.parquet")
    frame[400:].assign(price=changed(frame["price"][400:].astype(str).tolist(), "sold")).to_parquet(
        folder / "2.parquet"
    )
    assert local.preprocess(folder, TARGET).preprocessor.inputs[0].options.na_values == ["sold"]


def test_a_target_that_begins_with_one_class_gets_them_all(local):
    frame = mixed_frame(ROWS).assign(label=np.repeat(["a", "b", "c", "c"], [300, 200, 100, 100]))
    assert local.preprocess(frame, TARGET).preprocessor.outputs[0].type == "category"


def test_rows_that_a_filter_drops_have_no_say(local, reads):
    frame = mixed_frame(ROWS).assign(late=changed(["yes", "no"] * (ROWS // 2), "maybe"))
    data = local.preprocess(frame, TARGET | {"steps": [{"filter": "late <> 'maybe'"}]})
    assert data.preprocessor.inputs[-1].type == "binary"
    assert reads() == ["Reading"]


def test_the_data_s_own_error_is_still_raised(local, tmp_path):
    mixed_frame(ROWS).to_csv(tmp_path / "table.csv", index=False)
    lines = (tmp_path / "table.csv").read_text().splitlines()
    (tmp_path / "table.csv").write_text("\n".join([*lines[:500], lines[500] + ",1,2", *lines[501:]]))
    with pytest.raises(DataError, match="line 501"):
        local.preprocess(tmp_path / "table.csv", TARGET)
