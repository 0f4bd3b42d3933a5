from types import SimpleNamespace

import numpy as np
import pandas as pd

from feedline.models._sample import sample_rows
from feedline.preprocessing import ROW


def test_the_sample_is_the_same_for_any_number_of_batches(local):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=["x", "y"])
    data = local.preprocess(table, {"output_features": [{"name": "y"}]})
    training = SimpleNamespace(
        training_set=data.train,
        settings=SimpleNamespace(seed=1),
        worker=SimpleNamespace(gather=lambda own: [own]),
        scan=lambda dataset, rows: dataset.scan(rows),
    )
    at_once, in_many = (sample_rows(training, ["x", ROW], 500, batch_rows) for batch_rows in (3000, 7))
    assert 400 < len(at_once[ROW]) < 600
    assert (np.diff(at_once[ROW].astype(np.int64)) > 0).all()
    np.testing.assert_equal(in_many, at_once)
