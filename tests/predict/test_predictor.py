import json
import os

import openpyxl
import pandas as pd
import pytest
import torch
from sklearn import metrics

import feedline
from feedline.errors import ConfigError, DataError
from feedline.models import DefaultNetwork
from tests.tables import MIXED, config, feature, mixed_frame, row_ids

FRAME = mixed_frame(1_000).assign(grade=lambda frame: frame["id"] % 3 + 10, cost=lambda frame: frame["price"] * 2)
OUTPUTS = [feature("label", "binary"), feature("grade", "category"), feature("cost", "number")]
CONFIG = MIXED | {"output_features": OUTPUTS}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("cache")).preprocess(FRAME, CONFIG)


@pytest.fixture(scope="module")
def model(data):
    torch.manual_seed(0)
    network = DefaultNetwork(data.preprocessor)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    return network


@pytest.fixture
def predictor(local, model, data):
    return local.create_predictor(model, data.preprocessor, batch_size=64)


def untrained(backend, frame, settings):
    preprocessor = backend.preprocess(frame, settings).preprocessor
    return backend.create_predictor(DefaultNetwork(preprocessor), preprocessor)


def test_predictions_are_in_input_order_and_equal_on_every_engine(make_backend, predictor, model, data, tmp_path):
    new = FRAME.drop(columns=["label", "grade", "cost"]).assign(extra="ignored")
    expected = predictor.batch_predict(new, keep=["id"])
    assert expected["id"].tolist() == FRAME["id"].tolist()
    assert list(expected) == [
        *("id", "label_predictions", "label_probability", "grade_predictions", "grade_probability", "cost_predictions")
    ]
    new.to_csv(tmp_path / "new.csv", index=False)
    backend = make_backend(parallelism=5)
    engine, spread = backend.df_engine, backend.create_predictor(model, data.preprocessor, batch_size=64)
    for source in (tmp_path / "new.csv", engine.from_pandas(new)):
        found = spread.batch_predict(source, keep=["id"])
        assert isinstance(found, engine.df_lib.DataFrame)
        pd.testing.assert_frame_equal(engine.compute(found), expected, check_exact=True)
    for name in ("parts", "one.parquet"):
        assert spread.batch_predict(new, keep="id", output=tmp_path / name) is None
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / name), expected, check_exact=True)
    assert not (tmp_path / backend.cache.cache_dir / "scratch").exists()


def test_metrics_are_scikit_learn_s_on_every_engine(backend, predictor, model, data):
    predicted = predictor.batch_predict(data.test)
    assert predicted["__row__"].tolist() == row_ids(data.test).tolist()
    true = FRAME.iloc[predicted["__row__"]]
    found = backend.create_predictor(model, data.preprocessor, batch_size=64).batch_evaluation(data.test)
    assert found["label"]["accuracy"] == metrics.accuracy_score(true["label"], predicted["label_predictions"])
    assert found["label"]["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(true["label"], predicted["label_probability"])
    )
    assert found["grade"]["accuracy"] == metrics.accuracy_score(true["grade"], predicted["grade_predictions"])
    assert found["cost"]["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(true["cost"], predicted["cost_predictions"])
    )


def test_evaluating_a_source_skips_rows_without_labels(backend, predictor, model, data):
    frame = FRAME.assign(kind="k0", cost=FRAME["cost"].mask(FRAME["id"] % 2 == 0))
    found = backend.create_predictor(model, data.preprocessor).batch_evaluation(frame)
    labelled = frame.dropna(subset="cost")
    error = metrics.mean_absolute_error(labelled["cost"], predictor.batch_predict(labelled)["cost_predictions"])
    assert found["cost"]["mae"] == pytest.approx(error, rel=1e-5)


def test_each_worker_unpacks_the_model_once(backend, data, tmp_path):
    class Counted(torch.nn.Module):
        def __setstate__(self, state):
            super().__setstate__(state)
            with open(tmp_path / "loads", "a") as log:
                log.write(f"{os.getpid()}\n")

        def forward(self, inputs):
            return {"label": inputs["size"], "grade": torch.zeros(len(inputs["size"]), 4), "cost": inputs["size"]}

    (tmp_path / "loads").touch()
    backend.df_engine.set_parallelism(8)
    backend.create_predictor(Counted(), data.preprocessor, batch_size=10).batch_predict(FRAME)
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads))
    assert bool(loads) != backend.df_engine.in_process


def test_a_record_is_predicted_as_its_row(predictor):
    frame = FRAME.dropna(subset="kind")[:20]
    expected = predictor.batch_predict(frame).to_dict("records")
    assert [predictor.predict_record(each) for each in frame.to_dict("records")] == list(map(pytest.approx, expected))


def test_the_model_predicts_in_evaluation_mode_and_is_left_as_it_was(local, data, model):
    class Noisy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.dropout = model, torch.nn.Dropout()

        def forward(self, inputs):
            return {name: self.dropout(output) for name, output in self.inner(inputs).items()}

    noisy = Noisy().train()
    first, second = (local.create_predictor(noisy, data.preprocessor).batch_predict(FRAME) for _ in range(2))
    assert first.equals(second)
    assert noisy.dropout.training


