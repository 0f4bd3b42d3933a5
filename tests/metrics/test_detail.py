"""The detailed metrics against scikit-learn, and their uncertainty against what repeated samples show."""

import json
import pickle

import numpy as np
import pytest
from scipy import special
from sklearn import calibration, metrics

from feedline.metrics import Decoder, Scores
from feedline.metrics._calibration import Interval, best_f1_threshold, interval_widths
from feedline.preprocessing.features._base import OutputOptions
from tests.fitting import fitted, tensors

ROWS = 900
random = np.random.default_rng(0)
LATE, GRADE = random.random(ROWS) < 0.1, random.choice(list("abcde"), ROWS, p=[0.7, 0.15, 0.1, 0.04, 0.01])
WEIGHTS = random.integers(0, 4, ROWS) / 2
LOGITS = (2 * LATE + random.normal(-2, 1, ROWS)).round(1).astype(np.float32)


def output_feature(kind, values, **options):
    feature = fitted(kind, values, name="y")
    return type(feature)(**vars(feature) | {"output_options": OutputOptions(**options)})


def scored(feature, output, target, cuts=(0, 1, 17, 700), weights=None):
    batch = {"y": target, "__row__": np.arange(len(target))} | ({} if weights is None else {"y__weight": weights})
    shards = [Scores(Decoder([feature]), detail=True) for _ in range(len(cuts) + 1)]
    for shard, rows in zip(shards, np.split(batch["__row__"], cuts), strict=True):
        shard.add(output[rows], {name: each[rows] for name, each in batch.items()})
    return Scores.merge(pickle.loads(pickle.dumps(shards)))


