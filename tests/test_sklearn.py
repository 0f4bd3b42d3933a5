import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from feedline.errors import DataError
from feedline.sklearn import FeedlineTransformer
from tests.tables import MIXED, config, feature, mixed_frame

FRAME = mixed_frame(300).set_axis(np.arange(300)[::-1] // 2)
X, Y = FRAME.drop(columns="label"), FRAME["label"]


def test_it_fits_on_every_row_and_drops_none(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path))
    settings = config(
        feature("size", "number", missing_value_strategy="drop_row"),
        feature("price", "number"),
        defaults={"number": {"preprocessing": {"missing_value_strategy": "drop_row"}}},
        preprocessing={"sample_ratio": 0.5, "split": {"type": "hash", "column": "absent"}},
    )
    matrix = FeedlineTransformer(settings).fit_transform(X)
    assert (matrix.shape, matrix.dtype) == ((300, 2), np.float64)
    np.testing.assert_allclose(matrix[:, 1], (X["price"] - X["price"].mean()) / X["price"].std(), rtol=1e-6)
    np.testing.assert_allclose(matrix[X["size"].isna(), 0], 0, atol=1e-6)
    assert not list(tmp_path.iterdir())


def test_a_search_clones_it_and_sets_its_config():
    pipeline = make_pipeline(FeedlineTransformer(), LogisticRegression())
    configs = [config(feature("price", "number")), MIXED]
    search = GridSearchCV(pipeline, {"feedlinetransformer__config": configs}, cv=2, error_score="raise").fit(X, Y)
    assert search.best_index_ == 1
    assert search.best_score_ > 0.7
    assert (pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)).all()
    with pytest.raises(NotFittedError):
        clone(search.best_estimator_[0]).transform(X)


def test_frames_come_back_with_their_index_and_our_names():
    frame = X[["kind", "price"]].assign(day=pd.date_range("2021-03-04", periods=300), pair=[[1.0, 2.0]] * 300)
    transformer = FeedlineTransformer().set_output(transform="pandas").fit(frame)
    out = transformer.transform(frame[frame.columns[::-1]].assign(extra=1))
    assert out.index.equals(frame.index)
    assert list(out) == list(transformer.get_feature_names_out())
    assert out.iloc[0][["day_year", "day_month", "day_day", "pair_0", "pair_1"]].tolist() == [2021, 3, 4, 1, 2]
    assert list(out.columns[transformer.categorical_]) == ["kind"]
    assert (list(transformer.feature_names_in_), transformer.n_features_in_) == (list(frame), 4)

    combined = make_column_transformer((FeedlineTransformer(), ["price"]), ("passthrough", ["id"]))
    assert list(combined.set_output(transform="pandas").fit_transform(X)) == [
        "feedlinetransformer__price",
        "passthrough__id",
    ]


@pytest.mark.parametrize("table", [FRAME, X])
def test_a_configs_target_is_never_an_input(table):
    transformer = FeedlineTransformer({"output_features": [{"name": "label", "type": "binary"}]}).fit(table)
    assert list(transformer.get_feature_names_out()) == ["size", "clock", "price", "kind", "flag"]


def test_arrays_go_by_position_and_files_by_name(tmp_path):
    frame = X[["price", "flag"]]
    frame.to_csv(tmp_path / "x.csv", index=False)
    expected = FeedlineTransformer().fit_transform(frame)
    for source in (frame.to_numpy(), frame.to_numpy().tolist(), tmp_path / "x.csv"):
        np.testing.assert_array_equal(FeedlineTransformer().fit_transform(source), expected)

    fitted = FeedlineTransformer().fit(frame)
    np.testing.assert_array_equal(fitted.transform(frame.to_numpy()), expected)
    assert fitted.transform(frame[:0]).shape == (0, 2)
    with pytest.raises(DataError, match="expecting 2 features"):
        fitted.transform(np.ones((4, 3)))
    with pytest.raises(DataError, match="Reshape"):
        fitted.transform(np.ones(4))
    with pytest.raises(DataError, match="flag"):
        fitted.transform(frame[["price"]])