@pytest.mark.parametrize(
    ("labels", "kinds"),
    [([True, False], "b"), ([3, 4], "i"), (["3", "4"], "OT"), ([0.5, 1.0], "f"), (["No", "Yes"], "OT")],
)
def test_labels_come_back_as_the_user_had_them(local, labels, kinds):
    frame = pd.DataFrame({"x": range(20), "y": labels * 10})
    for type in ("binary", "category"):
        predicted = untrained(local, frame, config(feature("x", "number"), outputs=[feature("y", type)])).batch_predict(
            frame
        )
        assert predicted["y_predictions"].dtype.kind in kinds
        assert set(predicted["y_predictions"]) <= set(labels)


def test_kept_columns_lose_nothing_and_no_row_is_dropped(backend, tmp_path):
    path, big = tmp_path / "rows.csv", 2**53 + 1
    path.write_text("id,code,x,y\n" + f"{big},007,1,a\n2,7,2,b\n" * 20 + ",,,\n")
    settings = config(feature("x", "number", missing_value_strategy="drop_row"), outputs=[feature("y", "binary")])
    predictor = untrained(backend, path, settings)
    kept = backend.df_engine.compute(predictor.batch_predict(path, keep=["id", "code"]))
    assert (len(kept), kept["id"][0], kept["code"][0]) == (41, big, "007")
    assert kept["id"].isna().tolist() == [False] * 40 + [True]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.jsonl", "out.feather", "out.xlsx"])
def test_output_formats(predictor, tmp_path, name):
    predictor.batch_predict(FRAME[:50], keep=["id"], output=tmp_path / name)
    found = feedline.read(tmp_path / name).to_pandas().astype(float)
    pd.testing.assert_frame_equal(found, predictor.batch_predict(FRAME[:50], keep=["id"]).astype(float), rtol=1e-14)


def test_text_stays_text_in_a_spreadsheet(local, tmp_path):
    frame = pd.DataFrame({"=x": ["=1+1", "@cmd", "-5", "-a"] * 5, "y": [0, 1] * 10})
    predictor = untrained(local, frame, config(feature("=x", "category"), outputs=[feature("y", "binary")]))
    for name in ("out.csv", "out.xlsx", "out.jsonl"):
        predictor.batch_predict(frame[:4], keep=["=x"], output=tmp_path / name)
    assert pd.read_csv(tmp_path / "out.csv")["'=x"].tolist() == ["'=1+1", "'@cmd", "-5", "'-a"]
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells[:2]] == [("=x", "s"), ("=1+1", "s")]
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])["=x"] == "=1+1"


@pytest.mark.parametrize("name", ["out.csv", "parts"])
def test_a_failure_names_its_cause_and_leaves_no_output(backend, model, data, tmp_path, name):
    predictor = backend.create_predictor(model, data.preprocessor, batch_size=64)
    with pytest.raises(DataError, match="'price'"):
        predictor.batch_predict(FRAME.drop(columns="price"), output=tmp_path / name)
    with pytest.raises(DataError, match=r"row 1000 .*'flag': 'maybe'"):
        predictor.batch_predict(FRAME.assign(flag=["yes"] * 999 + ["maybe"]), output=tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_misuse(local, predictor, tmp_path):
    with pytest.raises(ConfigError, match=r"Did you mean '\.csv'"):
        predictor.batch_predict(FRAME, output=tmp_path / "out.cvs")
    with pytest.raises(ConfigError, match="other statistics"):
        predictor.batch_evaluation(local.preprocess(FRAME, CONFIG, random_seed=1).test)
    (tmp_path / "precious.txt").touch()
    with pytest.raises(feedline.FeedlineError, match=r"holds other files, such as 'precious\.txt'"):
        predictor.batch_predict(FRAME, output=tmp_path)


def test_predictions_never_replace_their_source(predictor, tmp_path):
    FRAME.to_parquet(file := tmp_path / "part-00000.parquet")
    for source, output in ((file, file), (tmp_path, tmp_path), (file, tmp_path)):
        with pytest.raises(ConfigError, match="would replace their own source"):
            predictor.batch_predict(source, output=output)
    assert len(pd.read_parquet(file).columns) == len(FRAME.columns)


def test_mistaken_arguments_are_named(local, model, data, tmp_path):
    for mistake, message in (
        (lambda: local.create_predictor(model, data), "Give a preprocessor"),
        (lambda: local.create_predictor(model, data.preprocessor, batchsize=3), "Did you mean 'batch_size'"),
        (lambda: feedline.load(tmp_path, backend="dask"), "must be a backend"),
        (lambda: feedline.RayBackend(cachedir="x"), "Did you mean 'cache_dir'"),
        (lambda: feedline.RayBackend(trainer=2), "must be a dict"),
    ):
        with pytest.raises(ConfigError, match=message):
            mistake()
