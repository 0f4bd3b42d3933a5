import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import feedline
from feedline.errors import ConfigError, DataError
from feedline.preprocessing.features._number import NumberFeature
from tests.tables import ALL_TRAIN, MIXED, config, feature, mixed_frame, tensor

FRAME = mixed_frame(300)


def test_in_memory_libraries_give_one_digest(local):
    table = pa.Table.from_pandas(FRAME)
    frames = [table, table.to_batches()[0], pl.from_arrow(table), pl.from_arrow(table).lazy(), FRAME.convert_dtypes()]
    assert {local.preprocess(frame, MIXED).digest for frame in frames} == {local.preprocess(FRAME, MIXED).digest}


@pytest.mark.distributed
@pytest.mark.parametrize("library", ["dask", "modin", "ray"])
def test_any_distributed_frame_works_on_the_local_backend(library, local, ray_session):
    engine = feedline.engine.get_engine({"type": "modin" if library == "modin" else "dask", "parallelism": 4})
    frame = engine.from_pandas(FRAME)
    if library == "ray":
        frame = engine.to_ray_dataset(frame).map_batches(lambda batch: batch, batch_format="pandas", batch_size=None)
    assert local.preprocess(frame, MIXED).digest == local.preprocess(FRAME, MIXED).digest
    assert feedline.read(frame)["id"].to_pylist() == FRAME["id"].tolist()
    engine.stop()


def test_no_frame_is_collected_on_the_driver(backend, monkeypatch, tmp_path):
    @feedline.register_feature("watched")
    class Watched(NumberFeature):
        def parse(self, column, spelling):
            (tmp_path / f"parse-{os.getpid()}").touch()
            return super().parse(column, spelling)

        def encode(self, values):
            (tmp_path / f"encode-{os.getpid()}").touch()
            return super().encode(values)

    engine = backend.df_engine
    frame, gather, gathered = engine.from_pandas(FRAME), engine.gather, []
    monkeypatch.setattr(engine, "gather", lambda *args: gathered.extend(found := gather(*args)) or found)
    backend.preprocess(frame, config(feature("size", "watched")))
    feedline.get_splitter("stratify", column="label").split(frame, backend)

    touched = [path.name.split("-") for path in tmp_path.iterdir()]
    assert {step for step, _ in touched} == {"parse", "encode"}
    assert all((int(pid) == os.getpid()) == engine.in_process for _, pid in touched)
    if not engine.in_process:
        frames = [each for each in gathered if isinstance(each, pd.DataFrame)]
        assert frames == []


def test_rows_go_by_position_and_the_user_s_frame_is_unchanged(backend):
    frame = pd.DataFrame({0: [3.0, 1.0, 2.0, 5.0], 1: list("abab")}, index=[9, 2, 2, 0])
    before = frame.copy()
    settings = config(feature(0, "number", normalization=None), feature(1, "category"), preprocessing=ALL_TRAIN)
    for source in (frame, backend.df_engine.from_pandas(frame)):
        assert tensor(backend.preprocess(source, settings), "0").tolist() == [3, 1, 2, 5]
    pd.testing.assert_frame_equal(frame, before)


def test_objects_that_arrow_has_no_type_for():
    frame = pd.DataFrame({"mixed": [1, "a", None, 2.0], "huge": [2**70, 1, None, 2], "grid": [np.eye(2)] * 4})
    table = feedline.read(frame).to_pydict()
    assert table["mixed"] == ["1", "a", None, "2"]
    assert table["huge"][0] == str(2**70)
    assert table["grid"][0] == [[1, 0], [0, 1]]


def test_a_changed_frame_is_a_miss(local):
    frame = FRAME.copy()
    assert [local.preprocess(each, MIXED).from_cache for each in (FRAME, frame)] == [False, True]
    frame.loc[299, "price"] += 1
    assert not local.preprocess(frame, MIXED).from_cache


def test_what_is_no_source_is_refused(local):
    with pytest.raises(ConfigError, match="not a int"):
        local.preprocess(3, MIXED)
    with pytest.raises(DataError, match="columns 1, 3 have one name, 'a'"):
        feedline.read(pd.DataFrame([[1, 2, 3]], columns=["a", "b", "a"]))
    with pytest.raises(DataError, match="has no rows"):
        local.preprocess(FRAME[:0], MIXED)
