"""The promises "same data" and "no leak"."""

import numpy as np
import pandas as pd
import pytest

import feedline
from feedline.preprocessing import _fitting
from tests.tables import MIXED, config, feature, mixed_frame, parts, row_ids, split, tensor

FRAME = mixed_frame(2 * 65_536 + 5)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    FRAME.to_csv(folder / "table.csv", index=False)
    FRAME.to_parquet(folder / "table.parquet", row_group_size=3_000)
    return folder


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("reference")).preprocess(FRAME, MIXED)


@pytest.mark.parametrize("partitions", [1, 7, 64])
def test_one_digest_from_every_engine_and_partitioning(make_backend, partitions, files, reference):
    backend = make_backend(parallelism=partitions)
    for source in (files / "table.csv", files / "table.parquet", backend.df_engine.from_pandas(FRAME)):
        data = backend.preprocess(source, MIXED)
        assert not data.from_cache
        assert data.digest == reference.digest
        assert data.preprocessor.metadata == reference.preprocessor.metadata


def test_statistics_are_numpy_s_on_the_training_rows(reference):
    train, metadata = FRAME.iloc[row_ids(reference.train)], reference.preprocessor.metadata
    for name in ("size", "clock", "price"):
        assert metadata[name]["mean"] == pytest.approx(np.nanmean(train[name]), rel=1e-12, abs=1e-12)
        assert metadata[name]["std"] == pytest.approx(np.nanstd(train[name], ddof=1), rel=1e-12)
    assert [metadata["price"][key] for key in ("q1", "q2", "q3")] == np.percentile(
        train["price"], [25, 50, 75]
    ).tolist()
    counts = train["kind"].value_counts()
    assert metadata["kind"]["idx2str"] == ["<UNK>", *sorted(counts.index, key=lambda kind: (-counts[kind], kind))[:50]]


def test_the_digest_sees_one_changed_test_value(local, reference):
    changed = FRAME.copy()
    changed.loc[row_ids(reference.test)[-1], "price"] += 1
    data = local.preprocess(changed, MIXED)
    assert data.train.digest == reference.train.digest
    assert data.digest != reference.digest


def test_a_vocabulary_merged_by_value_is_the_same(local, reference, monkeypatch):
    monkeypatch.setattr(_fitting, "_SCATTER_ABOVE_ROWS", 0)
    local.df_engine.set_parallelism(3)
    assert local.preprocess(FRAME, MIXED).digest == reference.digest


def test_adding_a_feature_moves_no_row(local, reference):
    fewer = local.preprocess(FRAME, MIXED | {"input_features": MIXED["input_features"][:1]})
    assert np.array_equal(row_ids(fewer.test), row_ids(reference.test))


@pytest.mark.parametrize("strategy", ["ffill", "bfill"])
def test_gaps_are_filled_within_each_part_across_tasks(backend, strategy):
    values = np.where(np.random.default_rng(0).random(200_000) < 0.3, np.nan, np.arange(200_000.0))
    values[:20] = values[-20:] = values[60_000:135_000] = np.nan  # both ends, and a whole block
    frame = pd.DataFrame({"x": values})
    data = backend.preprocess(
        frame, config(feature("x", "number", missing_value_strategy=strategy, normalization=None))
    )
    fallback = frame["x"][row_ids(data.train)].mean()
    for part in parts(data):
        expected = getattr(frame["x"][row_ids(part)], strategy)().fillna(fallback)
        np.testing.assert_array_equal(part.to_arrow()["x"], expected.astype("float32"))


def test_nothing_outside_the_training_rows_is_fitted(backend):
    frame = pd.DataFrame({"x": [1, 2, 3, 1e6, None], "c": ["a", "b", "a", "new", "new"], "split": [0, 0, 0, 1, 2]})
    features = feature("x", "number", missing_value_strategy="fill_with_mean"), feature("c", "category")
    data = backend.preprocess(frame, config(*features, preprocessing=split(type="fixed")))
    assert tensor(data, "x").tolist() == [-1, 0, 1, 1e6 - 2, 0]
    assert tensor(data, "c").tolist() == [1, 2, 1, 0, 0]


def test_data_that_came_split(backend, tmp_path):
    FRAME[100:130][FRAME.columns[::-1]].to_csv(tmp_path / "test.csv", index=False)
    data = backend.preprocess(config=MIXED, training_set=FRAME[:100], test_set=tmp_path / "test.csv")
    assert [row_ids(part).tolist() for part in parts(data)] == [list(range(100)), [], list(range(30))]
    assert data.preprocessor.metadata["price"]["max"] == FRAME["price"][:100].max()
    assert data.test.to_arrow()["label"].to_pylist() == FRAME["label"][100:130].tolist()
