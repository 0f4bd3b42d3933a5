"""Importances and reasons, mostly of models whose true ones are known."""

import numpy as np
import pandas as pd
import pytest

import feedline
from feedline.errors import ConfigError, DataError
from feedline.models import ModelOptions
from feedline.predict import Predictor
from tests.cli.report.runs import command
from tests.stored.conftest import RELEASES

pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")

ROWS = 3000
random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": random.normal(40, 10, ROWS),
        "debt": random.exponential(2, ROWS),
        "noise": random.normal(size=ROWS),
        "shop": random.choice(["a", "b", "c"], ROWS, p=[0.6, 0.3, 0.1]),
        "member": random.random(ROWS) < 0.7,
    }
)
TERMS = pd.DataFrame(
    {
        "age": 0.3 * FRAME.age,
        "debt": -FRAME.debt,
        "noise": 0.0,
        "shop": FRAME.shop.map({"a": 0.0, "b": 2.0, "c": -3.0}),
        "member": 2.0 * FRAME.member,
    }
)
FRAME["amount"] = TERMS.sum(axis=1)
FRAME["late"] = FRAME.amount > 11
FRAME["grade"] = np.where(FRAME.late, "high", "low")
CONFIG = {
    "input_features": [{"name": "years", "column": "age"}, *({"name": name} for name in list(TERMS)[1:])],
    "output_features": [{"name": "amount"}, {"name": "late"}, {"name": "grade", "type": "category"}],
    "preprocessing": {"split": {"type": "random", "probabilities": [1, 0, 0]}},
}


class Formula(feedline.Model):
    """Scores by a function of the preprocessor and the batch, and counts the rows."""

    def __init__(self, preprocessor, formula):
        super().__init__("formula", ModelOptions(), preprocessor)
        self.formula, self.scored = formula, []

    def score(self, batch):
        self.scored.append(len(next(iter(batch.values()))))
        return self.formula(self.preprocessor, batch)

    fit = save = load = None


def sum_of_terms(preprocessor, batch):
    """The sum is the amount, and less 11 it is the log-odds of `late` and of the grade `high`."""
    (years, debt, _, shop, _), (amount, _, grade) = preprocessor.inputs, preprocessor.outputs
    by_shop = np.array([{"b": 2.0, "c": -3.0}.get(name, 0.0) for name in shop.metadata["idx2str"]])
    total = 0.3 * years.decode(batch["years"]).to_numpy() - debt.decode(batch["debt"]).to_numpy()
    total = total + by_shop[batch["shop"]] + 2 * batch["member"]
    signs = np.array([{"high": 0.5, "low": -0.5}.get(name, 0.0) for name in grade.metadata["idx2str"]])
    normalised = (total - amount.metadata["mean"]) / amount.metadata["std"]
    return {"amount": normalised, "late": total - 11, "grade": (total - 11)[:, None] * signs}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def data(plain):
    return plain.preprocess(FRAME, CONFIG)


@pytest.fixture(scope="module")
def known(data):
    with Predictor(Formula(data.preprocessor, sum_of_terms), data.preprocessor) as predictor:
        yield predictor


def reasons(predicted, output, count):
    names, effects = ([f"{output}_reason_{n}{end}" for n in range(1, count + 1)] for end in ("", "_effect"))
    return predicted[names].to_numpy(), predicted[effects].to_numpy()


def test_importance_is_each_terms_share_of_the_variance(known, data):
    found = known.explain(FRAME[list(TERMS)])
    assert found["amount"] == pytest.approx((TERMS.var() / TERMS.var().sum()).to_dict(), abs=0.03)
    assert found == known.explain(data.train)
    for shares in found.values():
        assert list(shares) == ["age", "debt", "shop", "member", "noise"]
        assert (sum(shares.values()), shares["noise"]) == (pytest.approx(1, abs=1e-5), 0)


@pytest.mark.parametrize("output", ["amount", "late", "grade"])
def test_an_effect_is_the_terms_distance_from_its_mean(known, output):
    predicted = known.batch_predict(FRAME, explain=9)
    assert f"{output}_reason_6" not in predicted
    names, effects = reasons(predicted, output, 5)
    true = (TERMS - TERMS.mean()).to_numpy()
    if output == "grade":  # They speak for the class that is predicted.
        true = true * np.where(FRAME.late, 1, -1)[:, None]
    places = TERMS.columns.get_indexer(names.ravel()).reshape(names.shape)
    np.testing.assert_allclose(effects, np.take_along_axis(true, places, axis=1), atol=1e-3)
    assert (np.sort(places) == range(5)).all()
    assert (np.diff(np.abs(effects)) <= 0).all()


def test_a_record_takes_two_calls_of_the_model(known):
    known.model.scored.clear()
    record = known.predict_record(FRAME.iloc[0].to_dict(), explain=1)
    assert known.model.scored == [1, 17]
    assert list(record)[-2:] == ["grade_reason_1", "grade_reason_1_effect"]


