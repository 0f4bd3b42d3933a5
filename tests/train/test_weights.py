"""Row and class weights, from the config to the loss and the metrics."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight
from torch import nn

import feedline
from feedline.errors import ConfigError, DataError
from feedline.metrics import Decoder, Scores, task_for
from feedline.models import Objective
from feedline.train.metrics import F1Score
from tests.train.problem import assert_weights, trainer

random = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": random.normal(size=300), "w": random.integers(0, 6, 300) * 100})
FRAME["amount"] = 3 * FRAME.x + random.normal(size=300)
FRAME["late"] = np.where(FRAME.amount > 3, "yes", "no")
FRAME["grade"] = np.array(["a", "b", "c"])[np.digitize(FRAME.amount, [1, 4])]
OUTPUTS = [
    {"name": "amount", "weight_column": "w"},
    {"name": "late", "weight_column": "w", "class_weights": "balanced"},
    {"name": "grade", "class_weights": {"c": 5}},
]


class Heads(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.layer = nn.Linear(1, 6)

    def forward(self, inputs):
        out = self.layer(inputs["x"][:, None])
        return {"amount": out[:, 0], "late": out[:, 1], "grade": out[:, 2:]}


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    return feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def weighted(backend):
    return backend.preprocess(FRAME, {"output_features": OUTPUTS})


def whole(dataset):
    batch = next(dataset.scan(len(dataset)))
    return batch, FRAME.iloc[batch["__row__"]]


@pytest.mark.distributed
def test_the_weights_are_no_input_and_prediction_needs_none(weighted, backend, tmp_path):
    assert [each.name for each in weighted.preprocessor.inputs] == ["x"]
    trained = trainer(model_creator=Heads, loss_creator=None)
    trained.train(weighted.train, weighted.validation, weighted.test, save_path=tmp_path)
    predictor = feedline.load(tmp_path, Heads)
    _, rows = whole(weighted.test)
    predicted = predictor.batch_predict(rows[["x"]])
    late = rows.late == "yes"
    expected = {
        ("amount", "rmse"): metrics.root_mean_squared_error(
            rows.amount, predicted.amount_predictions, sample_weight=rows.w
        ),
        ("amount", "r2"): metrics.r2_score(rows.amount, predicted.amount_predictions, sample_weight=rows.w),
        ("late", "accuracy"): metrics.accuracy_score(rows.late, predicted.late_predictions, sample_weight=rows.w),
        ("late", "roc_auc"): metrics.roc_auc_score(late, predicted.late_probability, sample_weight=rows.w),
        ("grade", "accuracy"): metrics.accuracy_score(rows.grade, predicted.grade_predictions),
    }
    for found in (trained.test_metrics, predictor.batch_evaluation(rows)):
        assert {(output, name): found[output][name] for output, name in expected} == pytest.approx(expected, 1e-5)


def test_a_rows_weight_in_the_loss_is_its_own_times_its_classs(weighted):
    batch, rows = whole(weighted.train)
    amount, late, grade = (task_for(each).loss_weights(batch) for each in weighted.preprocessor.outputs)
    fives = np.where(rows.grade == "c", 5, 1)
    np.testing.assert_allclose(amount, rows.w / rows.w.mean(), 1e-6)
    np.testing.assert_allclose(late, amount * compute_sample_weight("balanced", rows.late), 1e-6)
    np.testing.assert_allclose(grade, fives / fives.mean())


@pytest.mark.parametrize(
    "loss", [None, nn.L1Loss(), nn.functional.smooth_l1_loss, lambda output, target: output - target]
)
def test_a_weight_counts_as_repeating_the_row(weighted, loss):
    batch, rows = whole(weighted.train)
    objective, output = Objective(weighted.preprocessor.outputs[:1], loss), torch.tensor(batch["x"])
    repeated = np.repeat(np.arange(len(rows)), rows.w // 100)
    expected = objective.loss(output[repeated], {"amount": batch["amount"][repeated]})
    assert objective.loss(output, batch).item() == pytest.approx(expected.item(), abs=1e-6)


def test_arrays_and_tensors_give_the_same_weighted_scores(weighted):
    batch, rows = whole(weighted.test)
    output = {"amount": batch["x"], "late": batch["x"] - 1, "grade": np.outer(batch["x"], np.arange(4, dtype="f4"))}
    of_arrays, of_tensors = (Scores(kind(weighted.preprocessor.outputs), [F1Score]) for kind in (Decoder, Objective))
    of_arrays.add(output, batch)
    of_tensors.add({name: torch.tensor(each) for name, each in output.items()}, batch)
    for name, found in of_arrays.result().items():
        assert found == pytest.approx(of_tensors.result()[name], abs=1e-5)
    expected = metrics.f1_score(rows.late == "yes", output["late"] > 0, sample_weight=rows.w)
    assert of_arrays.result()["late"]["F1Score"] == pytest.approx(expected)


def test_a_loss_or_a_metric_that_cannot_be_weighted_is_refused(weighted):
    batch, _ = whole(weighted.train)
    outputs = weighted.preprocessor.outputs[:1]
    with pytest.raises(ConfigError, match="must give a value for each row"):
        Objective(outputs, lambda output, target: (output - target).mean()).loss(torch.tensor(batch["x"]), batch)
    with pytest.raises(ConfigError, match="'gap' must take `sample_weight`"):
        Scores(Objective(outputs), {"gap": lambda output, target: (output - target).mean()})


@pytest.mark.distributed
def test_workers_train_the_weighted_model_of_one_process(strategy, weighted):
    alone, together = (trainer(*where, model_creator=Heads, loss_creator=None) for where in ((), (strategy,)))
    expected, history = (each.train(weighted.train, weighted.validation)[-1] for each in (alone, together))
    assert_weights(together, alone.get_model().state_dict(), 1e-5)
    assert history["validation_loss"] == pytest.approx(expected["validation_loss"], 1e-5)


@pytest.mark.parametrize("model", ["network", "gbm"])
@pytest.mark.distributed
def test_each_model_type_learns_the_weighted_mean(backend, model):
    frame = pd.DataFrame({"x": FRAME.x, "y": 10.0 * (FRAME.index % 2)}).eval("w = 1 + 1.8 * y")
    data = backend.preprocess(frame, {"output_features": [{"name": "y", "type": "number", "weight_column": "w"}]})
    trained = backend.create_trainer(model=model, epochs=8)
    trained.train(data.train, data.validation)
    predicted = backend.create_predictor(trained.get_model(), data.preprocessor).batch_predict(data.test)
    assert predicted.y_predictions.mean() == pytest.approx(9.5, abs=1)


def test_a_row_without_a_weight_is_dropped_and_a_negative_one_is_named(backend):
    config = {"output_features": OUTPUTS[:1]}
    assert backend.preprocess(FRAME.assign(w=FRAME.w.mask(FRAME.index < 3)), config).dropped == {
        "missing amount__weight": 3
    }
    with pytest.raises(DataError, match=r"column 'w': -1 is no weight"):
        backend.preprocess(FRAME.assign(w=FRAME.w.mask(FRAME.index == 7, -1)), config)
    with pytest.raises(DataError, match="zero in every training row"):
        backend.preprocess(FRAME.assign(w=0), config)


def test_appended_rows_keep_the_weights(backend, weighted):
    batch, _ = whole(weighted.train)
    grown = next(backend.append(weighted, FRAME).train.scan(len(batch["x"])))
    np.testing.assert_array_equal(grown["late__weight"], batch["late__weight"])
    with pytest.raises(ConfigError, match="`weight_column: x`, but the fitted preprocessor has w"):
        backend.preprocess(
            FRAME, {"output_features": [{"name": "late", "weight_column": "x"}]}, preprocessor=weighted.preprocessor
        )


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"name": "grade", "class_weights": {"d": 2}}, "class 'd'"),
        ({"name": "late", "class_weights": {"maybe": 2}}, "class 'maybe'"),
        ({"name": "late", "class_weights": {"yes": -2}}, "`balanced` or a weight of at least 0"),
        ({"name": "amount", "class_weights": "balanced"}, "for binary and category outputs, and 'amount' is a number"),
        ({"name": "grade", "threshold": 0.3}, "for binary and set outputs"),
        ({"name": "late", "threshold": 30}, "a probability or `best_f1`, not 30"),
    ],
)
def test_options_that_cannot_apply_are_refused(backend, output, message):
    with pytest.raises(ConfigError, match=message):
        Decoder(backend.preprocess(FRAME, {"output_features": [output]}).preprocessor.outputs)
