import os
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

from feedline import errors
from feedline.engine import DaskEngine, ModinEngine, PandasEngine, get_engine, register_engine
from feedline.errors import ConfigError

FRAME = pd.DataFrame({"x": np.arange(10), "tags": [[i, i] for i in range(10)], "raw": [b"\xff"] * 10})


def test_tasks_map_reduce_and_shuffle_in_order(engine):
    assert engine.map(lambda item: item * 2, range(20)) == list(range(0, 40, 2))
    letters = [engine.submit(partial(str, index)) for index in range(20)]
    assert engine.gather([engine.reduce(letters, "".join)]) == ["".join(map(str, range(20)))]
    pairs = [engine.submit(partial(list, (index, -index))) for index in range(10)]
    assert engine.gather(engine.shuffle(pairs, 2, sum)) == [45, -45]


def test_a_shuffle_of_many_results_adds_few_tasks_and_keeps_their_order(monkeypatch):
    engine, submitted = PandasEngine(), []
    lists = [engine.submit(partial(list, [[index]] * 32)) for index in range(3200)]
    submit = engine.submit
    monkeypatch.setattr(engine, "submit", lambda *task: submitted.append(task) or submit(*task))
    merged = engine.gather(engine.shuffle(lists, 32, lambda parts: [item for part in parts for item in part]))
    assert merged == [list(range(3200))] * 32
    assert len(submitted) < len(lists)
    engine.stop()


def test_a_task_that_others_share_runs_once(engine):
    drawn = engine.submit(partial(os.urandom, 16))
    first, second = engine.gather([engine.submit(bytes.hex, drawn), engine.submit(bytes.hex, drawn)])
    assert first == second


def test_tasks_run_off_the_calling_thread(engine):
    places = engine.map(lambda _: (os.getpid(), threading.get_ident()), range(4))
    assert (os.getpid(), threading.get_ident()) not in places
    assert all((pid == os.getpid()) == engine.in_process for pid, _ in places)


def test_a_task_s_error_arrives_as_itself(engine):
    def fail(kind, item):
        if item == 2:
            raise kind("row 2 is bad")

    for kind in (errors.DataError, errors.SourceNotFoundError, errors.StorageError, errors.MissingExtraError):
        with pytest.raises(kind) as caught:
            engine.map(partial(fail, kind), range(5))
        assert (type(caught.value), str(caught.value)) == (kind, "row 2 is bad")


def test_frames_keep_their_order_index_and_objects(engine):
    shuffled = FRAME.set_axis([5, 3, 3, 9, 0, 1, 1, 8, 7, 2])
    frame = engine.persist(engine.parallelize(engine.from_pandas(shuffled)))
    assert isinstance(frame, engine.df_lib.DataFrame)
    assert len(engine.partitions(frame)) == (3 if engine.partitioned else 1)
    assert_frame_equal(engine.compute(frame), shuffled)
    assert_frame_equal(engine.compute(engine.reset_index(frame)), FRAME)
    assert_frame_equal(engine.compute(engine.concat([frame, frame])), pd.concat([shuffled, shuffled]))


def test_maps(engine):
    frame = engine.from_pandas(FRAME)
    x = frame["x"]
    assert_series_equal(engine.compute(engine.map_objects(x, lambda value: value + 1)), FRAME.x + 1)
    assert engine.compute(engine.map_objects(x, lambda value: [value], meta=("x", "object"))).tolist()[3] == [3]
    assert engine.compute(engine.apply_objects(frame, lambda row: row.x + sum(row.tags))).tolist()[3] == 9
    assert_series_equal(engine.compute(engine.map_partitions(x, lambda part: part * 2)), FRAME.x * 2)
    doubled = engine.map_batches(frame, lambda batch: batch.assign(y=batch.x * 2))
    assert_frame_equal(engine.compute(doubled), FRAME.assign(y=FRAME.x * 2))
    assert engine.reduce_objects(x, lambda values: values.sum()) == 45
    like = engine.df_like(frame, {"a": engine.map_objects(x, str), "b": x})
    assert engine.compute(like).to_dict("list") == {"a": list("0123456789"), "b": list(range(10))}


