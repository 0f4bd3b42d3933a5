"""Users' own networks, losses and configs mean the same in training, on workers and once loaded."""

import numpy as np
import pytest
import torch
from torch import nn

import feedline
from feedline.errors import ConfigError, FeedlineWarning, StorageError
from tests.train import problem
from tests.train.problem import Net, assert_weights, trainer


class Squashed(Net):
    def forward(self, inputs):
        return super().forward(inputs).sigmoid()


class Colours(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.layer = nn.LazyLinear(5)

    def forward(self, inputs):
        return self.layer(inputs["x"][:, None])


@pytest.mark.parametrize("loss", [nn.BCELoss, nn.functional.binary_cross_entropy])
def test_a_network_that_ends_in_a_sigmoid_is_read_so_everywhere(data, local, tmp_path, loss):
    trained = trainer(model_creator=Squashed, loss_creator=loss)
    trained.train(data.train, None, data.test, save_path=tmp_path)
    assert trained.test_metrics["y"]["accuracy"] > 0.8
    for predictor in (
        local.create_predictor(trained.get_model(), data.preprocessor),
        feedline.load(tmp_path, Squashed),
    ):
        assert predictor.batch_evaluation(data.test)["y"] == pytest.approx(trained.test_metrics["y"])
        assert predictor.predict_record({"id": 1, "x": -3, "colour": "r"})["y_probability"] < 0.1


@pytest.mark.distributed
def test_weighted_classes_and_lazy_layers_on_workers_are_one_process_s(strategy, local):
    config = {"input_features": [{"name": "x", "type": "number"}], "output_features": [{"name": "colour"}]}
    data = local.preprocess(problem.frame(500, 0), config)
    arguments = {"model_creator": Colours, "loss_creator": nn.CrossEntropyLoss(torch.tensor([1.0, 1, 1, 1, 20]))}
    alone, together = trainer(**arguments), trainer(strategy, **arguments)
    expected, history = (each.train(data.train, data.validation)[-1] for each in (alone, together))
    assert_weights(together, alone.get_model().state_dict(), 1e-5)
    for key in ("train_loss", "validation_loss"):
        assert history[key] == pytest.approx(expected[key], 1e-5)


def test_a_loaded_run_says_what_its_config_lacks(data, tmp_path):
    def create(config):
        seen.append(config)
        return Net({})

    seen, config = [], {"width": np.int64(3), "act": torch.neg, "more": {"rate": np.float32(0.5), "token": "t"}}
    trainer(model_creator=create, config=config, max_steps=1).train(data.train, save_path=tmp_path)
    with pytest.warns(FeedlineWarning, match=r"does not store 'act'.*'more\.token'"):
        feedline.load(tmp_path, create)
    assert seen[-1] == {"width": 3, "more": {"rate": 0.5}}
    feedline.load(tmp_path, create, config={"act": torch.neg})
    assert seen[-1]["act"] is torch.neg


def test_a_plateau_scheduler_may_step_each_batch(data):
    def plateau(optimizer, config):
        return torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)

    (epoch,) = trainer(scheduler_creator=plateau, scheduler_step_freq="batch", max_steps=9).train(data.train)
    assert epoch["learning_rate"] < 0.1


def test_a_nan_output_is_no_prediction(data, local):
    model = Net({})
    nn.init.constant_(model.layers[-1].bias, torch.nan)
    predicted = local.create_predictor(model, data.preprocessor).predict_record({"id": 1, "x": 0, "colour": "r"})
    assert predicted == {"y_predictions": None, "y_probability": None}


def test_sets_with_other_statistics_are_refused(data, tmp_path):
    with pytest.raises(ConfigError, match="test_set was prepared with other statistics"):
        trainer().train(data.train, data.validation, problem.prepare(tmp_path, seed=5).test)


def test_a_resume_with_another_optimizer_is_refused(data, tmp_path):
    trainer(max_steps=2).train(data.train, save_path=tmp_path)
    with pytest.raises(ConfigError, match="its optimizer is SGD"):
        trainer(optimizer_creator=None).train(data.train, save_path=tmp_path, resume=True)


@pytest.mark.parametrize("theirs", ["checkpoints/step-500/model.pt", "model.safetensors", "run.json"])
def test_a_run_replaces_no_other_tool_s_files(data, tmp_path, theirs):
    (tmp_path / theirs).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / theirs).write_text("{}")
    with pytest.raises(StorageError, match="is not from Feedline"):
        trainer().train(data.train, save_path=tmp_path)
    assert (tmp_path / theirs).read_text() == "{}"


def test_an_empty_path_is_not_the_current_folder(data):
    with pytest.raises(ConfigError, match="A path is empty"):
        trainer().train(data.train, save_path="")
