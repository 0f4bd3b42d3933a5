"""A run with steps, from the command line."""

import json

import pandas as pd
import pytest

import feedline
from tests.cli.report.runs import command
from tests.preprocessing.steps.test_steps import STORES, sales, stepped


def test_a_run_needs_neither_its_table_nor_its_filter_s_column(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, config = sales(200), stepped("stores.csv")
    config["steps"][1]["derive"]["vip"] = "user.plan = 'pro'"
    frame["user"] = [{"plan": plan} for plan in ["pro", "free"] * 100]
    frame.to_json("sales.jsonl", orient="records", lines=True)
    STORES.to_csv("stores.csv", index=False)
    (tmp_path / "given.json").write_text(json.dumps(config))
    shown = command("inspect", "sales.jsonl", "--config=given.json", "--out=inferred.yaml")
    trained = command("train", "sales.jsonl", "--config=inferred.yaml", "--epochs=1", "--out=run")
    assert shown["rows"] == sum(trained["rows"].values()) == (frame["status"] == "done").sum()
    (tmp_path / "stores.csv").unlink()

    new = frame.drop(columns=["status", "days"])
    new.to_parquet("new.parquet")
    command("predict", "run", "new.parquet", "--out=out.parquet", "--keep=region")
    predicted = pd.read_parquet("out.parquet")
    assert predicted["region"].equals(frame.merge(STORES, how="left")["region"])
    records = pd.DataFrame(feedline.load("run").predict_records(new.to_dict("records")))
    assert records["late_probability"].tolist() == pytest.approx(predicted["late_probability"].tolist(), abs=1e-6)

    right = predicted["late_predictions"] == (frame["days"] > 100)
    assert command("evaluate", "run", "sales.jsonl")["late"]["accuracy"] == right[frame["status"] == "done"].mean()
