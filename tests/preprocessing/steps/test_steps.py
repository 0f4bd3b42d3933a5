"""Steps in the pipeline and in the stored preprocessor."""

import datetime as dt
import decimal
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import feedline
from feedline.errors import CacheError, ConfigError, DataError, FeedlineWarning
from feedline.preprocessing import Preprocessor
from feedline.preprocessing.steps._steps import Plan
from feedline.sklearn import FeedlineTransformer
from tests.tables import ALL_TRAIN, config, feature, parts, row_ids, tensor

pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")

STORES = pd.DataFrame({"store": [7, 8, 9], "region": ["north", "south", None], "area": [100.5, 50.0, 20.0]})


def sales(rows, seed=0):
    rng = np.random.default_rng(seed)
    debt, income = rng.integers(0, 100, rows), rng.integers(0, 50, rows)
    return pd.DataFrame(
        {
            "store": rng.choice([7, 8, 9, 10, np.nan], rows),
            "debt": debt,
            "income": income,
            "status": rng.choice(["done", "void"], rows, p=[0.8, 0.2]),
            "days": debt + rng.integers(0, 100, rows),
        }
    )


def stepped(stores=STORES):
    return {
        "steps": [
            {"join": {"table": stores, "key": "store"}},
            {"derive": {"load": "debt / income", "per_area": "load / area", "late": "days > 100"}},
            {"filter": "status = 'done'"},
        ],
        "columns": {"exclude": ["days"]},
        "output_features": [{"name": "late"}],
    }


def by_pandas(frame):
    frame = frame.merge(STORES, how="left", on="store")
    frame["load"] = frame["debt"] / frame["income"].where(frame["income"] != 0)
    return frame.assign(per_area=frame["load"] / frame["area"], late=frame["days"] > 100)


def numbers(*steps, names=("x",), **sections):
    inputs = [feature(name, "number", normalization=None, fill_value=-1) for name in names]
    return config(*inputs, steps=list(steps), preprocessing=ALL_TRAIN, **sections)


def joined(local, keys, table, **options):
    steps = numbers({"join": {"table": table, "key": "k", **options}})
    return tensor(local.preprocess(keys, steps), "x").tolist()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("small")).preprocess(sales(300), stepped())


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """More than a block of rows, with a long run of them filtered out; as files, and prepared from the frame."""
    folder, frame = tmp_path_factory.mktemp("large"), sales(70_000)
    frame.loc[20_000:45_000, "status"] = "void"
    frame.to_csv(folder / "sales.csv", index=False)
    frame.to_parquet(folder / "sales.parquet", row_group_size=4_000)
    STORES.to_csv(folder / "stores.csv", index=False)
    STORES.to_parquet(folder / "stores.parquet")
    backend = feedline.LocalBackend(cache_dir=folder / "cache")
    data = backend.preprocess(frame, stepped())
    return folder, frame, data, backend.append(data, sales(500, seed=1))


def test_one_digest_from_every_engine_and_format(make_backend, large):
    folder, frame, reference, appended = large
    backend = make_backend(parallelism=7)
    for source, stores in (("sales.csv", "stores.parquet"), ("sales.parquet", "stores.csv")):
        data = backend.preprocess(folder / source, stepped(folder / stores))
        assert (data.digest, data.dropped) == (reference.digest, reference.dropped)
    assert backend.preprocess(backend.df_engine.from_pandas(frame), stepped()).digest == reference.digest
    assert backend.append(data, sales(500, seed=1)).digest == appended.digest


def test_each_row_that_passes_comes_once_with_its_position_in_the_source(large):
    _, frame, data, appended = large
    whole = pd.concat([frame, sales(500, seed=1)], ignore_index=True)
    passing = np.flatnonzero(whole["status"] == "done")
    assert sorted(np.concatenate([row_ids(part) for part in parts(appended)])) == passing.tolist()
    assert tensor(appended, "late").tolist() == (whole["days"] > 100)[passing].tolist()
    assert data.dropped == {"filtered": (frame["status"] == "void").sum()}
    train = by_pandas(frame).iloc[row_ids(data.train)]
    assert data.preprocessor.metadata["per_area"]["mean"] == pytest.approx(train["per_area"].mean(), rel=1e-12)


