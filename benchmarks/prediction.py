"""Prediction on the clicks: a whole file beside the bare model, and one record beside scikit-learn."""

import statistics
import time

import pandas as pd
import torch

from benchmarks.clicks import CATEGORIES, NUMBERS, ROWS, TOP, prepared, source_of, started
from benchmarks.loader import warmed
from feedline.models import DefaultNetwork

_BATCH = 2048
_RECORDS = 200


def _predictor(folder):
    preprocessor = prepared().preprocessor
    return started("local", cache_dir=folder).create_predictor(DefaultNetwork(preprocessor).eval(), preprocessor)


def feedline(folder, raw=True):
    """To a frame of predictions, from the raw Parquet files or from the cached training rows."""
    predictor, source = _predictor(folder), source_of() if raw else warmed(prepared().train)
    yield
    predictions = predictor.batch_predict(source)
    yield {"rows": len(predictions)}
    assert len(predictions) == (ROWS if raw else len(source))
    assert predictions["label_probability"].between(0, 1).all()


def bare_model(folder):
    """On tensors in memory, with every core."""
    predictor = _predictor(folder)
    table = predictor.preprocessor.transform(source_of())
    tensors = {name: torch.tensor(table[name].to_numpy()) for name in NUMBERS + CATEGORIES}
    yield
    with torch.inference_mode():
        batches = ({name: each[at : at + _BATCH] for name, each in tensors.items()} for at in range(0, ROWS, _BATCH))
        logits = torch.cat([predictor.model(batch)["label"] for batch in batches])
    yield {"rows": ROWS}
    assert len(logits) == ROWS


def median_seconds(predict, inputs):
    seconds = []
    for each in inputs:
        began = time.perf_counter()
        predict(each)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def feedline_record(folder):
    predictor, frame = _predictor(folder), pd.read_parquet(source_of(rows=200_000))[:_RECORDS]
    records = frame.to_dict("records")
    yield
    yield {"record": median_seconds(predictor.predict_record, records)}
    expected = predictor.batch_predict(frame)["label_probability"]
    assert abs(predictor.predict_record(records[7])["label_probability"] - expected[7]) < 1e-5


def fitted_pipeline(frame, categories=CATEGORIES):
    """The same preprocessing, and a logistic regression: the cheapest model that it could end in."""
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder, StandardScaler

    ordinal = OrdinalEncoder(
        max_categories=TOP, handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1
    )
    steps = [("n", make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS), ("c", ordinal, categories)]
    return make_pipeline(ColumnTransformer(steps), LogisticRegression(max_iter=5)).fit(frame, frame["label"])


def sklearn_record(folder):
    frame = pd.read_parquet(source_of(rows=200_000))
    pipeline = fitted_pipeline(frame)
    rows = [frame[row : row + 1] for row in range(_RECORDS // 4)]
    yield
    yield {"record": median_seconds(pipeline.predict_proba, rows)}
    assert pipeline.predict_proba(rows[0]).shape == (1, 2)
