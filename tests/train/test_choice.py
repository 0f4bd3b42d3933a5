"""Which model a trainer begins with, and which epoch it keeps."""

import pytest
import torch

import feedline
from feedline.errors import ConfigError, FeedlineWarning
from feedline.runs import read_record
from tests.train.problem import Net, assert_weights, frame, prepare, trainer


def test_a_warm_start_begins_with_the_runs_weights(data, tmp_path):
    def frozen(model, config):
        return torch.optim.SGD(model.parameters(), lr=0)

    first = trainer(max_steps=5)
    first.train(data.train, save_path=tmp_path / "run")
    second = trainer(start_from=tmp_path / "run", optimizer_creator=frozen, max_steps=1, seed=9)
    second.train(data.train)
    assert_weights(second, first.get_model().state_dict())
    with pytest.raises(ConfigError, match="another preprocessor"):
        second.train(prepare(tmp_path / "cache", seed=9).train)
    with pytest.raises(ConfigError, match="type 'torch', not 'network'"):
        trainer(start_from=tmp_path / "run", model_creator=None, model="network").train(data.train)


def test_a_creator_can_be_named(data, tmp_path):
    trained = trainer(model_creator=None, model="tests.train.problem:Net", max_steps=1)
    trained.train(data.train, save_path=tmp_path)
    loaded = feedline.load(tmp_path, "tests.train.problem:Net")
    assert isinstance(loaded.model, Net)
    assert_weights(trained, loaded.model.state_dict())
    assert len(loaded.batch_predict(frame(3, 0))) == 3


def test_the_validation_metric_chooses_the_epoch_and_lasts_through_a_resume(data, tmp_path):
    def negated(output, target):
        return torch.nn.functional.binary_cross_entropy_with_logits(output, target)

    negated.higher_is_better = True
    sets = data.train, data.validation
    for metric, best in (("roc_auc", max), ("loss", min), ("negated", max)):
        history = trainer(validation_metric=metric, metrics=[negated]).train(*sets, save_path=tmp_path / metric)
        scores = [record["validation"]["y"][metric] for record in history]
        assert read_record(tmp_path / metric)["best_epoch"] == 1 + scores.index(best(scores))
    assert read_record(tmp_path / "loss")["best_epoch"] != read_record(tmp_path / "negated")["best_epoch"]
    with pytest.warns(FeedlineWarning, match="that it began with: roc_auc"):
        trainer(max_steps=51).train(*sets, save_path=tmp_path / "roc_auc", resume=True)


def test_a_time_limit_that_has_passed_still_gives_a_model(data):
    trained = trainer(time_limit=1e-9)
    assert [record["step"] for record in trained.train(data.train, data.validation, data.test)] == [1]
    assert trained.test_metrics["y"]["loss"] > 0


def test_the_cpu_can_be_chosen_on_a_machine_with_a_gpu(data, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: pytest.fail("asked for the GPU"))
    assert len(trainer(device="cpu", max_steps=1).train(data.train)) == 1
