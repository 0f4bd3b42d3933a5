from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import feedline
from feedline.errors import ConfigError, DataError
from feedline.split import Splitter, get_splitter, register_splitter
from feedline.split._hash import key_hash
from feedline.split._shares import part_sizes
from tests.tables import config, feature, parts, row_ids, split

USUAL = (0.7, 0.1, 0.2)


def table(rows):
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "row": np.arange(rows),
            "class": rng.choice(["a", "b", "c", None], rows, p=[0.6, 0.3, 0.07, 0.03]),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 9, rows), "D"),
            "user": rng.integers(0, 40, rows),
            "split": rng.integers(0, 3, rows),
        }
    )


def rows_of(splitter, frame, engine, **options):
    found = splitter.split(engine.from_pandas(frame), SimpleNamespace(df_engine=engine), **options)
    assert all(isinstance(part, engine.df_lib.DataFrame) for part in found)
    return [engine.compute(part)["row"].tolist() for part in found]


SPLITS = [
    {"type": "random"},
    {"type": "fixed"},
    {"type": "stratify", "column": "class"},
    {"type": "datetime", "column": "day"},
    {"type": "hash", "column": "user"},
]


@pytest.mark.parametrize("options", SPLITS, ids=lambda options: options["type"])
def test_frames_and_preprocess_agree_on_every_engine(options, backend, local):
    frame = table(100)
    expected = rows_of(get_splitter(**options), frame, local.df_engine)
    assert sorted(np.concatenate(expected)) == list(range(100))
    assert rows_of(get_splitter(**options), frame, backend.df_engine) == expected
    data = backend.preprocess(frame, config(feature("row", "number"), preprocessing=split(**options)))
    assert [row_ids(part).tolist() for part in parts(data)] == expected


def test_the_random_split_is_exact_seeded_and_pinned(local):
    engine = local.df_engine
    assert list(map(len, rows_of(get_splitter(), table(100), engine))) == [70, 10, 20]
    assert rows_of(get_splitter(), table(10), engine) == [[0, 1, 2, 5, 6, 8, 9], [4], [3, 7]]
    assert rows_of(get_splitter(), table(10), engine, random_seed=1) != [[0, 1, 2, 5, 6, 8, 9], [4], [3, 7]]


def test_empty_parts_and_more_partitions_than_rows(make_backend):
    engine = make_backend(parallelism=8).df_engine
    assert list(map(len, rows_of(get_splitter(), table(3), engine))) == [1, 1, 1]
    assert rows_of(get_splitter(probabilities=[1, 0, 0]), table(3), engine) == [[0, 1, 2], [], []]
    assert rows_of(get_splitter(), table(0), engine) == [[], [], []]


def test_sizes_stay_exact_across_blocks(local):
    frame = table(2 * 65_536 + 3)
    sizes = part_sizes(len(frame), USUAL)
    assert list(map(len, rows_of(get_splitter(), frame, local.df_engine))) == sizes

    stratified = rows_of(get_splitter("stratify", column="class"), frame, local.df_engine)
    assert list(map(len, stratified)) == sizes
    classes = frame["class"].fillna("")
    for rows, share in zip(stratified, USUAL, strict=True):
        assert (classes[rows].value_counts() - classes.value_counts() * share).abs().max() <= 1

    by_time = np.split(np.argsort(frame["day"].to_numpy(), kind="stable"), np.cumsum(sizes)[:2])
    assert rows_of(get_splitter("datetime", column="day"), frame, local.df_engine) == list(map(sorted, by_time))


def test_a_class_of_one_row_trains(local):
    frame = table(40).assign(**{"class": ["a"] * 37 + ["x", "y", "z"]})
    train, _, _ = rows_of(get_splitter("stratify", column="class"), frame, local.df_engine)
    assert len(train) == 28
    assert {37, 38, 39} <= set(train)


def test_a_datetime_split_goes_by_the_instant(local):
    def order(values, **options):
        frame = pd.DataFrame({"row": range(3), "at": values})
        splitter = get_splitter("datetime", column="at", probabilities=[1 / 3] * 3, **options)
        return [row for (row,) in rows_of(splitter, frame, local.df_engine)]

    assert order(["2021-01-01T10:00:00+00:00", "2021-01-01T11:00:00+05:00", "2021-01-01T09:00:00-05:00"]) == [1, 0, 2]
    assert order(["03/04/2021", "25/03/2021", "04/03/2021"]) == [2, 1, 0]
    assert order(["02.01.21", "01.02.21", "01.01.21"], datetime_format="%m.%d.%y") == [2, 1, 0]
    assert order(["2021-01-02", None, "2021-01-01"]) == [1, 2, 0]
    assert order(["2021-01-02", None, "2021-01-01"], fill_value="2030-01-01") == [2, 0, 1]