def test_inference_sees_what_the_steps_leave(small):
    assert [each.name for each in small.preprocessor.inputs] == [
        *("store", "debt", "income", "region", "area", "load", "per_area")
    ]
    assert "Column 'status' is left out: it is constant." in small.notes


def test_joins_and_derived_columns_give_what_pandas_does(local):
    frame, settings = sales(300), stepped()
    del settings["steps"][2]
    assert (
        local.preprocess(frame, settings).digest == local.preprocess(by_pandas(frame), settings | {"steps": []}).digest
    )


def test_a_stored_preprocessor_replays_them_without_the_table_the_filter_s_column_or_the_target_s(small, tmp_path):
    small.preprocessor.save(tmp_path)
    loaded, frame = Preprocessor.load(tmp_path), sales(300)
    assert loaded.input_columns == ["store", "debt", "income"]
    frame[loaded.input_columns].to_csv(tmp_path / "new.csv", index=False)
    table, passing = loaded.transform(tmp_path / "new.csv").to_pandas(), frame["status"] == "done"
    assert (len(table), "late" in table, "late" in loaded.transform(frame).column_names) == (300, False, True)
    for name in table:
        np.testing.assert_array_equal(table[name][passing], tensor(small, name))
    for index, record in enumerate(frame[loaded.input_columns][:20].to_dict("records")):
        assert loaded.transform_record(record) == {name: table[name][index] for name in table}
    assert loaded.transform_record({"store": "7", "debt": 1, "income": 0, "days": 101})["late"]


def test_records_share_a_run_of_the_steps_and_each_is_read_as_if_alone(small, monkeypatch):
    preprocessor, runs, run = small.preprocessor, [], Plan.run
    plain = [{"store": row % 9, "debt": row / 2, "income": row % 4 or None, "days": row} for row in range(100)]
    odd = [plain[1] | change for change in ({"store": "7"}, {"store": 7.0}, {"debt": "1.5"}, {"debt": 2**60 + 1})]
    alone = [preprocessor.encode_record(record, preprocessor.inputs) for record in plain + odd]
    monkeypatch.setattr(Plan, "run", lambda plan, cells, scope: runs.append(scope.size) or run(plan, cells, scope))
    assert list(preprocessor.encode_records(plain + odd, preprocessor.inputs)) == alone
    assert runs == [100, 1, 1, 1, 1]

    rows = preprocessor.encode_records([plain[0], plain[1] | {"debt": "much"}], preprocessor.inputs)
    assert next(rows) == alone[0]
    with pytest.raises(DataError, match="column 'debt': 'much' is not a number"):
        next(rows)


def test_a_column_that_a_step_needs_is_asked_for_by_name(local):
    preprocessor = local.preprocess(pd.DataFrame({"a": [1, 2]}), numbers({"derive": {"x": "a + 1"}})).preprocessor
    with pytest.raises(DataError, match=r"Unknown column 'a'.* needed by steps\[0\] \(derive 'x'\)"):
        preprocessor.transform(pd.DataFrame({"x": [1]}))
    with pytest.raises(DataError, match="no key 'a'"):
        preprocessor.transform_record({"x": 1})
    with pytest.raises(DataError, match=r"The record, steps\[0\] \(derive 'x'\), column 'a': 'two' is not a number"):
        preprocessor.transform_record({"a": "two"})
    with pytest.raises(DataError, match=r"steps\[0\] \(derive 'x'\): Unknown column 'aa'. Did you mean 'a'"):
        local.preprocess(pd.DataFrame({"a": [1, 2]}), numbers({"derive": {"x": "aa + 1"}}))
    with pytest.raises(ConfigError, match=r"steps\[0\] \(derive 'x'\), 'a \* 2': column 'a' holds dates"):
        local.preprocess(pd.DataFrame({"a": ["2024-01-31"]}), numbers({"derive": {"x": "a * 2"}}))


