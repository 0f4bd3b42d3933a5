import json
import math
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import feedline
from feedline.errors import DataError, FeedlineWarning, MissingExtraError
from feedline.models.best import _bagging, _members
from feedline.models.best._members import MEMBERS, Fit, Task
from feedline.models.best._plan import Plan
from feedline.models.best._weights import blend_weights
from feedline.runs import read_record
from feedline.train import Metric, TrainingInterrupted
from tests.train.processes import first_time

pytestmark = pytest.mark.filterwarnings("ignore:.*alone explains")

QUICK = {"model": {"type": "best", "folds": 2}, "epochs": 1}
CONFIG = {
    "input_features": [{"name": "x", "type": "number"}, {"name": "colour", "type": "category"}],
    "output_features": [
        {"name": "sales", "type": "number", "weight_column": "size"},
        {"name": "open", "type": "binary", "threshold": "best_f1"},
        {"name": "grade", "type": "category"},
    ],
}


def table(rows=300):
    random = np.random.default_rng(0)
    x, colour = random.normal(size=rows), random.choice(list("rgb"), rows)
    return pd.DataFrame(
        {
            "x": x,
            "colour": colour,
            "size": random.random(rows),
            "customer": random.integers(40, size=rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.permutation(rows), "D"),
            "sales": 100 + 10 * x + random.normal(size=rows),
            "open": (colour == "r") ^ (random.random(rows) < 0.1),
            "grade": np.array(["low", "middle", "high"])[np.digitize(x, [-0.5, 0.5])],
        }
    )


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    return feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def data(backend):
    return backend.preprocess(table(), CONFIG)


def fit(backend, data, save_path=None, *, resume=False, **arguments):
    trainer = backend.create_trainer(**QUICK | arguments)
    trainer.history = trainer.train(data.train, data.validation, data.test, save_path, resume)
    return trainer


@pytest.fixture(scope="module")
def unbroken(backend, data, tmp_path_factory):
    run = tmp_path_factory.mktemp("best") / "run"
    trainer = fit(backend, data, run)
    trainer.run = run
    return trainer


@pytest.fixture
def tasks(monkeypatch):
    """Each task that has ended, with its fit."""
    ended, call = [], Task.__call__

    def noted(task, on_step):
        ended.append((task, call(task, on_step)))
        return ended[-1][1]

    monkeypatch.setattr(Task, "__call__", noted)
    monkeypatch.setattr(_bagging, "worker_cores", lambda: 1)
    return ended


def ids(dataset):
    return dataset.to_arrow()["__row__"].to_numpy()


def assert_same_model(one, other, data):
    batch = next(data.test.scan(100))
    for name, scores in one.get_model().score(batch).items():
        np.testing.assert_array_equal(scores, other.get_model().score(batch)[name])


def test_a_run_has_its_members_and_predicts_with_a_threshold_and_intervals(unbroken, data):
    metadata = read_record(unbroken.run)["model"]["metadata"]
    blend = metadata["blend"]
    assert [(each["type"], each["folds"]) for each in blend["members"]] == [("gbm", 2), ("network", 2)]
    assert blend["rows"] == blend["scored_rows"] == len(data.train) + len(data.validation)
    for name in ("sales", "open", "grade"):
        assert sum(each["weights"][name] for each in blend["members"]) == pytest.approx(1)
    assert 0 < metadata["calibration"]["open"]["threshold"] < 1
    assert unbroken.test_metrics["sales"]["r2"] > 0.5
    loaded = feedline.load(unbroken.run)
    assert loaded.batch_evaluation(table().iloc[ids(data.test)])["sales"] == pytest.approx(
        unbroken.test_metrics["sales"]
    )
    predicted = loaded.predict_record({"x": 0, "colour": "r"}, interval=0.9)
    assert predicted["sales_lower"] < 100 < predicted["sales_upper"]


