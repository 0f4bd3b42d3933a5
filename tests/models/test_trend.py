"""A number that drifts is followed past the training rows, by the network and by the trees."""

import numpy as np
import pandas as pd
import pytest

import feedline
from feedline.runs import read_record

pytestmark = pytest.mark.filterwarnings("ignore:.*alone explains")

TIME = np.arange(1000) / 1000
X, NOISE = np.random.default_rng(0).normal(size=(2, len(TIME)))
DAYS = pd.date_range("2019-03-01", periods=len(TIME))
BY_TIME = {"preprocessing": {"split": {"type": "datetime", "column": "day"}}}
QUICK = {"network": {"type": "network", "members": 2}, "gbm": {"type": "gbm", "rounds_per_epoch": 5}}


def prepare(backend, targets, days=DAYS, split=BY_TIME):
    frame = pd.DataFrame({"born": np.random.default_rng(1).permutation(DAYS), "day": days, "x": X, **targets})
    return backend.preprocess(frame, {"output_features": [{"name": name} for name in targets]} | split)


def fit(backend, data, *, save_path=None, resume=False, **arguments):
    trainer = backend.create_trainer(**arguments)
    trainer.train(data.train, data.validation, data.test, save_path, resume)
    return trainer


def gains(backend, data, days):
    """What each output's prediction gains from the first of two days to the second, which differ in the year alone."""
    trees = fit(backend, data, model="gbm", max_steps=1).get_model()
    predictor = backend.create_predictor(trees, data.preprocessor)
    before, after = predictor.predict_records([{"born": DAYS[0], "day": day, "x": 0} for day in days])
    return {name.removesuffix("_predictions"): after[name] - before[name] for name in before}


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    return feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def data(backend):
    return prepare(backend, {"up": X > 0, "y": 100 * TIME + X + NOISE})


@pytest.mark.distributed  # The defaults train for too long for the quick suite.
@pytest.mark.parametrize("model", ["network", "gbm"])
def test_the_defaults_follow_a_trend_also_once_exported(backend, model, tmp_path):
    data = prepare(backend, {"y": 100 * TIME + X + NOISE})
    assert fit(backend, data, model=model, save_path=tmp_path / "run").test_metrics["y"]["r2"] > 0.9
    feedline.export(tmp_path / "run", tmp_path / "shipped")
    records = [{"born": None, "day": day, "x": 0} for day in ("2024-08-21", "9999-12-31", None)]
    original, shipped = (
        [each["y_predictions"] for each in feedline.load(tmp_path / name).predict_records(records)]
        for name in ("run", "shipped")
    )
    assert shipped == pytest.approx(original, abs=1e-3)
    assert original == pytest.approx([200, 280, 35], abs=5)  # on the line, where it ends, and the training mean


def test_only_what_the_validation_rows_bear_out_is_carried_on(backend):
    targets = {
        "line": 100 * TIME + NOISE,
        "spikes": 100 * TIME + NOISE + 1000 * (np.abs(TIME - 0.1) < 0.005),
        "seasons": 100 * TIME + NOISE + 30 * np.sin(TIME * 2000 * np.pi / 365.25),
        "bend": 100 * TIME.clip(min=0.35) + NOISE,
        "plateau": 100 * TIME.clip(max=0.65) + NOISE,
        "step": 10 * (TIME > 0.2) + NOISE,
        "noise": NOISE,
    }
    expected = dict.fromkeys(targets, 36.5) | {"plateau": 0, "step": 0, "noise": 0}
    assert gains(backend, prepare(backend, targets), ["2022-01-01", "2023-01-01"]) == pytest.approx(expected, abs=2)


def test_a_random_split_has_no_trend(backend):
    data = prepare(backend, {"y": 100 * TIME + NOISE}, split={})
    assert gains(backend, data, ["2022-01-01", "2023-01-01"])["y"] == pytest.approx(0, abs=0.5)


def test_stand_in_and_missing_dates_do_not_tilt_it(backend):
    days = DAYS.where(np.arange(1000) % 200 != 7, pd.Timestamp("1900-01-01")).where(np.arange(1000) % 50 != 1)
    data = prepare(backend, {"y": 100 * TIME + NOISE}, days)
    assert gains(backend, data, ["2022-01-01", "2023-01-01"])["y"] == pytest.approx(36.5, abs=2)


def scores_of_test_rows(backend, trainer, data):
    return backend.create_predictor(trainer.get_model(), data.preprocessor).batch_predict(data.test)["y_predictions"]


@pytest.mark.distributed
@pytest.mark.parametrize(("model", "tolerance"), [("network", 1e-2), ("gbm", 0)])
def test_it_lasts_through_a_resume_and_a_warm_start_and_is_the_same_on_workers(
    ray_backend, backend, data, tmp_path, model, tolerance
):
    settings = {"model": QUICK[model], "epochs": 2}
    unbroken = fit(backend, data, **settings)
    expected = scores_of_test_rows(backend, unbroken, data)
    assert unbroken.test_metrics["y"]["r2"] > 0.8

    fit(backend, data, save_path=tmp_path, **settings | {"epochs": 1})
    resumed = fit(backend, data, save_path=tmp_path, resume=True, **settings)
    assert resumed.resumed_from_step == read_record(tmp_path)["history"][0]["step"]
    np.testing.assert_array_equal(scores_of_test_rows(backend, resumed, data), expected)

    assert fit(backend, data, start_from=tmp_path, **settings).test_metrics["y"]["r2"] > 0.8

    spread = fit(ray_backend(num_workers=2, strategy="ddp"), data, **settings)
    np.testing.assert_allclose(scores_of_test_rows(backend, spread, data), expected, rtol=0, atol=tolerance)