def test_only_a_preprocessor_with_steps_has_the_new_format(local, small):
    plain = local.preprocess(pd.DataFrame({"x": [1, 2]}), numbers()).preprocessor.to_json()
    assert (plain["version"], "steps" in plain, small.preprocessor.to_json()["version"]) == (1, False, 2)


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (1, {"sql": "read_text('notes.txt')"}, "READ_TEXT is not allowed"),
        (1, {"sql": "debt / other"}, "damaged"),
        (1, {"reads": [["debt", "debt"], ["income", "other"]]}, "damaged"),
        (0, {"table": "stores.csv"}, "damaged"),
    ],
)
def test_a_stranger_s_steps_are_checked_on_opening(small, tmp_path, index, change, message):
    stored = small.preprocessor.to_json()
    stored["steps"]["steps"][index] |= change
    (tmp_path / "p.json").write_text(json.dumps(stored))
    with pytest.raises((ConfigError, CacheError), match=message):
        Preprocessor.load(tmp_path / "p.json")


def test_steps_run_in_order_and_may_replace_a_column(local):
    frame = pd.DataFrame({"X": [1, 2, 3]})
    data = local.preprocess(
        frame, numbers({"derive": {"x": "x * 10"}}, {"filter": "x > 10"}, {"derive": {"x": "x + 1"}})
    )
    assert tensor(data, "x").tolist() == [21, 31]
    assert data.preprocessor.transform(frame.rename(columns=str.lower))["x"].to_pylist() == [11, 21, 31]
    assert data.preprocessor.transform_record({"x": 5}) == {"x": 51}


@pytest.mark.parametrize("good_rows", [1, 9])
def test_what_a_filtered_row_holds_is_no_error(local, tmp_path, good_rows):
    (tmp_path / "t.csv").write_text("x,ok,split\noops,no,never\n" + "1,yes,0\n" * good_rows + "2,no,0\n")
    settings = numbers({"filter": "ok"}, {"derive": {"y": "x * 2"}}, names=("x", "y"))
    data = local.preprocess(tmp_path / "t.csv", settings | {"preprocessing": {"split": {"type": "fixed"}}})
    assert (row_ids(data.train).tolist(), tensor(data, "y").tolist()) == ([*range(1, good_rows + 1)], [2] * good_rows)

    for steps in ([{"filter": "x <> '1'"}], [{"filter": "x <> '1'"}, {"derive": {"x": "x * 2"}}]):
        (tmp_path / "u.csv").write_text("x,z\n" + "1,0\n" * good_rows + "2,0\n3,0\noops,0\n")
        with pytest.raises(DataError, match=rf"u.csv, line {good_rows + 4}, .*column 'x': 'oops' is not a number"):
            local.preprocess(tmp_path / "u.csv", numbers(*steps))


def test_rows_far_down_decide_types_if_the_first_have_none_or_do_not_pass(local):
    frame = pd.DataFrame({"n": np.arange(170_000), "a": "10", "b": "9"})
    frame.loc[:165_000, ["a", "b"]] = None
    steps = [{"filter": "a > b"}, {"derive": {"words": "'row number ' || n"}}]
    data = local.preprocess(frame, {"steps": steps, "output_features": [{"name": "n"}]})
    assert (sum(data.rows.values()), [each.type for each in data.preprocessor.inputs]) == (4_999, ["text"])


def test_a_filter_that_leaves_nothing_says_so(local):
    for settings in (numbers({"filter": "x > 5"}), {"steps": [{"filter": "x > 5"}]}):
        with pytest.raises(DataError, match=r"No rows .* are left .*filter"):
            local.preprocess(pd.DataFrame({"x": [1, 2]}), settings)


