"""What a model can learn of a number beside its value."""

import numpy as np
import pandas as pd
import pytest

from tests.tables import config, feature, tensor


def prepared(backend, values, **options):
    frame = pd.DataFrame({"x": values, "y": range(len(values))})
    features = config(feature("x", "number", **options), outputs=[feature("y", "number")])
    return backend.preprocess(training_set=frame, config=features)


@pytest.mark.filterwarnings("ignore:.*infinite values")
@pytest.mark.parametrize("normalization", ["zscore", "minmax", "log1p", "iq", None])
@pytest.mark.parametrize("strategy", ["fill_with_mean", "fill_with_const", "keep_nan"])
def test_a_model_can_tell_which_numbers_were_missing(local, strategy, normalization):
    values = np.array([1.5, np.nan, 7, np.inf, np.nan, 2])
    data = prepared(local, values, missing_value_strategy=strategy, normalization=normalization)
    (x,), encoded = data.preprocessor.inputs, tensor(data, "x")
    assert np.isnan(x.with_nan(encoded)).tolist() == np.isnan(values).tolist()
    assert np.isnan(encoded).any() == (strategy == "keep_nan")
    assert np.isnan(x.with_nan(data.preprocessor.transform_record({"x": None})["x"]))


def test_where_training_had_no_gap_no_value_stands_for_one(local):
    (x,) = prepared(local, [0, 1, 2]).preprocessor.inputs
    assert x.missing_code is None
    assert [len(each) for each in x.codes] == [0, 0]


def test_codes_are_listed_as_the_tensor_holds_them_and_change_no_digest(local):
    stores = [507, 12, 507, None, 9001, 12, 507]
    data = prepared(local, stores, codes=True)
    values, rows = data.preprocessor.inputs[0].codes
    assert values.tolist() == tensor(data, "x")[[1, 0, 4]].tolist()
    assert rows.tolist() == [2, 3, 1]
    assert data.digest == prepared(local, stores).digest
