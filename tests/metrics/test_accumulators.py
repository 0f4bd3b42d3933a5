import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.metrics import roc_auc_score

from feedline.metrics._accumulators import RocAuc, Variance

SCORES = st.sampled_from([-0.0, 0.0, 1.0, -1.0]) | st.floats(-9, 9, width=32)


def sharded(make, cuts, *columns):
    whole = make()
    for parts in zip(*(np.split(column, sorted(cuts)) for column in columns), strict=True):
        shard = make()
        shard.add(*parts)
        whole.merge(shard)
    return whole


@given(st.lists(st.tuples(SCORES, st.booleans()), min_size=1), st.lists(st.integers(0, 12), max_size=4))
def test_auc_equals_scikit_learns_on_any_shards(rows, cuts):
    scores, labels = map(np.array, zip(*rows, strict=True))
    expected = pytest.approx(roc_auc_score(labels, scores), abs=1e-12) if len(set(labels)) == 2 else None
    assert sharded(RocAuc, cuts, scores, labels).result() == expected


def test_coarsened_auc_is_close_and_the_same_on_any_shards():
    random = np.random.default_rng(0)
    labels = random.random(5000) < 0.3
    scores = random.normal(labels)
    found = {sharded(lambda: RocAuc(500), cuts, scores, labels).result() for cuts in ([], [3, 900], range(0, 5000, 99))}
    assert len(found) == 1
    assert 0 < abs(found.pop() - roc_auc_score(labels, scores)) < 1e-3


def test_variance_survives_an_offset_and_is_zero_for_a_constant():
    assert sharded(Variance, [0, 1], 1e9 + np.arange(3.0)).result() == pytest.approx(2 / 3)
    assert sharded(Variance, [3], np.full(10, 0.1)).result() == 0