def test_a_step_reads_cells_as_the_file_spells_them(local, tmp_path):
    (tmp_path / "t.csv").write_text("a;d;k\n1.234,5;13.02.2024;1\nn/a;01.03.2024;2\n2,5;02.03.2024;1\n")
    (tmp_path / "rates.csv").write_text("k,rate\n1,0.5\n2,1.250\n")
    steps = (
        {"join": {"table": tmp_path / "rates.csv", "key": "k"}},
        {"derive": {"x": "COALESCE(a, 4) * rate + MONTH(d)"}},
    )
    data = local.preprocess(tmp_path / "t.csv", numbers(*steps))
    assert tensor(data, "x").tolist() == [619.25, 8, 4.25]
    assert data.preprocessor.transform_record({"a": "3,0", "d": "01.04.2024", "k": 1}) == {"x": 5.5}


KEYS = {
    "integers": pd.array([8, None, 7, 6], "Int64"),
    "floats": [8.0, np.nan, 7.0, 6.0],
    "text": ["8", None, "7", "6"],
    "floats as text": ["8.0", "", "7.0", "6.0"],
    "categories": pd.Categorical([8, None, 7, 6]),
    "decimals": [decimal.Decimal("8.00"), None, decimal.Decimal("7.00"), decimal.Decimal("6.00")],
}


@pytest.mark.parametrize("form", KEYS)
def test_keys_match_across_types(local, form):
    table = pd.DataFrame({"k": KEYS[form], "x": [80, 0, 70, 60]})[:3]
    assert joined(local, pd.DataFrame({"k": ["7", "8.0", None, "6"]}), table) == [70, 80, -1, -1]
    assert joined(local, pd.DataFrame({"k": KEYS[form]}), pd.DataFrame({"k": [7, 8], "x": [70, 80]})) == [
        80,
        -1,
        70,
        -1,
    ]


def test_keys_that_are_labels_long_ids_dates_or_several(local):
    assert joined(
        local, pd.DataFrame({"k": ["007", "7", "NA"]}), pa.table({"k": ["NA", "7", "007"], "x": [1, 2, 3]})
    ) == [*(3, 2, 1)]
    assert joined(local, pd.DataFrame({"k": [2**60 + 1]}), pa.table({"k": [2**60, 2**60 + 1], "x": [1, 2]})) == [2]
    days = pd.DataFrame({"day": [dt.date(2024, 3, 1)] * 2, "site": ["a", "b"], "x": [1, 2]})
    rows = pd.DataFrame({"at": ["2024-03-01 00:00:00", "2024-03-02 00:00:00"], "site": "b"})
    assert joined(local, rows, days, key={"at": "day", "site": "site"}) == [2, -1]


def test_times_in_different_zones_are_compared_as_instants(local):
    table = pd.DataFrame({"k": [1], "opened": ["2024-03-10T09:00:00+02:00"]})
    frame = pd.DataFrame({"k": [1], "at": [pd.Timestamp("2024-03-10 05:00", tz="America/New_York")]})
    steps = {"join": {"table": table, "key": "k"}}, {"derive": {"x": '("at" - opened) * 24 + HOUR("at") * 100'}}
    assert tensor(local.preprocess(frame, numbers(*steps)), "x").tolist() == [502]


def test_a_file_without_a_header_may_lack_what_only_the_target_needs(local, tmp_path):
    (tmp_path / "old.csv").write_text("1,10\n2,20\n")
    (tmp_path / "new.csv").write_text("3\n4\n")
    settings = numbers({"derive": {"x": "a * 2", "y": "LN(b)"}}, source={"names": ["a", "b"], "header": False})
    data = local.preprocess(tmp_path / "old.csv", settings | {"output_features": [{"name": "y", "type": "number"}]})
    assert data.preprocessor.transform(tmp_path / "new.csv").to_pydict() == {"x": [6, 8]}


def test_a_repeated_key_is_an_error_and_no_match_a_warning(local):
    with pytest.raises(DataError, match=r"steps\[0\] \(join\): .* rows 1 and 3 both have k = '7.0'"):
        joined(local, pd.DataFrame({"k": [1]}), pd.DataFrame({"k": ["7", "8", "7.0"], "x": [1, 2, 3]}))
    with pytest.warns(FeedlineWarning, match="none of the first 2 rows .* The first is 'A7'"):
        joined(local, pd.DataFrame({"k": ["A7", "A8"]}), pd.DataFrame({"k": [7, None, None], "x": [1, 2, 3]}))


