import warnings

import numpy as np
import pandas as pd
import pytest

import feedline
from feedline.models import DefaultNetwork
from tests.tables import ALL_TRAIN, config, feature


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "size": np.where(np.arange(rows) % 10, random.normal(size=rows), np.nan),
            "shop": random.choice(["a", "b", "c"], rows),
            "user": [f"u{each}" for each in random.integers(0, 3_000, rows)],
            "note": "a few words",
            "y": random.normal(size=rows),
        }
    )


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """The network, and a preprocessor that has been through a file."""
    inputs = [
        feature("size", "number"),
        feature("shop", "category"),
        feature("user", "category"),
        feature("note", "text"),
    ]
    settings = config(*inputs, outputs=[feature("y", "number")], preprocessing=ALL_TRAIN)
    file = tmp_path_factory.mktemp("fitted") / "preprocessor.json"
    feedline.LocalBackend().preprocess(table(1_000), settings).preprocessor.save(file)
    preprocessor = feedline.Preprocessor.load(file)
    return DefaultNetwork(preprocessor), preprocessor


def warned(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments)
    ours = [each for each in caught if each.category is feedline.FeedlineWarning]
    assert all(each.filename == __file__ for each in ours)
    return [str(each.message) for each in ours]


def test_a_jump_names_the_column_and_both_shares_on_every_engine(backend, fitted, tmp_path):
    new = table(400, seed=1)
    new.loc[:199, "size"] = None
    new.loc[:99, "shop"] = "opened since"
    new.loc[100:139, ["shop", "note"]] = None
    new.to_csv(file := tmp_path / "new.csv", index=False)
    expected = [
        f"Column {column!r} has {kind} values in {now} of the rows of {file}, against {before} in training. "
        "The predictions may be worse for it."
        for column, kind, now, before in [
            ("size", "missing", "55.0%", "10.0%"),
            ("shop", "missing", "10.0%", "0.0%"),
            ("shop", "unknown", "25.0%", "0.0%"),
            ("note", "missing", "10.0%", "0.0%"),
        ]
    ]
    predictor = backend.create_predictor(*fitted)
    assert warned(predictor.batch_predict, file) == warned(predictor.batch_evaluation, file) == expected


@pytest.mark.parametrize("rows", [1, 3, 30, 5_000])
def test_rows_like_trainings_give_no_warning(local, fitted, rows):
    """Though most of their users are new, as is to be expected of users who were seen once each."""
    assert warned(local.create_predictor(*fitted).batch_predict, table(rows, seed=2)) == []


def test_a_jump_at_the_end_of_a_large_table_has_its_exact_share(local, fitted):
    new = table(1_000, seed=1).iloc[np.arange(100_000) % 1_000].reset_index(drop=True)
    new.loc[94_500:, "shop"] = "opened since"
    (message,) = warned(local.create_predictor(*fitted).batch_predict, new)
    assert message.startswith("Column 'shop' has unknown values in 5.5% of the rows")
