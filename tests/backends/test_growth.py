"""A fitted preprocessor, and `append`."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import feedline
from feedline import LocalBackend
from feedline.errors import ConfigError, DataError, FeedlineWarning
from tests.cache import jobs, tables
from tests.tables import MIXED, config, feature, mixed_frame, parts, row_ids, split, tensor

SPLITS = [
    {"type": "random"},
    {"type": "stratify", "column": "label"},
    {"type": "datetime", "column": "day"},
    {"type": "hash", "column": "id"},
    {"type": "fixed", "column": "fold"},
]


def month(number, rows=600):
    frame = mixed_frame(rows, seed=number)
    days = pd.Timestamp(2024, number, 1) + pd.to_timedelta(np.arange(rows) % 28, "D")
    return frame.assign(day=days, fold=np.arange(rows) % 3)


def shifted(table, by):
    return table.set_column(table.num_columns - 1, "__row__", pa.array(table["__row__"].to_numpy() + by))


def test_a_fitted_preprocessor_fits_nothing(local):
    fitted = local.preprocess(month(1), MIXED).preprocessor
    later = month(2).assign(price=lambda frame: frame.price * 100)
    data = local.preprocess(later, preprocessor=fitted)
    assert data.preprocessor.metadata == fitted.metadata
    assert tensor(data, "price").tolist() == fitted.transform(later)["price"].to_pylist()
    assert (data.from_cache, local.preprocess(later, preprocessor=fitted).from_cache) == (False, True)
    other = local.preprocess(month(3), MIXED).preprocessor
    assert local.preprocess(later, preprocessor=other).digest != data.digest


def test_a_saved_preprocessor_splits_as_it_did_unless_the_config_says_otherwise(local, tmp_path):
    data = local.preprocess(month(1), MIXED | {"preprocessing": split(type="datetime", column="day")})
    data.preprocessor.save(tmp_path / "fitted.json")
    fitted = feedline.Preprocessor.load(tmp_path / "fitted.json")
    assert local.preprocess(month(1), preprocessor=fitted).digest == data.digest
    all_test = {"preprocessing": split(probabilities=[0, 0, 1])}
    assert local.preprocess(month(1), all_test, preprocessor=fitted).rows["test"] == 600


def test_what_does_not_go_with_a_fitted_preprocessor_is_refused(local):
    data = local.preprocess(month(1), MIXED)
    with pytest.raises(ConfigError, match="it is a number, not a category"):
        local.preprocess(month(2), config(feature("price", "category")), preprocessor=data.preprocessor)
    with pytest.raises(ConfigError, match="`preprocessor` must be a fitted one"):
        local.preprocess(month(2), preprocessor=data)
    with pytest.raises(ConfigError, match="`data` must be what"):
        local.append(data.train, month(2))
    with pytest.raises(DataError, match="price"):
        local.append(data, month(2).drop(columns="price"))
    assert [entry.state for entry in local.cache.list()] == ["complete"]


@pytest.mark.parametrize("rule", SPLITS, ids=lambda rule: rule["type"])
def test_old_rows_stay_and_new_ones_are_split_on_their_own(local, rule):
    old = local.preprocess(month(1), MIXED | {"preprocessing": {"split": rule}}, 7)
    before = [part.to_arrow() for part in parts(old)]
    grown = local.append(local.append(old, month(2, 200)), month(3, 300))
    alone = [local.preprocess(month(*each), None, 7, preprocessor=old.preprocessor) for each in ((2, 200), (3, 300))]
    for part, first, second, third in zip(parts(grown), before, *map(parts, alone), strict=True):
        assert part.to_arrow() == pa.concat_tables(
            [first, shifted(second.to_arrow(), 600), shifted(third.to_arrow(), 800)]
        )
    assert [part.to_arrow() for part in parts(old)] == before
    assert grown.preprocessor.metadata == old.preprocessor.metadata


@pytest.mark.parametrize("settings", [{"sample_size": 150}, {"sample_ratio": 0.25}])
def test_new_rows_are_sampled_at_the_same_rate_and_numbered_after_every_old_one(local, settings):
    for _ in ("written", "found in the cache"):
        old = local.preprocess(month(1), MIXED | {"preprocessing": settings})
        ids = np.concatenate([row_ids(part) for part in parts(local.append(old, month(2, 200).assign(clock=0.5)))])
        alone = local.preprocess(month(2, 200), {"preprocessing": {"sample_size": 50}}, preprocessor=old.preprocessor)
        assert sorted(ids[ids >= 600] - 600) == sorted(np.concatenate([row_ids(part) for part in parts(alone)]))
        assert (ids < 600).sum() == 150


def test_dropped_rows_keep_their_numbers_and_are_counted(local):
    gappy = month(1).assign(label=lambda frame: frame.label.mask(frame.index >= 590))
    grown = local.append(local.preprocess(gappy, MIXED), gappy[580:])
    assert sorted(np.concatenate([row_ids(part) for part in parts(grown)])) == [*range(590), *range(600, 610)]
    assert grown.dropped == {"missing label": 20}


def test_each_segment_is_balanced(local):
    rare = [month(number).assign(label=np.arange(600) % 10 == 0) for number in (1, 2)]
    old = local.preprocess(rare[0], MIXED | {"preprocessing": {"oversample_minority": 1.0}})
    train = local.append(old, rare[1]).train.to_arrow().to_pandas()
    assert train.groupby(train["__row__"] >= 600).label.mean().tolist() == [0.5, 0.5]


def test_the_new_rows_of_data_that_came_split_all_train(local):
    old = local.preprocess(config=MIXED, training_set=month(1), test_set=month(2, 100))
    grown = local.append(old, month(3, 50))
    assert row_ids(grown.train).tolist() == list(range(650))
    assert grown.test.to_arrow() == old.test.to_arrow()


def test_new_categories_are_counted(local):
    shops = config(feature("shop", "category"), outputs=[feature("y", "number")])
    old = local.preprocess(pd.DataFrame({"shop": ["a", "b"] * 20, "y": range(40)}), shops)
    new = pd.DataFrame({"shop": ["a", "x", "x", None, "y", "b"], "y": range(6)})
    for _ in ("written", "found in the cache"):
        (note,) = (grown := local.append(old, new)).notes
        assert "'shop' has 2 new categories in 3 rows" in note
    assert local.append(grown, new[:1]).notes == ()


def test_appended_data_is_the_same_on_every_engine(backend, local, tmp_path):
    month(1, 70_000).to_parquet(tmp_path / "old.parquet")
    month(2, 9_000).to_csv(tmp_path / "new.csv", index=False)
    ours, reference = (
        each.append(each.preprocess(tmp_path / "old.parquet", MIXED), tmp_path / "new.csv") for each in (backend, local)
    )
    assert ours.digest == reference.digest
    assert [note for note in ours.notes if "new categories" in note] == [
        note for note in reference.notes if "new categories" in note
    ]


@pytest.mark.parametrize("cache_format", ["parquet", "tfrecord"])
def test_data_from_another_cache_or_format_is_copied(local, tmp_path, cache_format):
    old = local.preprocess(month(1), MIXED)
    other = LocalBackend(cache_dir=tmp_path, cache_format=cache_format)
    grown = other.append(pickle.loads(pickle.dumps(old)), month(2))
    assert grown.digest == local.append(old, month(2)).digest
    assert [(entry.state, entry.shares) for entry in other.cache.verify()] == [("complete", ())]


@pytest.mark.parametrize("cache_format", ["parquet", "tfrecord"])
def test_an_epoch_gives_every_row_once_in_the_same_batches_and_mixes_the_segments(tmp_path, cache_format):
    backend = LocalBackend(cache_dir=tmp_path, cache_format=cache_format)
    train = backend.append(backend.preprocess(month(1, 3000), MIXED), month(2, 1000)).train
    alone = [batch["__row__"] for batch in train.batches(128, seed=3)]
    shares = zip(*(train.batches(128, seed=3, rank=rank, world_size=3) for rank in range(3)), strict=True)
    assert [np.concatenate([each["__row__"] for each in step]).tolist() for step in shares] == list(map(list, alone))
    assert sorted(np.concatenate(alone)) == row_ids(train).tolist()
    assert all(0.2 < (batch >= 3000).mean() < 0.3 for batch in alone[:-1])


def test_files_that_are_appended_a_second_time_are_warned_of(local, tmp_path):
    month(1).to_csv(tmp_path / "1.csv", index=False)
    old = local.preprocess(tmp_path, MIXED)
    month(2).to_csv(tmp_path / "2.csv", index=False)
    with pytest.warns(FeedlineWarning, match=r"1\.csv is in the data already"):
        local.append(old, tmp_path)


@pytest.mark.distributed
def test_any_engine_finishes_an_append_that_was_killed(make_backend, local, tmp_path):
    tables.frame().to_csv(source := tmp_path / "old.csv", index=False)
    new, backend = tables.frame(100, 1), make_backend(cache_dir=tmp_path / "cache")
    old = backend.preprocess(source, tables.CONFIG)
    with jobs.paused("encoding", source, tmp_path / "cache", appended=new) as job:
        job.kill()
    grown = backend.append(old, new)
    assert (grown.from_cache, grown.digest) == (
        False,
        local.append(local.preprocess(source, tables.CONFIG), new).digest,
    )
    assert grown.train.to_arrow()[: len(old.train)] == old.train.to_arrow()
    raw = grown.preprocessor.transform(new)["x"].to_pylist()
    assert tensor(grown, "x")[300:].tolist() == raw