def test_it_resumes_without_refitting_and_validates_out_of_fold(backend, data, unbroken, tasks, tmp_path):
    class Interrupts(Metric):
        def values(self, output, target):
            if len(tasks) == 2 and first_time(tmp_path / "struck"):
                os.kill(os.getpid(), signal.SIGINT)
            return np.zeros(len(target))

    with pytest.raises(TrainingInterrupted):
        fit(backend, data, tmp_path / "run", metrics=[Interrupts()])
    before = len(tasks)
    resumed = fit(backend, data, tmp_path / "run", resume=True)
    assert resumed.resumed_from_step == 4 - (len(tasks) - before) >= 2
    assert_same_model(resumed, unbroken, data)

    trees = {task.number: (task, fitted) for task, fitted in tasks if task.member.name == "trees"}
    pool = tasks[0][0].training.training_set
    assert sorted(ids(pool)) == sorted([*ids(data.train), *ids(data.validation)])
    rows, predicted = table().iloc[ids(pool)], np.full(len(pool), np.nan)
    for task, fitted in trees.values():
        assert not (task.fold.learning & task.fold.scored).any()
        assert abs(rows.open[task.fold.scored].sum() - rows.open.sum() / 2) <= 0.5
        predicted[task.fold.scored] = fitted.outputs["open"]
    reported = resumed.get_model().metadata["blend"]["members"][0]["validation"]["open"]["loss"]
    assert reported == pytest.approx(np.logaddexp(0, np.where(rows.open, -predicted, predicted)).mean())


@pytest.mark.parametrize(("kind", "column"), [("hash", "customer"), ("datetime", "day")])
def test_folds_respect_a_split_by_a_column_that_is_no_input(backend, tasks, kind, column):
    config = CONFIG | {"preprocessing": {"split": {"type": kind, "column": column}}}
    grown = backend.append(backend.preprocess(table()[:200], config), table()[200:])
    trainer = fit(backend, grown, model={"type": "best", "folds": 3, "members": 1})
    keys = table()[column].iloc[ids(tasks[0][0].training.training_set)]
    scored = [task.fold for task, _ in tasks if task.fold.scored.any()]
    assert len(scored) == (3 if kind == "hash" else 2)
    for task, _ in tasks:
        learned, held_out = keys[task.fold.learning], keys[task.fold.stopping]
        assert not set(learned) & set(held_out) if kind == "hash" else learned.max() < held_out.min()
    assert len(trainer.get_model().bags[0].models) == (3 if kind == "hash" else 2)


def test_the_shortest_limit_still_gives_a_model_from_a_sample(backend):
    data = backend.preprocess(table(6000).sort_values("grade"), CONFIG)
    trainer = fit(backend, data, model="best", epochs=None, time_limit=1e-3)
    blend = trainer.get_model().metadata["blend"]
    assert [(each["name"], each["folds"]) for each in blend["members"]] == [("trees", 1)]
    assert 1800 < blend["rows"] < 2200
    assert trainer.test_metrics["grade"]["accuracy"] > 0.9


def test_inputs_that_trees_cannot_use_are_left_to_networks(backend):
    frame = pd.DataFrame({"note": ["so very good", "so very bad"] * 30, "liked": [True, False] * 30})
    config = {"input_features": [{"name": "note", "type": "text"}], "output_features": [{"name": "liked"}]}
    model = fit(
        backend, backend.preprocess(frame, config), model={"type": "best", "folds": 2, "members": 1}
    ).get_model()
    assert [each["type"] for each in model.metadata["blend"]["members"]] == ["network"]


def test_it_makes_do_with_either_library(backend, data, monkeypatch):
    monkeypatch.setitem(_members._LIBRARIES, "network", "absent")
    with pytest.warns(FeedlineWarning, match=r"without its network members.*feedline\[best\]"):
        model = fit(backend, data).get_model()
    assert [each["type"] for each in model.metadata["blend"]["members"]] == ["gbm", "gbm"]
    monkeypatch.setitem(_members._LIBRARIES, "gbm", "absent")
    with pytest.raises(MissingExtraError, match=r"feedline\[best\]"):
        fit(backend, data)


@pytest.mark.parametrize("split", [{"type": "random"}, {"type": "datetime", "column": "day"}])
def test_a_table_with_fewer_rows_than_folds_has_fewer_folds(backend, split):
    config = CONFIG | {"output_features": CONFIG["output_features"][:1], "preprocessing": {"split": split}}
    data = backend.preprocess(table(5), config)
    blend = fit(backend, data, model="best").get_model().metadata["blend"]
    assert [each["folds"] for each in blend["members"]] == [4, 4]


def test_one_row_is_refused(backend, data):
    one = backend.preprocess(training_set=table(1), preprocessor=data.preprocessor)
    with pytest.raises(DataError, match="two or more rows"):
        fit(backend, one)


