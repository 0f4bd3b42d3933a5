import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

import feedline
from feedline.errors import ConfigError, FeedlineWarning
from feedline.models.gbm._bins import bins_of, cut_points
from feedline.runs import read_record
from feedline.train import Metric, TrainingCallback, TrainingInterrupted
from tests.train.processes import first_time

pytestmark = pytest.mark.filterwarnings("ignore:.*alone explains")

GBM = {"type": "gbm", "members": 2, "rounds_per_epoch": 5}
CONFIG = {
    "columns": {"types": {"shop": "category"}},
    "output_features": [{"name": "sales"}, {"name": "open"}, {"name": "grade", "type": "category"}],
}


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    x, shop, colour = random.normal(size=rows), random.integers(50, size=rows), random.choice(list("rgb"), rows)
    gap = random.random(rows) < 0.2
    return pd.DataFrame(
        {
            "x": x,
            "holes": np.where(gap, np.nan, random.normal(size=rows)),
            "shop": shop,
            "colour": colour,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=rows), "D"),
            "sales": 100 + 10 * x + 5 * (shop * 7 % 5) + random.normal(size=rows),
            "open": gap ^ (colour == "r"),
            "grade": np.array(["low", "middle", "high"])[np.digitize(x, [-0.5, 0.5])],
        }
    )


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    return feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def data(backend):
    return backend.preprocess(table(1000), CONFIG)


def fit(backend, data, *, save_path=None, resume=False, **arguments):
    trainer = backend.create_trainer(**{"model": GBM, "epochs": 4, "learning_rate": 0.3} | arguments)
    trainer.history = trainer.train(data.train, data.validation, data.test, save_path, resume)
    return trainer


def raw_scores(trainer, data):
    return np.column_stack(list(trainer.get_model().score(next(data.test.scan(1000))).values()))


@pytest.fixture(scope="module")
def unbroken(backend, data, tmp_path_factory):
    trainer = fit(backend, data, save_path=(run := tmp_path_factory.mktemp("run")))
    trainer.run = run
    return trainer


def test_it_learns_numbers_binaries_and_categories_at_once(unbroken, data):
    test, predictor = unbroken.test_metrics, feedline.load(unbroken.run)
    assert min(test["sales"]["r2"], test["open"]["accuracy"], test["grade"]["accuracy"]) > 0.9
    # The stored trees are those that validation judged, and a record is scored as a table is.
    best = unbroken.history[read_record(unbroken.run)["best_epoch"] - 1]["validation"]
    for name, metrics in predictor.batch_evaluation(data.validation).items():
        assert metrics == pytest.approx(best[name], rel=1e-4)
    new = table(20, seed=1)
    pd.testing.assert_frame_equal(
        pd.DataFrame(map(predictor.predict_record, new.to_dict("records"))), predictor.batch_predict(new)
    )


class Interrupt(TrainingCallback):
    def handle_result(self, results, **info):
        if results[0]["epoch"] == 2:
            signal.raise_signal(signal.SIGINT)


def test_a_resume_gives_the_unbroken_runs_trees(backend, data, unbroken, tmp_path):
    with pytest.raises(TrainingInterrupted, match="step 10"):
        fit(backend, data, save_path=tmp_path, callbacks=[Interrupt()])
    with pytest.raises(ConfigError, match="has max_depth=None, not 2"):
        fit(backend, data, save_path=tmp_path, resume=True, model=GBM | {"max_depth": 2})
    resumed = fit(backend, data, save_path=tmp_path, resume=True)
    assert resumed.resumed_from_step == 10
    np.testing.assert_array_equal(raw_scores(resumed, data), raw_scores(unbroken, data))


def test_a_warm_start_adds_to_the_runs_trees(backend, data, unbroken):
    still = fit(backend, data, start_from=unbroken.run, epochs=1, learning_rate=1e-9)
    np.testing.assert_allclose(raw_scores(still, data), raw_scores(unbroken, data), atol=1e-5)
    more = fit(backend, backend.append(data, table(300, seed=2)), start_from=unbroken.run, epochs=1)
    assert more.history[0]["train_loss"] < unbroken.history[0]["train_loss"] / 3


def test_target_statistics_leak_nothing_and_training_stops_early(backend):
    random = np.random.default_rng(0)
    noise = pd.DataFrame({"key": random.integers(400, size=900), "y": random.normal(size=900)})
    data = backend.preprocess(noise, {"columns": {"types": {"key": "category"}}, "output_features": [{"name": "y"}]})
    history = fit(backend, data, model=GBM | {"max_depth": 2}, epochs=50, early_stop=2).history
    assert len(history) < 10
    assert history[0]["train_loss"] > 0.9  # With a row's own target in its key's mean, it would be 0.5.