def test_a_fixed_split_takes_names_and_drops_its_column(local):
    frame = pd.DataFrame({"row": range(4), "set": ["Train", "test", " validation", "0"]})
    assert rows_of(get_splitter("fixed", column="set"), frame, local.df_engine) == [[0, 3], [2], [1]]
    assert list(get_splitter("fixed", column="set").split(frame, local)[0]) == ["row"]
    with pytest.raises(DataError, match=r"Row 1, column 'split'.*'3' names no part"):
        get_splitter("fixed").split(pd.DataFrame({"split": [0, 3]}), local)


def test_the_hash_split_is_ludwig_s(local, tmp_path):
    assert list(map(key_hash, (0, 1, "1", "a"))) == [3825645229, 3460175622, 673141672, 65771235]
    frame, splitter = table(500), get_splitter("hash", column="user")
    expected = np.searchsorted([0.7 * 2**32, 0.8 * 2**32], frame["user"].map(key_hash))
    expected = [np.flatnonzero(expected == part).tolist() for part in range(3)]
    assert rows_of(splitter, frame, local.df_engine) == expected

    grown = pd.concat([frame, pd.DataFrame({"row": [500], "user": [None]}, dtype=float)], ignore_index=True)
    grown.to_csv(tmp_path / "grown.csv", index=False)
    settings = config(feature("row", "number"), preprocessing=split(type="hash", column="user"))
    for source in (grown, tmp_path / "grown.csv"):
        assert [
            [row for row in row_ids(part) if row < 500] for part in parts(local.preprocess(source, settings))
        ] == expected


def test_a_user_s_splitters_work_on_the_workers(backend, tmp_path):
    @register_splitter("by_remainder")
    class ByRemainder(Splitter):
        required_columns = ("row",)

        def keys(self, rows, spellings):
            return rows["row"].cast("int64").to_numpy() % 3

    @register_splitter("by_frames")
    class ByFrames(Splitter):
        def __init__(self, modulus):
            self.modulus = modulus

        def split(self, df, backend, random_seed=42):
            return tuple(df[df["row"] % self.modulus == part] for part in range(3))

    table(9).to_csv(tmp_path / "rows.csv", index=False)
    for options in ({"type": "by_remainder"}, {"type": "by_frames", "modulus": 3}):
        data = backend.preprocess(
            tmp_path / "rows.csv", config(feature("user", "number"), preprocessing=split(**options))
        )
        assert [row_ids(part).tolist() for part in parts(data)] == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]


def test_what_a_splitter_says_of_itself():
    splitter = get_splitter("stratify", column="c", probabilities=[0.8, 0, 0.2])
    assert splitter.required_columns == ["c"]
    assert [splitter.has_split(part) for part in range(3)] == [True, False, True]
    with pytest.raises(ConfigError, match="'c' is a number"):
        splitter.validate(config(feature("c", "number")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probabilities": [0.7, 0.2, 0.2]}, "add up to 1.1"),
        ({"probabilities": [1.2, -0.2, 0]}, "at least 0"),
        ({"probabilities": [0.5, 0.5]}, "three shares"),
        ({"type": "stratified"}, "Did you mean 'stratify'"),
        ({"type": "hash"}, "column is required"),
        ({"probabilites": [1, 0, 0]}, "Did you mean 'probabilities'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigError, match=message):
        feedline.get_splitter(**options)


def test_a_frame_of_another_library_is_refused(local):
    with pytest.raises(ConfigError, match="not a pyarrow Table"):
        get_splitter().split(pa.table({"x": [1]}), local)


@pytest.mark.distributed
def test_a_frame_on_the_user_s_own_client_is_split_there(dask_cluster):
    import dask.dataframe as dd
    from distributed import Client

    with Client(dask_cluster), feedline.DaskBackend() as backend:
        frame = dd.from_pandas(table(100), npartitions=3).persist()
        assert list(map(len, get_splitter().split(frame, backend))) == [70, 10, 20]
