import numpy as np
import pandas as pd
import pytest

import feedline
from feedline.errors import ConfigError, DataError
from tests.linear_model import Linear

ROWS, FOLDS = 120, 3
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RANDOM.normal(size=ROWS),
        "customer": RANDOM.integers(17, size=ROWS),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.permutation(ROWS), "D"),
        "rare": np.arange(ROWS) % 20 == 0,
    }
).assign(y=lambda table: 3 * table.x + RANDOM.normal(size=ROWS))
CONFIG = {"input_features": [{"name": "x", "type": "number"}], "output_features": [{"name": "y", "type": "number"}]}
SPLITS = {"random": None, "stratify": "rare", "hash": "customer", "datetime": "day"}


def split_of(kind):
    return {"type": kind} | ({"column": SPLITS[kind]} if SPLITS[kind] else {})


def fold(kind, index, backend=None, table=TABLE):
    split = {"type": "fold", "of": split_of(kind), "folds": FOLDS, "index": index}
    return (backend or feedline.LocalBackend()).preprocess(table, CONFIG | {"preprocessing": {"split": split}})


def parts(data):
    return [TABLE.iloc[part.to_arrow()["__row__"].to_numpy()] for part in (data.train, data.validation, data.test)]


@pytest.mark.parametrize("kind", ["random", "stratify", "hash"])
def test_every_row_is_tested_once_and_folds_respect_the_split(kind):
    folds = [parts(fold(kind, index)) for index in range(FOLDS)]
    assert sorted(row for *_, test in folds for row in test.index) == list(range(ROWS))
    for train, validation, test in folds:
        assert len(train) + len(validation) + len(test) == ROWS
        assert 0 < len(validation) < len(train) / 4
        if kind == "hash":
            assert sum(part.customer.nunique() for part in (train, validation, test)) == TABLE.customer.nunique()
        else:
            assert len(test) == ROWS / FOLDS
        assert kind != "stratify" or test.rare.sum() == TABLE.rare.sum() / FOLDS


def test_a_fold_in_time_learns_only_from_earlier_rows():
    for index in range(FOLDS):
        train, validation, test = parts(fold("datetime", index))
        assert train.day.max() < validation.day.min() <= validation.day.max() < test.day.min()
        assert (len(train) + len(validation), len(test)) == (30 * (index + 1), 30)


@pytest.mark.parametrize("kind", SPLITS)
def test_folds_are_the_same_on_another_engine(kind, tmp_path):
    with feedline.LocalBackend({"type": "dask", "parallelism": 3}, cache_dir=tmp_path) as backend:
        assert fold(kind, 1, backend).digest == fold(kind, 1).digest


def test_cross_validation_fits_the_preprocessor_and_a_model_in_each_fold(registries_restored):
    feedline.register_model("linear")(Linear)
    result = feedline.LocalBackend().cross_validate(TABLE, CONFIG, folds=FOLDS, model="linear")
    errors = []
    for index in range(FOLDS):
        train, _, test = parts(data := fold("random", index))
        assert data.preprocessor.inputs[0].metadata["mean"] == pytest.approx(train.x.mean())
        errors.append(np.sqrt(np.mean((np.polyval(np.polyfit(train.x, train.y, 1), test.x) - test.y) ** 2)))
    assert [each["y"]["rmse"] for each in result["folds"]] == pytest.approx(errors, rel=1e-4)
    assert result["mean"]["y"]["rmse"] == pytest.approx(np.mean(errors), rel=1e-4)
    assert result["std"]["y"]["rmse"] == pytest.approx(np.std(errors, ddof=1), rel=1e-3)
    assert result["rows"] == [{"train": 70, "validation": 10, "test": 40}] * FOLDS


def test_what_cannot_be_folded_is_refused():
    backend = feedline.LocalBackend()
    with pytest.raises(ConfigError, match="from 2 to 100, not 1"):
        backend.cross_validate(TABLE, CONFIG, folds=1)
    with pytest.raises(ConfigError, match="'fixed' has no folds"):
        backend.cross_validate(TABLE, CONFIG | {"preprocessing": {"split": {"type": "fixed"}}})
    with pytest.raises(DataError, match="3 folds need at least 3 values of 'customer', not 2"):
        fold("hash", 0, table=TABLE.assign(customer=TABLE.customer % 2))