def test_a_filter_may_empty_partitions(engine):
    frame = engine.from_pandas(FRAME)
    late = frame[frame["x"] > 7]
    assert engine.reduce_objects(late["x"], max) == 9
    assert engine.compute(engine.map_objects(late["x"], float)).tolist() == [8.0, 9.0]
    assert engine.compute(engine.df_like(frame, {"a": late["x"]}))["a"].isna().sum() == 8
    compact = engine.remove_empty_partitions(late)
    assert len(engine.partitions(compact)) == 1
    assert_frame_equal(engine.compute(compact), FRAME[8:], check_index_type=False)
    assert len(engine.compute(engine.remove_empty_partitions(frame[frame["x"] < 0]))) == 0


def test_split_gives_consecutive_parts(engine):
    found = engine.split(engine.from_pandas(FRAME), [0.7, 0, 0.3])
    assert [engine.compute(part)["x"].tolist() for part in found] == [list(range(7)), [], [7, 8, 9]]


def test_parquet_round_trip(engine, tmp_path):
    table = FRAME.assign(late=[None] * 9 + ["only here"])
    path = str(tmp_path / "out.parquet")
    engine.to_parquet(engine.from_pandas(pd.concat([table, table], ignore_index=True)), path)
    engine.write_predictions(engine.from_pandas(table), path)
    assert pd.read_parquet(path)["late"].tolist()[-1] == "only here"
    back = engine.compute(engine.read_predictions(path))
    assert back["x"].tolist() == back.index.tolist() == list(range(10))
    assert list(back["tags"][4]) == [4, 4]


@pytest.mark.distributed
def test_ray_dataset_round_trip(engine, ray_session):
    dataset = engine.to_ray_dataset(engine.from_pandas(FRAME[["x"]]))
    assert dataset.count() == 10
    assert_frame_equal(engine.compute(engine.from_ray_dataset(dataset)), FRAME[["x"]])


def test_get_engine():
    assert isinstance(get_engine("modin"), ModinEngine)
    assert get_engine({"type": "dask", "parallelism": 5, "use_ray": False}).parallelism == 5
    assert not DaskEngine(_use_ray=False).use_ray
    register_engine("mine")(mine := type("Mine", (PandasEngine,), {}))
    assert type(get_engine({"type": "mine"})) is mine
    for wrong, message in [
        ("dasc", "Did you mean 'dask'"),
        ({"type": "dask", "paralelism": 2}, "Did you mean 'parallelism'"),
        ({"parallelism": 0}, "`parallelism` must be"),
    ]:
        with pytest.raises(ConfigError, match=message):
            get_engine(wrong)


@pytest.mark.parametrize("index", [[5, 3, 4, 9, 0, 1, 6, 8, 7, 2], [0, 1, 2, 3, 4] * 2], ids=["unsorted", "repeated"])
def test_df_like_keeps_the_rows_in_order(engine, index):
    frame = engine.from_pandas(FRAME.set_axis(index))
    like = engine.compute(engine.df_like(frame, {"a": engine.map_objects(frame["x"], str), "b": frame["x"]}))
    assert like.to_dict("list") == {"a": list("0123456789"), "b": list(range(10))}
    assert like.index.tolist() == index


def test_a_map_may_change_the_index(engine):
    moved = engine.map_partitions(engine.from_pandas(FRAME), lambda part: part.set_axis(part.index + 100))
    assert engine.compute(moved.loc[102:103])["x"].tolist() == [2, 3]


def test_parts_are_read_in_natural_order(engine, tmp_path):
    with pytest.raises(errors.SourceNotFoundError, match="no Parquet file"):
        engine.read_predictions(str(tmp_path))
    for index in (1, 2, 10):
        pd.DataFrame({"x": [index]}).to_parquet(tmp_path / f"part.{index}.parquet")
    assert engine.compute(engine.read_predictions(str(tmp_path)))["x"].tolist() == [1, 2, 10]


@pytest.mark.distributed
def test_engines_may_stop_in_any_order():
    import dask

    def settings():
        return [dask.config.get(key, None) for key in ("scheduler", "dataframe.convert-string")]

    before, first, second = settings(), DaskEngine(use_ray=False), DaskEngine(use_ray=False)
    first.start()
    second.start()
    first.stop()
    assert settings() == ["threads", False]
    second.stop()
    assert settings() == before
