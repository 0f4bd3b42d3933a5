"""`feedline train DATA --from RUN`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import feedline
from feedline._storage import Location
from feedline.backends import Clues, prepare_from_run
from feedline.errors import ConfigError, DataError
from feedline.preprocessing import Config
from tests.cli.report.runs import command
from tests.tables import parts, row_ids

RELEASED = Path(__file__).parents[1] / "stored" / "release-0.1.0" / "inferred"


def month(number, rows=100):
    rng = np.random.default_rng(number)
    x = rng.normal(size=rows).round(6)
    return pd.DataFrame({"x": x, "shop": rng.choice([*"abc", f"opened {number}"], rows), "y": 3 * x + 1})


def save(frame, file):
    frame.to_csv(file, index=False, mode="a", header=not file.exists())


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    (folder / "data").mkdir()
    for number in (2, 3):
        save(month(number), folder / "data" / f"{number}.csv")
    flags = ["--target", "y", "--seed", 5, "--epochs", 2, "--cache-dir", folder / "cache"]
    command("train", folder / "data", "--out", folder / "run", *flags)
    data = feedline.LocalBackend(cache_dir=folder / "cache").preprocess(
        folder / "data", {"output_features": [{"name": "y"}]}, 5
    )
    return folder / "run", data


@pytest.fixture
def source(first, tmp_path):
    """The run's files in another place, which no cache knows."""
    return shutil.copytree(first[0].parent / "data", tmp_path / "data")


def grown(backend, run, source, **config):
    return prepare_from_run(backend, Location.of(run), {"source": source}, Config.load(config), Clues())


def assert_kept(old, new, added):
    for before, after in zip(parts(old), parts(new), strict=True):
        assert after.to_arrow()[: len(before)] == before.to_arrow()
    assert sum(new.rows.values()) == sum(old.rows.values()) + added


def test_a_run_goes_on_month_after_month_and_resumes(first, source, local, tmp_path):
    run, old = first
    save(month(4), source / "4.csv")
    result = command(
        "train", source, "--from", run, "--out", tmp_path / "second", "--epochs", 1, "--learning-rate", 1e-12
    )
    assert result["digest"] == local.append(old, month(4)).digest
    assert any("'shop' has 1 new category in" in note for note in result["notes"])
    before, after = (feedline.load(each).predict_record({"x": 1, "shop": "a"}) for each in (run, tmp_path / "second"))
    assert after == pytest.approx(before, abs=1e-4)

    save(month(1), source / "1.csv")
    flags = ["--from", tmp_path / "second", "--out", tmp_path / "third", "--target", "y"]
    assert command("train", source, *flags, "--epochs", 1)["digest"] == (
        local.append(local.append(old, month(4)), month(1)).digest
    )
    assert command("train", source, *flags, "--epochs", 2, "--resume")["resumed_from_step"] > 0
    with pytest.raises(ConfigError, match="Resume it with the same --from"):
        command("train", source, *flags[2:], "--resume")


def test_files_keep_their_rows_parts_whatever_they_are_called(first, source, backend):
    (source / "2.csv").rename(source / "9.csv")
    save(month(1), source / "1.csv")
    assert_kept(first[1], grown(backend, first[0], source), 100)


def test_a_last_file_may_grow_and_files_may_be_joined(first, source, local, tmp_path):
    assert grown(local, first[0], source).digest == first[1].digest
    save(month(4, 30), source / "3.csv")
    assert_kept(first[1], data := grown(local, first[0], source), 30)
    pd.concat([month(2), month(3), month(4, 30)]).to_parquet(tmp_path / "all.parquet")
    assert grown(local, first[0], tmp_path / "all.parquet").digest == data.digest


CHANGES = {
    "2.csv has changed": lambda source: save(month(4, 30), source / "2.csv"),
    "3.csv is gone": lambda source: (source / "3.csv").unlink() or save(month(4), source / "4.csv"),
    "3.csv has changed": lambda source: month(3)[::-1].to_csv(source / "3.csv", index=False),
    "4.csv is a copy of 2.csv": lambda source: shutil.copy(source / "2.csv", source / "4.csv"),
    "repeat rows that the run has seen": lambda source: save(pd.concat([month(3)[40:], month(4)]), source / "4.csv"),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_source_in_which_a_test_row_could_train_is_refused(first, source, local, cause):
    CHANGES[cause](source)
    with pytest.raises(DataError, match=cause):
        grown(local, first[0], source)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"preprocessing": {"split": {"probabilities": [0.9, 0.05, 0.05]}}}, "its rows would change parts"),
        ({"columns": {"exclude": ["Shop"]}}, "'shop' as a category, so it cannot be excluded"),
        ({"output_features": [{"name": "x"}]}, "has 'x' among its `output_features`"),
    ],
)
def test_what_the_run_has_fixed_cannot_be_changed(first, source, local, config, message):
    with pytest.raises(ConfigError, match=message):
        grown(local, first[0], source, **config)


def test_rows_that_are_equal_by_chance_are_no_repeats(local, tmp_path):
    def few(seed, rows):
        return pd.DataFrame(np.random.default_rng(seed).integers(0, 12, (rows, 3)), columns=["a", "b", "y"])

    few(0, 300).to_csv(tmp_path / "0.csv", index=False)
    old = local.preprocess(tmp_path / "0.csv", {"output_features": [{"name": "y"}]})
    local.create_trainer(max_steps=1).train(old.train, save_path=tmp_path / "run")
    few(1, 3000).to_csv(tmp_path / "1.csv", index=False)
    assert_kept(old, grown(local, tmp_path / "run", tmp_path / "*.csv"), 3000)


@pytest.mark.parametrize("new_files", [["a.csv", "z.csv"], ["table.csv"]])
def test_a_released_run_goes_on_with_its_types_and_its_test_rows(local, tmp_path, new_files):
    (tmp_path / "data").mkdir()
    table = Path(shutil.copy(RELEASED / "table.csv", tmp_path / "data"))
    old = local.preprocess(table, {"output_features": [{"name": "sold"}]}, resume_from=RELEASED / "run")
    assert old.train.digest == json.loads((RELEASED / "run" / "run.json").read_text())["digest"]
    rows = pd.read_csv(table, dtype=str, keep_default_na=False)
    for turn, name in enumerate(new_files, 1):
        mixed = {column: np.roll(rows[column], turn * at) for at, column in enumerate(rows)}
        save(pd.DataFrame(mixed)[:50], table.with_name(name))

    result = command("train", tmp_path / "data", "--from", RELEASED / "run", "--out", tmp_path / "new", "--epochs", 1)
    data = grown(local, tmp_path / "new", tmp_path / "data")
    assert data.digest == result["digest"]
    assert set(row_ids(data.train)).isdisjoint(row_ids(old.test))
    assert data.test.to_arrow()[: len(old.test)] == old.test.to_arrow()

    rows[::-1].to_csv(table, index=False)
    with pytest.raises(DataError, match="does not record which files it has seen"):
        grown(local, RELEASED / "run", tmp_path / "data")
