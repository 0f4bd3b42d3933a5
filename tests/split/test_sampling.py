import numpy as np
import pandas as pd
import pytest

from tests.tables import config, feature, parts, row_ids

FRAME = pd.DataFrame({"x": np.arange(70_000.0), "y": np.arange(70_000) % 10 == 0})


def prepare(backend, frame=FRAME, **preprocessing):
    return backend.preprocess(
        frame, config(feature("x", "number"), outputs=[feature("y", "binary")], preprocessing=preprocessing)
    )


def test_a_sample_is_exact_and_comes_after_dropping(local):
    assert list(map(len, parts(prepare(local, sample_size=1000)))) == [700, 100, 200]
    assert row_ids(prepare(local, sample_size=1000).train).max() > 65_536
    unlabelled = FRAME[:400].assign(y=[None, True, False, False] * 100)
    assert list(map(len, parts(prepare(local, unlabelled, sample_ratio=1 / 3)))) == [70, 10, 20]


@pytest.mark.parametrize("option", ["oversample_minority", "undersample_majority"])
def test_balancing_touches_only_the_training_rows(option, backend, local):
    plain, balanced = prepare(local), prepare(backend, **{option: 0.5})
    assert balanced.digest == prepare(local, **{option: 0.5}).digest
    assert balanced.preprocessor.metadata == plain.preprocessor.metadata
    assert balanced.test.digest == plain.test.digest
    assert balanced.validation.digest == plain.validation.digest

    before, after = row_ids(plain.train), row_ids(balanced.train)
    rare, common = after[after % 10 == 0], after[after % 10 != 0]
    assert abs(len(rare) - len(common) / 2) <= 0.5
    assert set(rare) == set(before[before % 10 == 0])
    assert set(common) <= set(before)
    assert len(set(common)) == len(common)
    assert np.ptp(np.unique(rare, return_counts=True)[1]) <= 1
