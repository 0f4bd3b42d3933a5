import json
import pickle

import numpy as np
import pytest
import torch
from sklearn import metrics

from feedline.errors import ConfigError
from feedline.metrics import ANOTHER, OTHER, Decoder, _all_rows
from feedline.models import Objective, Scores
from feedline.train.metrics import AUC, MAE, BinaryCrossEntropy, F1Score, Precision, Recall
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


@pytest.mark.parametrize("cuts", [[], [0, 1, 150, 150]])
def test_the_catalog_scores_what_prediction_gives_and_not_the_logits(cuts):
    found = scored(cuts, [Recall, Precision, F1Score, MAE, AUC]).result()
    references = {"Recall": metrics.recall_score, "Precision": metrics.precision_score, "F1Score": metrics.f1_score}
    for output, options in [("binary", {"pos_label": "True"}), ("category", {"average": "macro"})]:
        for name, reference in references.items():
            expected = reference(COLUMNS[output].astype(str), PREDICTED[f"{output}_predictions"], **options)
            assert found[output][name] == pytest.approx(expected)
    assert found["binary"]["AUC"] == found["binary"]["roc_auc"]
    assert found["number"]["MAE"] == found["number"]["mae"]
    assert found["number"]["Recall"] is None

    scores = Scores(Objective(FEATURES[:1]), [BinaryCrossEntropy])
    scores.add(OUTPUT, BATCH)
    expected = metrics.log_loss(COLUMNS["binary"], PREDICTED["binary_probability"])
    assert scores.result()["binary"]["BinaryCrossEntropy"] == pytest.approx(expected)


def test_a_plain_function_sees_all_the_rows_at_once():
    found = scored([1, 30], {"middle": lambda output, target: target.double().median()}).result()
    assert found["number"]["middle"] == BATCH["number"].median()


def test_past_the_limit_a_function_goes_on_only_if_it_is_a_mean(monkeypatch):
    monkeypatch.setattr(_all_rows, "MOST_BYTES", 500)
    found = scored([10, 90, 150], {"level": lambda output, target: target.double().mean()}).result()
    assert found["binary"]["level"] == pytest.approx(COLUMNS["binary"].mean())
    with pytest.raises(ConfigError, match=r"'largest' is a plain function.*new_tally"):
        scored([10, 90, 150], {"largest": lambda output, target: output.max()})


def test_mistakes_among_the_other_classes_are_off_the_diagonal():
    labels = [f"class {number:02}" for number in range(30)]
    feature = fitted("category", labels, name="y")
    actual = tensors(feature, labels)
    scores = Scores(Decoder([feature]))
    scores.add(np.eye(31)[np.concatenate([actual[:25], actual[26:], actual[25:26]])], {"y": actual})
    confusion = scores.details()["y"]["confusion"]
    assert confusion["labels"][20:] == [OTHER, ANOTHER]
    assert confusion["counts"][20][20:] == [5, 5]
    assert np.trace(confusion["counts"]) / 30 == scores.result()["y"]["accuracy"]


def test_arrays_are_scored_as_tensors_are():
    scores = Scores(Decoder(FEATURES))
    scores.add(*({name: rows.numpy() for name, rows in each.items()} for each in (OUTPUT, BATCH)))
    for name, expected in scored([]).result().items():
        assert scores.result()[name] == pytest.approx(expected)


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
