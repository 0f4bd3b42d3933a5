"""A release's runs open, predict the same, and go on training to where that release would have taken them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import safetensors.torch

import feedline
from feedline.models import DefaultNetwork
from tests.cli.report.runs import command, page, texts
from tests.stored.example import train


def assert_same_predictions(found, expected, tolerance):
    found, expected = pq.read_table(found), pq.read_table(expected)
    assert found.schema == expected.schema
    for name in expected.column_names:
        ours, theirs = values_of(found[name]), values_of(expected[name])
        if pa.types.is_floating(theirs.type):
            np.testing.assert_allclose(ours, theirs, atol=tolerance, err_msg=name)
        else:
            assert found[name].equals(expected[name]), name


def values_of(column):
    return pc.list_flatten(column) if pa.types.is_nested(column.type) else column


@pytest.fixture
def inferred(stored, monkeypatch):
    monkeypatch.chdir(stored / "inferred")
    return stored / "inferred"


def test_a_run_with_inferred_types_predicts_the_same(inferred):
    command("predict", "run", "table.csv", "--out", "found.parquet")
    assert_same_predictions("found.parquet", "predictions.parquet", 1e-5)


def test_the_default_network_loads_a_runs_weights(inferred, local):
    network = DefaultNetwork(preprocessor := feedline.Preprocessor.load("run"))
    network.load_state_dict(safetensors.torch.load_file("run/model.safetensors"))
    local.create_predictor(network, preprocessor).batch_predict("table.csv", output="found.parquet")
    assert_same_predictions("found.parquet", "predictions.parquet", 1e-5)


@pytest.mark.parametrize("finished", [True, False], ids=["finished", "killed"])
def test_a_run_with_inferred_types_resumes_without_its_cache(inferred, finished):
    record = json.loads((inferred / "run" / "run.json").read_text())
    for file in () if finished else list((inferred / "run").glob("*.*")):
        file.unlink()
    flags = ["--target", "sold", "--out", "run", "--epochs", 3, "--resume", "--cache-dir", "cache"]
    assert command("train", "table.csv", *flags)["resumed_from_step"] == 12
    assert json.loads((inferred / "run" / "run.json").read_text())["digest"] == record["digest"]
    command("predict", "run", "table.csv", "--out", "found.parquet")
    assert_same_predictions("found.parquet", "resumed.parquet", 1e-4)


def test_a_report_is_drawn_again_with_its_figures(inferred):
    def figures():
        return {cell for cell in texts(page(inferred / "run"), "//td") if cell[:1].isdigit()}

    before = figures()
    (inferred / "run" / "report.html").unlink()
    command("report", "run")
    assert len(before) > 10
    assert before <= figures()


def test_a_run_with_every_type_predicts_the_same_and_resumes(stored, local):
    folder = stored / "every-type"
    source, run, found = folder / "table.parquet", folder / "run", folder / "found.parquet"
    feedline.load(run).batch_predict(source, output=found)
    assert_same_predictions(found, folder / "predictions.parquet", 1e-4)

    data = local.preprocess(source, json.loads((folder / "config.json").read_text()))
    assert train(data, run, steps=6, rate=0.01, resume=True).resumed_from_step == 4
    feedline.load(run).batch_predict(source, output=found)
    assert_same_predictions(found, folder / "resumed.parquet", 1e-3)
