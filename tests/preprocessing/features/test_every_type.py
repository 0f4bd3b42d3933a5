"""One table with every feature type, through the whole pipeline."""

import os
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from feedline import FeedlineError, LocalBackend
from feedline.preprocessing import Preprocessor
from tests.every_type import every_type, picture


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-type")
    frame, config = every_type(folder)
    return SimpleNamespace(folder=folder, frame=frame, config=config, data=LocalBackend().preprocess(frame, config))


def with_options(config, **options):
    entries = config["input_features"]
    return config | {"input_features": [each | {"preprocessing": each["preprocessing"] | options} for each in entries]}


def test_every_backend_gives_one_digest(table, backend, tmp_path):
    for part, start in enumerate(range(0, len(table.frame), 9)):
        table.frame[start : start + 9].to_parquet(tmp_path / f"part-{part}.parquet")
    assert backend.preprocess(str(tmp_path), table.config).digest == table.data.digest


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda frame, path: frame.to_csv(path, index=False)),
        ("a.parquet", pd.DataFrame.to_parquet),
        ("a.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso")),
        ("a.xlsx", lambda frame, path: frame.to_excel(path, index=False)),
    ],
)
def test_every_file_format_gives_one_digest(table, tmp_path, name, save):
    save(table.frame, tmp_path / name)
    assert LocalBackend().preprocess(str(tmp_path / name), table.config).digest == table.data.digest


def test_both_cache_formats_give_the_same_rows(table, tmp_path):
    data = LocalBackend(cache_dir=tmp_path, cache_format="tfrecord").preprocess(table.frame, table.config)
    assert data.digest == table.data.digest
    assert data.train.to_arrow() == table.data.train.to_arrow()


def test_a_record_a_table_and_a_batch_are_transformed_alike(table, tmp_path):
    table.data.preprocessor.save(str(tmp_path / "saved"))
    preprocessor = Preprocessor.load(str(tmp_path / "saved"))
    rows = preprocessor.transform(table.frame).to_pylist()
    batch = next(iter(table.data.train.batches(100)))
    for feature in preprocessor.inputs:
        expected = np.array([row[feature.name] for row in rows]).reshape(len(rows), *feature.spec.shape)
        np.testing.assert_array_equal(batch[feature.name], expected[batch["__row__"]], feature.name)
    for record, row in zip(table.frame.to_dict("records"), rows, strict=True):
        transformed = preprocessor.transform_record(record)
        for feature in preprocessor.inputs:
            np.testing.assert_array_equal(
                np.ravel(transformed[feature.name]), np.ravel(row[feature.name]), feature.name
            )


@pytest.mark.parametrize("strategy", ["ffill", "bfill"])
def test_gaps_take_a_neighbours_value(table, strategy):
    frame = table.frame.assign(split=0)
    config = table.config | {"preprocessing": {"split": {"type": "fixed"}}}
    data = LocalBackend().preprocess(frame, with_options(config, missing_value_strategy=strategy))
    batch = next(iter(data.train.batches(100)))
    order = np.argsort(batch["__row__"])
    for name in (feature.name for feature in data.preprocessor.inputs):
        gap, values = frame[name].isna().argmax(), batch[name][order]
        np.testing.assert_array_equal(values[gap], values[gap - 1 if strategy == "ffill" else gap + 1], name)


def test_lazy_files_give_the_same_batches(table):
    config = table.config | {"defaults": {kind: {"preprocessing": {"in_memory": False}} for kind in ("image", "audio")}}
    lazy = LocalBackend().preprocess(table.frame, config)
    assert [feature.name for feature in lazy.preprocessor.inputs if feature.lazy] == ["image", "audio"]
    np.testing.assert_equal(list(lazy.train.batches(16)), list(table.data.train.batches(16)))


def test_paths_start_beside_the_table_and_a_changed_file_is_a_cache_miss(tmp_path):
    frame, config = every_type(tmp_path)
    path = str(tmp_path / "table.csv")
    frame.assign(image=frame["image"].map(os.path.basename, na_action="ignore")).to_csv(path, index=False)
    backend = LocalBackend(cache_dir=tmp_path / "cache")
    first = backend.preprocess(path, config)
    assert first.preprocessor.transform(path) == first.preprocessor.transform(frame)
    assert backend.preprocess(path, config).from_cache

    (tmp_path / "0.png").write_bytes(picture(np.zeros((6, 8, 3), np.uint8)))
    assert backend.preprocess(path, config).digest != first.digest
    (tmp_path / "0.png").unlink()
    with pytest.raises(FeedlineError, match=r"table\.csv, line \d+.*0\.png"):
        backend.preprocess(path, config)


@pytest.mark.parametrize(
    ("kind", "good", "bad", "cause"),
    [("image", picture(np.zeros((2, 2), np.uint8)), b"hello", "not an image"), ("vector", [1, 2], [3], "should be 2")],
    ids=["image", "vector"],
)
def test_a_bad_value_beyond_the_training_rows_is_traced_to_its_row(kind, good, bad, cause):
    frame = pd.DataFrame({"x": [good, good, bad], "y": [True, False, True], "split": [0, 0, 2]})
    config = {
        "input_features": [{"name": "x", "type": kind}],
        "output_features": [{"name": "y", "type": "binary"}],
        "preprocessing": {"split": {"type": "fixed"}},
    }
    with pytest.raises(FeedlineError, match=rf"row \d.*column 'x'.*{cause}"):
        LocalBackend().preprocess(frame, config)
