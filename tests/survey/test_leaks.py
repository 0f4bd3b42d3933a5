import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from feedline import LocalBackend
from feedline._storage import Location
from feedline.cache import Manifest
from feedline.errors import FeedlineWarning
from tests.cli.report.runs import command

TARGET = {"output_features": [{"name": "churned"}]}


def customers(rows):
    random = np.random.default_rng(0)
    age = random.integers(18, 90, rows)
    churned = age + random.normal(0, 15, rows) > 70
    closed_on = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, rows), "D")
    frame = pd.DataFrame({"age": age, "closed_on": closed_on, "reason": random.choice(["price", "moved"], rows)})
    frame.loc[~churned, ["closed_on", "reason"]] = None
    return frame.assign(churned=churned)


def warned(backend, frame, settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FeedlineWarning)
        backend.preprocess(frame, settings)
    assert {each.filename for each in caught} <= {__file__}
    return [str(each.message).split("'")[1] for each in caught if "alone explains" in str(each.message)]


def test_preparing_warns_of_columns_that_give_the_target_away_also_from_the_cache(local):
    frame = customers(400)
    assert warned(local, frame, TARGET) == warned(local, frame, TARGET) == ["closed_on", "reason"]
    assert warned(local, frame, TARGET | {"columns": {"exclude": ["closed_on", "reason"]}}) == []


def test_a_hit_reads_no_rows_and_an_entry_without_its_warnings_gives_the_same(tmp_path):
    frame, backend = customers(400), LocalBackend(cache_dir=tmp_path)
    with pytest.warns(FeedlineWarning):
        digest = backend.preprocess(frame, TARGET).digest

    def hit():
        with warnings.catch_warnings(action="ignore"):
            data = backend.preprocess(frame, TARGET)
        return data.from_cache, data.digest, warned(backend, frame, TARGET)

    (entry,) = (Location.of(each.parent) for each in tmp_path.glob("*/manifest.json"))
    manifest = Manifest.read(entry)
    replace(manifest, concerns=None).write(entry)
    assert hit() == (True, digest, ["closed_on", "reason"])
    manifest.write(entry)
    for file in tmp_path.rglob("*.parquet"):
        file.write_bytes(bytes(file.stat().st_size))
    assert hit() == (True, digest, ["closed_on", "reason"])


def test_a_sample_of_a_large_sorted_table_is_enough(local):
    frame = customers(400_000).sort_values("churned")
    assert warned(local, frame, TARGET) == ["closed_on", "reason"]


def test_the_command_line_warns_once_and_before_training(tmp_path, capsys):
    customers(400).to_csv(tmp_path / "t.csv", index=False)
    command(
        "train", tmp_path / "t.csv", "--target=churned", "--exclude=reason", "--epochs=1", "--out", tmp_path / "run"
    )
    before, _, after = capsys.readouterr().err.partition("Epoch 1")
    assert before.count("Warning: Column 'closed_on' alone explains 100% of 'churned'") == 1
    assert after
    assert "alone explains" not in after
