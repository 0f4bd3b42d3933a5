"""What a server asks of a predictor."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import feedline
from feedline.errors import ConfigError, DataError

SIZES = pd.CategoricalDtype(["small", "medium", "large", "huge"], ordered=True)
FRAME = pd.DataFrame({"x": np.linspace(0, 3, 240, endpoint=False), "town": ["Ayr", "Bath", None] * 80}).assign(
    size=lambda frame: pd.Categorical.from_codes(frame["x"].astype(int), dtype=SIZES),
    big=lambda frame: np.where(frame["x"] > 1.5, "yes", "no"),
)
CONFIG = {"output_features": [{"name": "size", "type": "category"}, {"name": "big"}]}
RECORDS = FRAME[["x", "town"]].to_dict("records")


@pytest.fixture(scope="module", params=["network", "gbm"])
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    backend = feedline.LocalBackend(cache_dir=folder / "cache")
    data, trainer = backend.preprocess(FRAME, CONFIG), backend.create_trainer(model=request.param, epochs=3)
    trainer.train(data.train, save_path=folder / "run")
    return folder / "run", trainer.get_model(), data.preprocessor


@pytest.fixture(scope="module")
def predictor(trained):
    return feedline.load(trained[0])


def test_probabilities_add_a_column_for_each_class(predictor):
    plain, full = predictor.batch_predict(FRAME), predictor.batch_predict(FRAME, probabilities=True)
    pd.testing.assert_frame_equal(full.iloc[:, :4], plain)
    sizes = full.filter(like="size_probabilities_").rename(columns=lambda name: name.rpartition("_")[2])
    assert sorted(sizes) == ["large", "medium", "small"]
    np.testing.assert_allclose(sizes.sum(axis=1), 1)
    # The released network gives a little to the unknown class, which is never predicted and has no column.
    assert (sizes.max(axis=1) - plain["size_probability"]).between(-1e-6, 0.03).all()
    assert sizes.idxmax(axis=1).tolist() == plain["size_predictions"].tolist()
    np.testing.assert_array_equal(full["big_probabilities_yes"], plain["big_probability"])
    np.testing.assert_allclose(full["big_probabilities_no"], 1 - plain["big_probability"])
    with pytest.raises(ConfigError, match="Cannot keep 'big_probabilities_no'"):
        predictor.batch_predict(FRAME.assign(big_probabilities_no=1), keep="big_probabilities_no", probabilities=True)


def test_records_get_the_predictions_of_a_table(predictor):
    expected = predictor.batch_predict(FRAME, probabilities=True).astype({"size_predictions": str})
    pd.testing.assert_frame_equal(pd.DataFrame(predictor.predict_records(RECORDS, probabilities=True)), expected)
    assert predictor.predict_records([]) == []
    with pytest.raises(DataError, match=r"records\[1\].*'x'"):
        predictor.predict_records([RECORDS[0], {"x": "wide", "town": "Ayr"}])
    with pytest.raises(DataError, match="list of records, not a dict"):
        predictor.predict_records(RECORDS[0])


def test_categorical_labels_come_back_as_the_same_categorical(predictor):
    assert predictor.batch_predict(FRAME)["size_predictions"].dtype == SIZES


def test_a_model_is_refused_with_another_preprocessor(local, trained, predictor):
    _, model, own = trained
    other = local.preprocess(FRAME.assign(x=FRAME["x"] * 9), CONFIG).preprocessor
    for each in (model, predictor.model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        local.create_predictor(each, own)
        with pytest.raises(ConfigError, match="trained with another preprocessor"):
            local.create_predictor(each, other)


class Noisy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*[torch.nn.Dropout(0.2) for _ in range(20)], torch.nn.Linear(1, 5))

    def forward(self, inputs):
        output = self.layers(inputs["x"][:, None])
        return {"size": output[:, :4], "big": output[:, 4]}


def assert_threads_agree(predictor):
    expected, interval = list(map(predictor.predict_record, RECORDS)), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(predictor.predict_record, RECORDS)) == expected
    finally:
        sys.setswitchinterval(interval)


def test_threads_get_the_single_threaded_results(predictor):
    assert_threads_agree(predictor)


def test_threads_get_the_single_threaded_results_from_a_model_in_train_mode(local):
    assert_threads_agree(local.create_predictor(model := Noisy().train(), local.preprocess(FRAME, CONFIG).preprocessor))
    assert all(part.training for part in model.modules())


def test_prediction_needs_no_cache_that_can_be_written(trained, predictor, tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder in it.
    backend = feedline.LocalBackend(cache_dir=tmp_path / "file" / "cache")
    found = feedline.load(trained[0], backend=backend).batch_predict(FRAME)
    pd.testing.assert_frame_equal(found, predictor.batch_predict(FRAME))


FORKING = """
import multiprocessing, sys, feedline, pandas, torch
torch.set_num_threads(2)
predictor, records = feedline.load(sys.argv[1]), [{"x": row / 999, "town": "Ayr"} for row in range(2000)]

def predict(_):
    return predictor.predict_records(records)[7], predictor.batch_predict(pandas.DataFrame(records)).iloc[7].to_dict()

expected = predict(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    found = pool.map_async(predict, [0]).get(60)[0]
pandas.testing.assert_frame_equal(pandas.DataFrame(found), pandas.DataFrame(expected))
"""


@pytest.mark.distributed
def test_a_child_forked_after_a_prediction_predicts(trained):
    subprocess.run([sys.executable, "-c", FORKING, trained[0]], check=True)
