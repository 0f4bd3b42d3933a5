"""A field of a nested column is the column `user.plan`."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline
from feedline.errors import DataError
from feedline.preprocessing import FIRST_INFERENCE_VERSION, Config, resolve
from feedline.sources import InProcess, open_files
from tests.sources.conftest import Remote

RECORDS = [
    {"user": {"plan": "abc"[row % 3], "home": {"size": row * 1.5}} if row % 7 else None, "x": row / 4, "y": row / 8}
    for row in range(40)
]
TARGET = {"output_features": [{"name": "y"}]}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def sources(write, tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "t.parquet")
    as_text = pd.DataFrame([record | {"user": record["user"] and json.dumps(record["user"])} for record in RECORDS])
    files = [write(lines(RECORDS), "t.jsonl"), write(json.dumps(RECORDS), "t.json"), write(as_text.to_csv(index=False))]
    return [*files, tmp_path / "t.parquet", pd.DataFrame(RECORDS), pa.Table.from_pylist(RECORDS)]


def test_fields_are_inputs_as_if_the_table_were_flat(local, sources):
    flat = pd.json_normalize(RECORDS)[["user.plan", "user.home.size", "x", "y"]]
    expected = local.preprocess(flat, TARGET)
    preprocessor, tensors = expected.preprocessor, expected.preprocessor.transform(flat)
    for source in sources:
        data = local.preprocess(source, TARGET)
        assert [each.name for each in data.preprocessor.inputs] == ["user.plan", "user.home.size", "x"]
        assert data.digest == expected.digest
        assert preprocessor.transform(source) == tensors
        assert feedline.read(source).column_names == ["user", "x", "y"]
    for record, row in zip(RECORDS[:2], tensors.to_pylist(), strict=False):
        assert preprocessor.transform_record(record) == row
    with pytest.raises(DataError, match=r"no key 'user\.plan'"):
        preprocessor.transform_record({"x": 1})


def test_a_config_names_fields_and_objects(local, sources):
    def inputs(**config):
        return [each.name for each in local.preprocess(sources[0], config).preprocessor.inputs]

    assert inputs(output_features=[{"name": "User.Plan"}]) == ["user.home.size", "x", "y"]
    assert inputs(**TARGET, columns={"exclude": ["user.home"]}) == ["user.plan", "x"]
    assert inputs(**TARGET, columns={"exclude": ["user"]}) == ["x"]
    with pytest.raises(DataError, match=r"Unknown column 'user\.plam'"):
        inputs(input_features=[{"name": "user.plam", "type": "category"}])


def test_steps_read_fields(local, sources):
    steps = [{"derive": {"double": "user.home.size * 2"}}, {"filter": "user.plan <> 'a'"}]
    preprocessor = local.preprocess(sources[0], TARGET | {"steps": steps}).preprocessor
    assert [each.name for each in preprocessor.inputs] == ["user.plan", "user.home.size", "x", "double"]
    assert preprocessor.metadata["double"]["mean"] == 2 * preprocessor.metadata["user.home.size"]["mean"]
    assert preprocessor.transform_record(RECORDS[1]) == preprocessor.transform(sources[3]).to_pylist()[1]


@pytest.mark.parametrize("parallelism", [1, 30])
def test_fields_that_come_late_or_mix_types(write, monkeypatch, parallelism):
    monkeypatch.setattr("feedline.sources._fields.SPELLING_ROWS", 3)
    users = [{"age": 1}] * 5 + [{"age": "n/a", "tip": 2}, None, "anonymous", {}]
    source = open_files(write(lines({"user": user} for user in users), "t.jsonl"))
    assert source.read(Remote(parallelism), ["user.tip"])[0].to_pylist() == [None] * 5 + [2, None, None, None]
    assert source.find_fields(Remote(parallelism), ["user"]) == {"user": ["user.age", "user.tip"]}
    assert source.read(Remote(parallelism), ["user.age"])[0].to_pylist() == ["1"] * 5 + ["n/a", None, None, None]


def test_an_object_that_is_always_null_has_missing_fields_and_a_broken_one_is_located(write):
    source = open_files(write(lines([{"user": None}] * 2), "t.jsonl"))
    assert source.read(Remote(), ["user.plan"])[0].to_pylist() == [None, None]
    with pytest.raises(DataError, match=r"line 3, column 'user': '\{oops' is not valid JSON"):
        open_files(write('user,x\n"{""a"": 1}",1\n{oops,2\n')).read(Remote(), ["user.a"])


def test_the_first_rules_keep_an_object_whole(sources):
    config, _ = resolve(Config.load(TARGET), open_files(sources[0]), InProcess(), FIRST_INFERENCE_VERSION)
    assert [each.name for each in config.input_features] == ["x"]
