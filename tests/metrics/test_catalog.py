"""Each metric against scikit-learn, over shards of any size."""

import copy

import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn import metrics as sk

from feedline.errors import ConfigError
from feedline.train import metrics

random = np.random.default_rng(0)
SCORES, TRUTH = random.random(100).round(2), random.integers(2, size=100)
CHANCES, CLASSES = special.softmax(random.normal(size=(100, 7)), axis=1), random.integers(7, size=100)
ONE_HOT, GUESSES = np.eye(7)[CLASSES], CHANCES.argmax(1)
SOFT = SCORES.clip(0.01, 0.99)

CASES = [
    (metrics.Accuracy(), SCORES[:, None], TRUTH, sk.accuracy_score(TRUTH, SCORES >= 0.5)),
    (metrics.Accuracy(), CHANCES, CLASSES[:, None], sk.accuracy_score(CLASSES, GUESSES)),
    (metrics.Accuracy(zero_based_label=False), CHANCES, CLASSES + 1, sk.accuracy_score(CLASSES, GUESSES)),
    (metrics.Accuracy(), CHANCES[:, :, None], CLASSES[:, None], sk.accuracy_score(CLASSES, GUESSES)),
    (metrics.BinaryAccuracy(0.7), SCORES, TRUTH, sk.accuracy_score(TRUTH, SCORES > 0.7)),
    (metrics.CategoricalAccuracy(), CHANCES, ONE_HOT, sk.accuracy_score(CLASSES, GUESSES)),
    (metrics.SparseCategoricalAccuracy(), CHANCES, CLASSES, sk.accuracy_score(CLASSES, GUESSES)),
    (metrics.Top5Accuracy(), CHANCES, CLASSES, sk.top_k_accuracy_score(CLASSES, CHANCES, k=5)),
    (metrics.MAE(), SCORES[:, None], TRUTH, sk.mean_absolute_error(TRUTH, SCORES)),
    (metrics.MSE(), CHANCES, ONE_HOT, sk.mean_squared_error(ONE_HOT, CHANCES)),
    (metrics.RMSE(), SCORES, TRUTH, sk.root_mean_squared_error(TRUTH, SCORES)),
    (metrics.BinaryCrossEntropy(), SOFT, TRUTH, sk.log_loss(TRUTH, SOFT)),
    (metrics.CategoricalCrossEntropy(), CHANCES, ONE_HOT, sk.log_loss(CLASSES, CHANCES)),
    (metrics.SparseCategoricalCrossEntropy(), CHANCES, CLASSES, sk.log_loss(CLASSES, CHANCES)),
    (metrics.KLDivergence(), CHANCES, CHANCES[::-1].copy(), stats.entropy(CHANCES[::-1], CHANCES, axis=1).mean()),
    (metrics.Poisson(), SOFT, TRUTH, np.mean(SOFT - special.xlogy(TRUTH, SOFT))),
    (metrics.AUC(), SCORES[:, None], TRUTH, sk.roc_auc_score(TRUTH, SCORES)),
    (metrics.AUROC(), np.log([1 - SOFT, SOFT]).T, TRUTH, sk.roc_auc_score(TRUTH, SOFT)),
    (metrics.Precision(), SCORES, TRUTH, sk.precision_score(TRUTH, SCORES >= 0.5)),
    (metrics.Recall(), SCORES, TRUTH, sk.recall_score(TRUTH, SCORES >= 0.5)),
    (metrics.F1Score(), SCORES, TRUTH, sk.f1_score(TRUTH, SCORES >= 0.5)),
    (metrics.Precision(), CHANCES, CLASSES, sk.precision_score(CLASSES, GUESSES, average="macro")),
    (metrics.F1Score(), CHANCES, CLASSES, sk.f1_score(CLASSES, GUESSES, average="macro")),
]


@pytest.mark.parametrize(("metric", "output", "target", "expected"), CASES, ids=[type(c[0]).__name__ for c in CASES])
def test_uneven_shards_merge_to_the_whole(metric, output, target, expected):
    merged = metric.new_tally()
    for start, stop in [(0, 1), (1, 70), (70, 100)]:
        tally = metric.new_tally()
        tally.add(torch.tensor(output[start:stop]), torch.tensor(target[start:stop]))
        merged.merge(copy.deepcopy(tally))
    merged.merge(metric.new_tally())
    assert merged.result() == pytest.approx(expected, abs=1e-12)
    assert metric(output, target) == pytest.approx(expected, abs=1e-12)
    assert metric.new_tally().result() is None


def test_the_area_under_one_class_is_undefined():
    assert metrics.AUC()(SCORES, np.ones(100)) is None


def test_a_metric_that_does_not_suit_the_model_says_so():
    with pytest.raises(ConfigError, match=r"\(100, 7\).*\(100,\)"):
        metrics.MAE()(CHANCES, CLASSES)