def test_a_joined_column_never_hides_one_of_the_data(local, tmp_path):
    (tmp_path / "stores.csv").write_text("k,x,y\n1,10,20\n")
    frame, join = pd.DataFrame({"k": [1, 1], "x": [1, 2]}), {"table": tmp_path / "stores.csv", "key": "k"}
    data = local.preprocess(frame, numbers({"join": join}, names=("x", "stores_x")))
    assert (tensor(data, "x").tolist(), tensor(data, "stores_x").tolist()) == ([1, 2], [10, 10])
    assert "is named 'stores_x'" in data.notes[0]
    narrow = local.preprocess(frame, numbers({"join": join | {"columns": ["y"], "prefix": "s_"}}, names=("s_y",)))
    assert narrow.preprocessor.steps.made == ["s_y"]


def test_changed_steps_or_a_changed_table_never_hit_an_old_entry(local, tmp_path):
    frame, table = pd.DataFrame({"k": [1, 2]}), tmp_path / "table.csv"
    for value in (5, 6):
        table.write_text(f"k,x\n1,{value}\n2,0\n")
        assert joined(local, frame, table) == [value, 0]
    assert local.preprocess(frame, numbers({"join": {"table": table, "key": "k"}})).from_cache
    for derive, first in (({"k": "k + 1", "x": "k"}, 2), ({"x": "k", "k": "k + 1"}, 1)):
        assert tensor(local.preprocess(frame, numbers({"derive": derive})), "x")[0] == first


def test_a_table_s_columns_of_every_type_are_stored_whole(local):
    columns = {
        "x": pa.array([0.1, float("inf")], pa.float32()),
        "flag": [True, None],
        "at": pa.array([1_700_000_000_123, None], pa.timestamp("ms", "Europe/Paris")),
        "day": [dt.date(2024, 3, 1), None],
        "clock": [dt.time(9, 30), None],
        "vector": [[1.0, 2.0], None],
        "tags": [["a"], []],
        "bytes": [b"\xff\x00", None],
        "nothing": [None, None],
    }
    settings = numbers({"join": {"table": pa.table({"k": [1, 2], **columns}), "key": "k"}}, {"derive": {"x": "k"}})
    steps = local.preprocess(pd.DataFrame({"k": [1, 2]}), settings).preprocessor.steps
    assert pa.table(steps.steps[0].table.columns) == pa.table(columns)


def test_a_fitted_preprocessor_brings_its_own_steps(local, small):
    assert local.preprocess(sales(300), preprocessor=small.preprocessor).digest == small.digest
    with pytest.raises(ConfigError, match="not those of the fitted preprocessor"):
        local.preprocess(sales(300), {"steps": [{"filter": "debt > 0"}]}, preprocessor=small.preprocessor)


def test_a_table_s_password_is_not_shown_and_its_path_may_be_the_config_s(tmp_path):
    loaded = feedline.Config.load(stepped("postgresql://ann:hunter2@db.invalid/shop"))
    assert "hunter2" not in repr(loaded) + loaded.to_yaml() + loaded._repr_markdown_()
    assert feedline.Config.load(loaded.to_dict()) == loaded
    (tmp_path / "stores.csv").touch()
    (tmp_path / "c.json").write_text(json.dumps(stepped("stores.csv")))
    assert feedline.Config.load(tmp_path / "c.json").steps[0].join.table == str(tmp_path / "stores.csv")


def test_the_scikit_learn_transformer_runs_them_and_drops_no_row():
    transformer = FeedlineTransformer(numbers({"derive": {"x": "a * 2"}}, {"filter": "a > 1"}))
    assert transformer.fit_transform(pd.DataFrame({"a": [1, 2]})).tolist() == [[2], [4]]