def test_whole_numbers_that_are_codes_get_target_statistics(backend):
    random = np.random.default_rng(0)
    shops = np.arange(6000) % 600
    frame = pd.DataFrame({"n": shops, "y": random.normal(size=600)[shops]})
    data = backend.preprocess(frame, {"columns": {"types": {"n": "number"}}, "output_features": [{"name": "y"}]})
    assert fit(backend, data, model=GBM | {"colsample": 1}, epochs=2).test_metrics["y"]["r2"] > 0.9


def test_a_large_table_has_a_column_for_each_input_and_still_learns_from_gaps(backend):
    frame = table(101_000)[["x", "holes", "shop", "colour", "open"]]
    config = {"columns": CONFIG["columns"], "output_features": [{"name": "open"}]}
    data = backend.preprocess(training_set=frame, test_set=table(500, seed=1), config=config)
    trainer = backend.create_trainer(model="gbm", max_steps=10, learning_rate=0.5)
    trainer.train(data.train, None, data.test)
    assert trainer.get_model().booster.num_features() == 4 + 1  # and the linear model's
    assert trainer.test_metrics["open"]["accuracy"] == 1


def test_rows_count_by_their_weights(backend):
    frame = pd.DataFrame({"x": np.arange(400) % 2, "y": np.arange(400) // 2 % 2 * 10.0}).eval("w = 1 + y * 0.8")
    config = {"output_features": [{"name": "y", "type": "number", "weight_column": "w"}]}
    data = backend.preprocess(training_set=frame, config=config)
    predictor = backend.create_predictor(fit(backend, data).get_model(), data.preprocessor)
    assert predictor.predict_record({"x": 1})["y_predictions"] == pytest.approx(9, abs=0.3)


def test_it_says_which_inputs_it_cannot_use(backend):
    frame, text = table(100).assign(note=["so good", "not good"] * 50), {"name": "note", "type": "text"}
    config = {"input_features": [text, {"name": "x"}], "output_features": [{"name": "sales"}]}
    with pytest.warns(FeedlineWarning, match=r"Trees cannot use 'note \(text\)'"):
        fit(backend, backend.preprocess(frame, config), epochs=1)
    with pytest.raises(ConfigError, match="none of the inputs"):
        fit(backend, backend.preprocess(frame, config | {"input_features": [text]}))
    with pytest.raises(ConfigError, match="'note' has a sequence"):
        fit(backend, backend.preprocess(frame, {"input_features": [{"name": "x"}], "output_features": [text]}))


def test_bins_keep_few_values_apart_and_share_many_out_evenly():
    few = np.array([3, np.nan, 1, 2, 1], np.float32)
    assert bins_of(few, cut_points(few)).tolist() == [3, 0, 1, 2, 1]
    many = np.r_[np.zeros(1000), np.arange(1.0, 25_401) ** 3]
    rows = np.bincount(bins_of(many, cut_points(many)))
    assert (len(rows), rows[1], np.ptp(rows[2:])) == (254, 1000, 1)


WITHOUT_TORCH = """
import sys
from feedline.cli import main
train = "train t.csv --target grade --model gbm --epochs 1 --out run"
for line in (train, "predict run t.csv --out p.csv --probabilities"):
    sys.argv[1:] = line.split()
    try:
        main()
    except SystemExit as ended:
        assert not ended.code
assert not {"torch", "ray", "dask"} & set(sys.modules)
"""


@pytest.mark.distributed
def test_the_command_line_needs_no_torch(tmp_path):
    table(300).to_csv(tmp_path / "t.csv", index=False)
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=tmp_path, check=True)
    assert pd.read_csv(tmp_path / "p.csv").filter(like="grade_probabilities_").shape == (300, 3)
    assert "A model of the type gbm" in (tmp_path / "run/report.html").read_text()


class Watch(Metric):
    """Runs on each worker at each validation: notes where it listens, and ends one worker at its third."""

    calls = 0

    def __init__(self, folder, *, kills):
        self.folder, self.kills = folder, kills

    def values(self, output, target):
        for each in psutil.Process().net_connections():
            if each.status == "LISTEN":
                (self.folder / f"listens-{each.laddr.ip.removeprefix('::ffff:')}").touch()
        Watch.calls += 1
        if self.kills and Watch.calls > 6 and first_time(self.folder / "struck"):
            os.kill(os.getpid(), signal.SIGKILL)
        return np.zeros(len(target))


@pytest.mark.distributed
@pytest.mark.parametrize("workers", [2, 3])
def test_any_number_of_workers_grows_the_same_trees_also_when_one_is_lost(
    ray_backend, data, unbroken, tmp_path, workers
):
    backend, watch = ray_backend(num_workers=workers), Watch(tmp_path, kills=workers == 2)
    spread = fit(backend, data, save_path=tmp_path / "run", checkpoint_every=5, metrics=[watch])
    np.testing.assert_array_equal(raw_scores(spread, data), raw_scores(unbroken, data))
    assert read_record(tmp_path / "run")["restarts"] == (workers == 2)
    assert [each.name for each in tmp_path.glob("listens-*")] == ["listens-127.0.0.1"]
