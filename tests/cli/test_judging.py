"""What the terminal and the report say of a model, and `compare`."""

import html
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import feedline
from feedline.cli import main
from tests.linear_model import Linear
from tests.stored.conftest import RELEASES

pytestmark = pytest.mark.distributed  # They train, which is too slow for the quick suite.


def loans(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.normal(size=rows) for name in ("risk", "noise", "more_noise")})
    frame["branch"] = random.choice(["north", "south", "<east>"], rows)
    frame["late"] = np.where(frame.risk + random.normal(size=rows) > 2.7, "yes", "no")
    frame["loss"] = frame.risk + random.normal(size=rows) * np.where(frame.branch == "<east>", 3, 0.3)
    return frame


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, registries_restored):
    """Runs a command in a folder that holds old.csv and new.csv, and gives its stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    feedline.register_model("linear")(Linear)
    loans(3000, 0).to_csv("old.csv", index=False)
    loans(3000, 1).to_csv("new.csv", index=False)

    def run(line, status=0):
        model = ["--model", "linear"] * line.startswith("train")
        monkeypatch.setattr(sys, "argv", ["feedline", *line.split(), *model])
        with pytest.raises(SystemExit) as ended:
            main()
        said = capsys.readouterr()
        assert ended.value.code == status, said.err
        return said

    return run


def page(folder):
    return html.unescape(re.sub(r"<[^>]+>", " ", Path(folder, "report.html").read_text().partition("<body>")[2]))


def test_a_rare_class_leads_with_average_precision_and_advises_a_threshold(run):
    out = run("train old.csv --target late --exclude loss --out plain").out
    assert re.search(r"late: average precision 0\.\d+ ± 0\.\d+ on 600 rows, where the baseline gets 0\.0\d+\.", out)
    for text in (out, page("plain")):
        assert "never predicts 'yes'" in text
        assert "no better" not in text
    for title in ("Test average precision", "Precision-recall curve", "Calibration", "Errors by slice"):
        assert title in page("plain")

    assert "--threshold best_f1" in out
    assert "never predicts" not in run("train old.csv --target late --threshold best_f1 --exclude loss --out tuned").out
    found = json.loads(run("evaluate tuned new.csv --detail --json").out)["late"]
    run("predict tuned new.csv --out p.csv --keep late --top-k 2")
    predicted = pd.read_csv("p.csv")
    assert found["recall"] == metrics.recall_score(predicted.late, predicted.late_predictions, pos_label="yes") > 0.2
    assert list(json.loads(run("evaluate tuned new.csv --json").out)["late"]) == ["loss", "accuracy", "roc_auc"]
    assert "is predicted to be 'yes' from a probability of 0." in run("evaluate tuned new.csv --detail").out
    assert "Intervals are for number outputs" in run("predict tuned new.csv --out p.csv --interval 0.9", 2).err


def test_a_threshold_is_a_flag_and_evaluate_knows_the_training_file(run):
    run("train old.csv --target late --exclude loss --threshold 0.1 --out run")
    new, old = run("evaluate run new.csv --detail --json"), run("evaluate run old.csv")
    assert json.loads(new.out)["late"]["threshold"] == 0.1
    assert ["has trained on rows of" in each.err for each in (new, old)] == [False, True]
    assert "best_f1" in run("train old.csv --target late --threshold high --out other", 2).err


def test_a_model_of_noise_is_called_no_better(run):
    said = run("train old.csv --target late --exclude loss --exclude risk --out noise --json")
    for text in (said.err, page("noise"), run("evaluate noise new.csv").out):
        assert "no better than the baseline" in text


def test_the_report_finds_the_slice_with_the_large_errors(run):
    run("train old.csv --target loss --exclude late --out run")
    first, *others = json.loads(Path("run/report.json").read_text())["slices"]["loss"]["worst"]
    assert (first["column"], first["values"], first["beyond_noise"]) == ("branch", "<east>", True)
    assert first["error"] == pytest.approx(3 * 0.8, 0.15)
    assert not any(each["beyond_noise"] for each in others)
    assert "&lt;east&gt;" in Path("run/report.html").read_text()


def test_compare_tells_a_difference_from_noise_and_knows_the_training_rows(run):
    for name, excluded in {"all": "late", "same": "late --exclude noise", "blind": "late --exclude risk"}.items():
        run(f"train old.csv --target loss --exclude {excluded} --out {name}")
    out, err = run("compare blind all same --data new.csv")
    assert re.search(r"(all|same) is better than blind: the difference is beyond noise", out)
    assert re.search(r"between (all and same|same and all) is within noise", out)
    assert "Warning" not in err

    # Some of the training rows, in another order and format, among new ones.
    pd.concat([loans(3000, 0).sample(500, random_state=0), loans(500, 2)]).to_parquet("mixed.parquet")
    out, err = run("compare all blind --data mixed.parquet --metric mae --json")
    compared = json.loads(out)
    assert re.search(r"Warning: all has trained on about (3[89]|4[0-3])% of these rows", err)
    assert [each["trained_on_these_rows"] for each in compared["runs"]] == [True, True]
    alone = json.loads(run("evaluate blind mixed.parquet --json").out)["loss"]["mae"]
    assert compared["outputs"]["loss"]["runs"][1]["value"] == pytest.approx(alone)


def test_compare_takes_the_rows_that_every_run_keeps_and_one_kind_of_weight(run):
    Path("c.yaml").write_text("steps: [{filter: risk > 0}, {derive: {w: abs(noise)}}]")
    run("train old.csv --config c.yaml --target loss --exclude late --weight w --out some")
    run("train old.csv --target loss --exclude late --out all")
    compared, kept = json.loads(run("compare some all --data new.csv --json").out), loans(3000, 1).query("risk > 0")
    assert (compared["rows"], len(compared["warnings"])) == (len(kept), 2)
    for each in compared["runs"]:
        predicted = feedline.load(each["run"]).batch_predict(kept).loss_predictions
        assert each["metrics"]["loss"]["rmse"] == pytest.approx(metrics.root_mean_squared_error(kept.loss, predicted))


def test_rows_that_recur_by_chance_are_not_taken_for_training_rows(run):
    for name in ("old", "new"):
        pd.read_csv(f"{name}.csv")[["risk", "late"]].round().to_csv(f"{name}.csv", index=False)
    run("train old.csv --target late --type risk=number --out run")
    assert "Warning" not in run("compare run run --data new.csv").err
    assert "run has trained on rows of old.csv" in run("compare run run --data old.csv").err


def test_what_compare_cannot_do_or_know_is_said(run):
    folder = RELEASES[0] / "inferred"
    assert "does not record which rows" in run(f"compare {folder}/run {folder}/run --data {folder}/table.csv").err
    run("train old.csv --target loss --out run")
    assert "no output in common" in run(f"compare run {folder}/run --data new.csv", 2).err
    assert "at least two runs" in run("compare run --data new.csv", 2).err
    assert "metric 'roc_auc'" in run("compare run run --data new.csv --metric roc_auc", 2).err


@pytest.mark.parametrize(
    ("column", "value", "rows", "warning"),
    [
        ("loss", 1e160, "all", None),
        ("loss", 1e160, "old.csv", "Column 'loss' has a value of 1e+160"),
        ("loss", 1e160, "new.csv", "The target 'loss' has values so far from its training rows'"),
        ("risk", -3.4e38, "old.csv", "Column 'risk' has a value of -3.4e+38"),
        ("risk", -3.4e38, "new.csv", None),
    ],
)
def test_extreme_numbers_give_finite_results_and_are_named(run, column, value, rows, warning):
    for name in ("old.csv", "new.csv"):
        frame = pd.read_csv(name, nrows=100)[["risk", "loss"]]
        if rows == "all":
            frame[column] *= value
        elif rows == name:
            frame.loc[3, column] = value
        frame.to_csv(name, index=False)
    Path("c.yaml").write_text("{input_features: [{name: risk, type: number}], output_features: [{name: loss}]}")
    out, err = run("train old.csv --validation-set new.csv --test-set new.csv --config c.yaml --out run --json")
    found = json.loads(out)["test"]["loss"]
    assert np.isfinite([each for each in found.values() if each is not None]).all()
    assert not re.search(r"\b(nan|inf)\b", Path("run/report.html").read_text())
    assert warning in err if warning else "na_values" not in err
    if rows == "all":
        predicted = feedline.load("run").batch_predict(frame).loss_predictions
        assert found["rmse"] == pytest.approx(
            metrics.root_mean_squared_error(frame.loss / value, predicted / value) * value
        )