@pytest.mark.distributed
def test_an_export_predicts_and_explains_without_torch(unbroken, tmp_path):
    feedline.export(unbroken.run, tmp_path / "shipped")
    record, extras = {"x": 0.3, "colour": "r"}, {"probabilities": True, "interval": 0.9, "explain": 1}
    program = f"""
import json, sys, feedline
print(json.dumps(feedline.load("shipped").predict_record({record}, **{extras})))
assert "torch" not in sys.modules
"""
    found = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))
    assert found == pytest.approx(feedline.load(unbroken.run).predict_record(record, **extras), abs=1e-3)
    assert (found["sales_reason_1"], found["open_reason_1"]) == ("x", "colour")


@pytest.mark.parametrize(
    ("limit", "members", "folds"), [(3, 1, 2), (6, 2, 1), (17, 2, 4), (45, 3, 8), (math.inf, len(MEMBERS), 8)]
)
def test_a_plan_fits_what_there_is_time_for(limit, members, folds):
    plan, now = Plan(MEMBERS, 8, {}), 0
    while begun := plan.begin(limit - now, 1):
        key, allowed = begun
        del plan.running[key]
        plan.fits[key] = Fit(None, {}, 0, min(allowed, 2 * MEMBERS[key[0]].cost), 0)
        now += plan.fits[key].seconds
    assert now <= limit
    assert tuple(map(len, plan.result())) == (members, folds)


def test_a_member_that_proves_too_slow_leaves_its_time_to_the_next():
    plan, left = Plan(MEMBERS, 8, {}), 60
    while begun := plan.begin(left, 1):
        key, allowed = begun
        del plan.running[key]
        plan.fits[key] = Fit(None, {}, 0, 10 if key[0] == 2 else min(allowed, 2 * MEMBERS[key[0]].cost), 0)
        left -= plan.fits[key].seconds
    assert [fold for member, fold in plan.fits if member == 2] == [0]
    assert plan.result()[0] == [0, 1, 3]


def test_weights_favour_the_better_members_and_drop_a_useless_one():
    noise = np.random.default_rng(0).normal(size=(3, 20_000))
    weights = blend_weights([noise[0], 2 * noise[1], 9 * noise[2] + 5], np.square)
    assert weights == pytest.approx([0.8, 0.2, 0], abs=0.02)


class Kills(Metric):
    """Ends one process, other than the test's, that validates a member."""

    def __init__(self, marker):
        self.marker, self.spared = marker, os.getpid()

    def values(self, output, target):
        if os.getpid() != self.spared and first_time(self.marker):
            os.kill(os.getpid(), signal.SIGKILL)
        return np.zeros(len(target))


@pytest.mark.distributed
def test_two_workers_give_the_same_model_also_when_one_is_lost(ray_backend, data, unbroken, tmp_path):
    backend = ray_backend(num_workers=2, strategy="ddp")
    assert_same_model(fit(backend, data, tmp_path / "run", metrics=[Kills(tmp_path / "struck")]), unbroken, data)
    assert read_record(tmp_path / "run")["restarts"] == 1


@pytest.mark.distributed
def test_other_processes_give_the_same_model_also_when_one_is_lost(backend, data, unbroken, monkeypatch, tmp_path):
    def grow_once_and_wait(slots, count, grow=_bagging.Slots.grow):
        if first_time(tmp_path / "grown"):
            grow(slots, count)
            while slots.free < count:  # Or the first slot would do all the work while the others start.
                slots.finished()

    monkeypatch.setattr(_bagging, "worker_cores", lambda: 3)
    monkeypatch.setattr(_bagging, "_WORTH_A_PROCESS", -1)
    monkeypatch.setattr(_bagging.Slots, "grow", grow_once_and_wait)
    assert_same_model(fit(backend, data, metrics=[Kills(tmp_path / "struck")]), unbroken, data)
    assert (tmp_path / "struck").exists()


@pytest.mark.distributed
def test_the_command_line_shows_folds_and_members(tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "feedline", *words]
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    table(200)[["x", "colour", "sales"]].to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "c.json").write_text(json.dumps({"model": QUICK["model"], "output_features": [{"name": "sales"}]}))
    result = json.loads(run("train", "t.csv", "--config=c.json", "--epochs=1", "--folds=2", "--out=run", "--json"))
    assert result["rows"] == {"train": 170, "validation": 10, "test": 20}
    assert result["folds_mean"]["sales"]["r2"] == pytest.approx(
        np.mean([each["sales"]["r2"] for each in result["folds"]])
    )
    assert [each["name"] for each in result["blend"]["members"]] == ["trees", "network"]
    page = (tmp_path / "run/report.html").read_text()
    assert all(words in page for words in ("Cross-validation", "The members learned from 180 rows", ">network<"))