def test_the_answers_are_the_same_on_every_engine(backend, known):
    theirs = backend.create_predictor(known.model, known.preprocessor)
    assert theirs.explain(FRAME) == known.explain(FRAME)
    found = backend.df_engine.compute(theirs.batch_predict(FRAME, explain=2))
    assert found.to_dict("list") == known.batch_predict(FRAME, explain=2).to_dict("list")


def test_a_long_sorted_table_costs_no_more_than_a_short_one(known):
    expected = known.explain(FRAME)["amount"]
    known.model.scored.clear()
    found = known.explain(pd.concat([FRAME[list(TERMS)]] * 60).sort_values("age", ignore_index=True))
    assert sum(known.model.scored) <= 2 * 5 * 2048
    assert found["amount"] == pytest.approx(expected, abs=0.06)


def test_the_few_inputs_that_matter_are_found_among_many(plain):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 261))).add_prefix("x")
    data = plain.preprocess(frame, {"output_features": [{"name": "x260"}]})
    model = Formula(data.preprocessor, lambda _, batch: {"x260": 3 * batch["x7"] + 2 * batch["x8"] * batch["x259"]})
    with Predictor(model, data.preprocessor) as predictor:
        shares = predictor.explain(data.train, rows=200)["x260"]
    assert len(shares) == 260
    assert {name: share for name, share in shares.items() if share} == pytest.approx(
        {"x7": 9 / 17, "x8": 4 / 17, "x259": 4 / 17}, abs=0.1
    )
    assert len(model.scored) < 260


def test_the_words_that_decide_are_a_reason_and_other_words_are_none(plain):
    random, fillers = np.random.default_rng(0), [f"word{n}" for n in range(30)]
    happy, (review, note) = random.random(600) < 0.5, random.choice(fillers, (2, 600, 6))
    review[np.arange(600), random.integers(6, size=600)] = np.where(happy, "great", "awful")
    frame = pd.DataFrame({"note": map(" ".join, note), "review": map(" ".join, review), "happy": happy})
    inputs = [{"name": name, "type": "text"} for name in ("note", "review")]
    data = plain.preprocess(frame, {"input_features": inputs, "output_features": [{"name": "happy"}]})

    def formula(preprocessor, batch):
        great = preprocessor.inputs[1].metadata["idx2str"].index("great")
        return {"happy": 6.0 * (batch["review"] == great).sum(axis=1) + np.count_nonzero(batch["note"], axis=1)}

    with Predictor(Formula(data.preprocessor, formula), data.preprocessor) as predictor:
        assert predictor.explain(frame) == {"happy": {"review": 1, "note": 0}}
        names, effects = reasons(predictor.batch_predict(frame, explain=2), "happy", 2)
    assert (names == ["review", "note"]).all()
    np.testing.assert_allclose(effects, np.stack([np.where(happy, 3, -3), np.zeros(600)], axis=1), atol=0.8)


@pytest.mark.parametrize("model", ["network", "gbm"])
def test_a_trained_models_reasons_are_the_same_alone_and_in_a_batch(plain, data, model, tmp_path):
    plain.create_trainer(model=model, epochs=2).train(data.train, save_path=tmp_path / "run")
    FRAME[:200].to_csv(tmp_path / "new.csv", index=False)
    shares = command("explain", tmp_path / "run", tmp_path / "new.csv")["amount"]
    assert (next(iter(shares)), list(shares)[-1]) == ("age", "noise")
    command("predict", tmp_path / "run", tmp_path / "new.csv", "--out", tmp_path / "out.parquet", "--explain", 3)
    together = pd.read_parquet(tmp_path / "out.parquet")[:5].to_dict("records")
    with feedline.load(tmp_path / "run") as predictor:
        for record, expected in zip(FRAME[:5].to_dict("records"), together, strict=True):
            assert predictor.predict_record(record, explain=3) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_run_of_every_type_is_explained(release, monkeypatch):
    monkeypatch.chdir(release / "every-type")
    table = pd.read_parquet("table.parquet")[:4]
    with feedline.load("run") as predictor:
        importances, predicted = predictor.explain(table), predictor.batch_predict(table, explain=2)
    for output in predictor.preprocessor.outputs:
        assert set(importances[output.name]) == set(predictor.preprocessor.input_columns)
        names, effects = reasons(predicted, output.name, 2)
        assert set(names.ravel()) <= set(importances[output.name])
        assert (np.abs(effects) > 0).all()


def test_bad_requests_are_refused(known):
    with pytest.raises(ConfigError, match="`explain` must be a whole number of at least 1"):
        known.predict_record({}, explain=0)
    with pytest.raises(ConfigError, match="Cannot keep 'late_reason_1'"):
        known.batch_predict(FRAME.assign(late_reason_1=0), keep="late_reason_1", explain=1)
    with pytest.raises(ConfigError, match="`rows` must be"):
        known.explain(FRAME, rows=1)
    with pytest.raises(DataError, match="at least two rows"):
        known.explain(FRAME[:1])
