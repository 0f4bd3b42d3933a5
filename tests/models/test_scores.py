import json
import pickle

import numpy as np
import pytest
import torch
from sklearn import metrics

from feedline.errors import ConfigError
from feedline.models import Objective, Scores
from tests.fitting import fitted, tensors

ROWS = 200
random = np.random.default_rng(0)
COLUMNS = {
    "binary": random.random(ROWS) < 0.3,
    "number": random.normal(500, 40, ROWS),
    "category": random.choice(["a", "b", "c"], ROWS, p=[0.6, 0.3, 0.1]),
}
FEATURES = [fitted(kind, values, name=kind) for kind, values in COLUMNS.items()]
BATCH = {feature.name: torch.tensor(tensors(feature, COLUMNS[feature.name])) for feature in FEATURES}
OUTPUT = {
    "binary": BATCH["binary"] + torch.tensor(random.normal(size=ROWS).round(1)).float(),
    "number": BATCH["number"] + torch.tensor(random.normal(size=ROWS)).float() / 2,
    "category": torch.tensor(random.normal(size=(ROWS, 4))).float(),
}
OBJECTIVE = Objective(FEATURES)
PREDICTED = {name: column.to_pylist() for name, column in OBJECTIVE.predictions(OUTPUT).items()}


def scored(cuts, extra=None):
    shards = []
    for start, stop in zip([0, *cuts], [*cuts, ROWS], strict=True):
        scores = Scores(OBJECTIVE, extra)
        scores.add(*({name: rows[start:stop] for name, rows in each.items()} for each in (OUTPUT, BATCH)))
        shards.append(pickle.loads(pickle.dumps(scores)))
    Scores.merge(shards)  # leaves the shards as they were
    return Scores.merge(shards)


@pytest.mark.parametrize("cuts", [[], [0, 1, 150, 150]])
def test_metrics_equal_scikit_learns_on_any_shards(cuts):
    found = scored(cuts).result()
    assert sum(each.pop("loss") for each in found.values()) == pytest.approx(OBJECTIVE.loss(OUTPUT, BATCH).item())
    assert found["binary"] == {
        "accuracy": metrics.accuracy_score(COLUMNS["binary"], OUTPUT["binary"] > 0),
        "roc_auc": pytest.approx(metrics.roc_auc_score(COLUMNS["binary"], PREDICTED["binary_probability"]), abs=1e-12),
    }
    assert found["category"] == {
        "accuracy": metrics.accuracy_score(COLUMNS["category"], PREDICTED["category_predictions"])
    }
    references = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    expected = {name: each(COLUMNS["number"], PREDICTED["number_predictions"]) for name, each in references.items()}
    assert found["number"] == pytest.approx(expected)


def test_without_rows_nothing_is_defined():
    scores = Scores(OBJECTIVE)
    assert {value for each in scores.result().values() for value in each.values()} == {None}
    json.dumps(scores.details(), allow_nan=False)


def test_a_users_metric_is_weighted_by_rows():
    found = scored([3], {"level": lambda output, target: target.double().mean()}).result()
    assert found["binary"]["level"] == pytest.approx(COLUMNS["binary"].mean())
    assert "L1Loss" in Scores(OBJECTIVE, ["accuracy", torch.nn.L1Loss()]).result()["number"]
    with pytest.raises(ConfigError, match="Did you mean 'accuracy'"):
        Scores(OBJECTIVE, ["acuracy"])


def test_details():
    details = json.loads(json.dumps(scored([70]).details()))
    expected = metrics.confusion_matrix(COLUMNS["category"], PREDICTED["category_predictions"]).tolist()
    assert details["category"] == {"confusion": {"labels": ["a", "b", "c"], "counts": expected}}
    expected = metrics.confusion_matrix(COLUMNS["binary"], OUTPUT["binary"] > 0).tolist()
    assert details["binary"]["confusion"]["counts"] == expected
    area = metrics.auc(*details["binary"]["roc"].values())
    assert area == pytest.approx(metrics.roc_auc_score(COLUMNS["binary"], OUTPUT["binary"]), abs=1e-3)
    edges, counts = details["number"]["residuals"].values()
    residuals = (COLUMNS["number"] - PREDICTED["number_predictions"]).clip(edges[0], edges[-1])
    assert counts == np.histogram(residuals, edges)[0].tolist()


def test_metrics_of_lists():
    tags, words = fitted("set", ["a b", "a"], name="tags"), fitted("sequence", ["a b", "a"], name="words")
    batch = {feature.name: torch.tensor(tensors(feature, ["a b", "a"])) for feature in (tags, words)}
    guess = {feature.name: torch.tensor(tensors(feature, ["a", "a"])) for feature in (tags, words)}
    scores = Scores(Objective([tags, words]))
    scores.add({"tags": guess["tags"] - 0.5, "words": torch.eye(6)[guess["words"]]}, batch)
    found = scores.result()
    assert found["tags"]["jaccard"] == 0.75
    assert (found["words"]["token_accuracy"], found["words"]["sequence_accuracy"]) == (5 / 7, 0.5)