def details_of(*arguments, **options):
    return json.loads(json.dumps(scored(*arguments, **options).details()["y"], allow_nan=False))


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_binary_outputs_metrics_are_scikit_learns(weights):
    feature = output_feature("binary", LATE, threshold=0.3, weight_column="w")
    details = details_of(feature, LOGITS, LATE.astype(np.float32), weights=weights)
    chances = special.expit(LOGITS.astype(float))
    of_classes = {
        "accuracy": metrics.accuracy_score,
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
        "f1": metrics.f1_score,
    }
    of_chances = {
        "loss": metrics.log_loss,
        "roc_auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
        "brier": metrics.brier_score_loss,
    }
    expected = {name: each(LATE, chances >= 0.3, sample_weight=weights) for name, each in of_classes.items()}
    expected |= {name: each(LATE, chances, sample_weight=weights) for name, each in of_chances.items()}
    assert details["metrics"] == pytest.approx(expected, abs=1e-12)

    precision, recall, _ = metrics.precision_recall_curve(LATE, chances, sample_weight=weights)
    assert set(zip(*details["precision_recall"].values(), strict=True)) <= set(zip(recall, precision, strict=True))
    headline = details["headline"]
    assert (headline["metric"], headline["beats_baseline"], details["threshold"]) == ("average_precision", True, 0.3)
    assert headline["baseline"] == pytest.approx(np.average(LATE, weights=weights))


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_categorys_metrics_are_scikit_learns(weights):
    feature = output_feature("category", GRADE, weight_column="w")
    target, labels = tensors(feature, GRADE), np.array(feature.metadata["idx2str"])
    logits = np.eye(6)[target] + np.random.default_rng(1).normal(size=(ROWS, 6))
    details = details_of(feature, logits, target, weights=weights)
    predicted, weighted = labels[logits[:, 1:].argmax(1) + 1], {"sample_weight": weights}
    expected = {
        "loss": metrics.log_loss(target, special.softmax(logits, 1), labels=range(6), **weighted),
        "accuracy": metrics.accuracy_score(GRADE, predicted, **weighted),
        "macro_f1": metrics.f1_score(GRADE, predicted, average="macro", **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(GRADE, predicted, **weighted),
        "top_3_accuracy": metrics.top_k_accuracy_score(target, logits[:, 1:], k=3, **weighted),
    }
    assert details["metrics"] == pytest.approx(expected, abs=1e-12)
    report = metrics.classification_report(GRADE, predicted, output_dict=True, **weighted)
    for label in "abcde":
        precision, recall, f1, _ = report[label].values()
        own = {"precision": precision, "recall": recall, "f1": f1, "support": (label == GRADE).sum()}
        assert details["per_class"][label] == pytest.approx(own)
    assert (details["headline"]["metric"], details["headline"]["baseline"]) == ("balanced_accuracy", pytest.approx(0.2))


def test_a_label_that_training_never_saw_is_in_no_top_three():
    feature = output_feature("category", ["a", "b"])
    assert details_of(feature, np.zeros((2, 3)), np.array([0, 2]), cuts=[])["metrics"]["top_3_accuracy"] == 0.5


def test_the_calibration_curve_is_scikit_learns_by_quantiles():
    logits = np.random.default_rng(2).normal(-3, 2, 20_000)
    late = np.random.default_rng(3).random(20_000) < special.expit(logits)
    curve = details_of(output_feature("binary", LATE), logits, late.astype(np.float32))["calibration"]
    observed, predicted = calibration.calibration_curve(late, special.expit(logits), n_bins=10, strategy="quantile")
    assert curve == {"predicted": pytest.approx(predicted, 0.02), "observed": pytest.approx(observed, abs=0.005)}


def test_the_margin_does_not_depend_on_the_shards():
    arguments = output_feature("binary", LATE), LOGITS, LATE.astype(np.float32)
    assert details_of(*arguments)["headline"] == pytest.approx(details_of(*arguments, cuts=[])["headline"], abs=1e-12)


@pytest.mark.distributed
def test_the_margin_is_the_spread_over_fresh_samples_and_noise_beats_no_baseline():
    feature, found, noise = output_feature("binary", [True, False]), [], []
    for seed in range(40):
        random = np.random.default_rng(seed)
        late, logits = (random.random(400) < 0.5).astype(np.float32), random.normal(size=400)
        found.append(scored(feature, logits + late, late, cuts=[]).estimates()["y"])
        noise.append(details_of(feature, logits, late, cuts=[])["headline"]["beats_baseline"] if seed < 10 else False)
    truth = special.ndtr(0.5**0.5)
    assert np.mean([each.margin for each in found]) == pytest.approx(2 * np.std([each.value for each in found]), 0.25)
    assert sum(abs(each.value - truth) < each.margin for each in found) >= 36
    assert not any(noise)


def test_too_few_rows_give_no_verdict():
    feature, late = output_feature("binary", LATE), np.arange(50) == 7
    headline = details_of(feature, LOGITS[:50], late.astype(np.float32), cuts=[])["headline"]
    assert (headline["margin"], headline["beats_baseline"]) == (None, None)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_no_threshold_has_a_better_f1(weights):
    chances = special.expit(LOGITS.astype(float))
    precision, recall, _ = metrics.precision_recall_curve(LATE, chances, sample_weight=weights)
    best = np.max(2 * precision * recall / (precision + recall).clip(min=1e-9))
    threshold = best_f1_threshold(chances, LATE, weights)
    assert metrics.f1_score(LATE, chances >= threshold, sample_weight=weights) == pytest.approx(best)


def test_an_intervals_width_is_the_conformal_rank_and_follows_the_errors():
    stored = interval_widths(np.zeros(19), np.arange(1.0, 20))
    assert [Interval.at(level, stored, "y").widths.item() for level in (0.5, 0.9, 0.95)] == [10, 18, 19]

    predicted = np.random.default_rng(4).uniform(1, 10, 40_000)
    actual = predicted * np.random.default_rng(5).lognormal(0, 0.3, 40_000)
    lower, upper = Interval.at(0.9, interval_widths(predicted[:8000], actual[:8000]), "y").around(predicted[8000:])
    covered, small = (lower <= actual[8000:]) & (actual[8000:] <= upper), predicted[8000:] < 3
    assert (covered[small].mean(), covered[~small].mean()) == pytest.approx((0.9, 0.9), abs=0.025)
    assert (upper - lower)[small].mean() < (upper - lower)[~small].mean() / 2
