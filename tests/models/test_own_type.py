"""A model type of a user's own, all in this file, and one that is made of others."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import feedline
from feedline.cli import main
from feedline.errors import ConfigError
from feedline.models import ModelOptions, create_model, pack, unpack
from feedline.runs import read_record

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RANDOM.normal(size=300), "b": RANDOM.normal(size=300)}).eval("y = 3 * a - b + 10")
CONFIG = {"output_features": [{"name": "y"}]}


class Ridge(feedline.Model):
    class Options(ModelOptions):
        penalty: float = 1e-6

    def fit(self, training):
        (output,), width = self.preprocessor.outputs, len(self.preprocessor.inputs)
        sums = np.zeros((width, width + 1))
        for batch in training.scan(training.training_set):
            sums += self._matrix(batch).T @ np.c_[self._matrix(batch), batch[output.name]]
        sums = sum(training.worker.gather(sums))
        self.slopes = np.linalg.solve(sums[:, :-1] + self.options.penalty * np.eye(width), sums[:, -1])

    def score(self, batch):
        return {self.preprocessor.outputs[0].name: self._matrix(batch) @ self.slopes}

    def save(self):
        return self.slopes

    def load(self, state):
        self.slopes = state

    def _matrix(self, batch):
        return np.stack(list(self.inputs_of(batch).values()), axis=1, dtype=float)


class Average(feedline.Model):
    class Options(ModelOptions):
        members: tuple[str, ...] = ("ridge", "network")
        alone: bool = False

    def fit(self, training):
        self.members = [create_model(name, self.preprocessor) for name in self.options.members]
        rows = training.validation_set, training.training_set  # Any rows will do.
        fitted = [training.fit_member(each, *rows, alone=self.options.alone, epochs=2) for each in self.members]
        self.metadata["epochs"] = [len(each.history) for each in fitted]

    def score(self, batch):
        return {"y": np.mean([member.score(batch)["y"] for member in self.members], axis=0)}

    def save(self):
        return [pack(member) for member in self.members]

    def load(self, state):
        self.members = [unpack(member, self.preprocessor) for member in state]


@pytest.fixture(autouse=True)
def _registered(registries_restored):
    feedline.register_model("ridge")(Ridge)
    feedline.register_model("average")(Average)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("cache")).preprocess(FRAME, CONFIG)


def test_it_trains_saves_loads_predicts_and_appears_in_the_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("table.csv", index=False)
    (tmp_path / "c.json").write_text(json.dumps(CONFIG | {"model": {"type": "ridge", "penalty": 1e-9}}))
    for line in ("train table.csv --config c.json --out run", "predict run table.csv --out out.csv"):
        monkeypatch.setattr(sys, "argv", ["feedline", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code == 0, capsys.readouterr().err
    np.testing.assert_allclose(pd.read_csv("out.csv")["y_predictions"], FRAME["y"], atol=1e-5)
    assert feedline.load("run").predict_record({"a": 1, "b": 2}) == {"y_predictions": pytest.approx(11)}
    entry = read_record("run")["model"]
    assert "intervals" in entry["metadata"].pop("calibration")["y"]
    assert entry == {"type": "ridge", "version": 1, "options": {"penalty": 1e-9}, "metadata": {}}
    assert "A model of the type ridge" in (tmp_path / "run/report.html").read_text()


def test_a_run_is_opened_by_the_version_that_saved_it(local, data, tmp_path):
    class Second(Ridge):
        version, earlier_versions = 2, (Ridge,)

    local.create_trainer(model="ridge").train(data.train, save_path=tmp_path / "1")
    feedline.register_model("ridge")(Second)
    local.create_trainer(model="ridge").train(data.train, save_path=tmp_path / "2")
    assert [type(feedline.load(tmp_path / name).model) for name in "12"] == [Ridge, Second]
    feedline.register_model("ridge")(Ridge)
    with pytest.raises(ConfigError, match="needs version 2 of the model type 'ridge'"):
        feedline.load(tmp_path / "2")


def test_a_type_can_be_made_of_others(local, data, tmp_path):
    trainer = local.create_trainer(model="average")
    assert len(trainer.train(data.train, data.validation, data.test, save_path=tmp_path)) == 1
    loaded = feedline.load(tmp_path)
    assert loaded.model.metadata["epochs"] == [1, 2]
    assert loaded.batch_evaluation(data.test)["y"] == pytest.approx(trainer.test_metrics["y"], rel=1e-6)


@pytest.mark.distributed
@pytest.mark.parametrize("alone", [False, True])
def test_workers_without_torch_fit_members_together_or_alone(ray_backend, local, data, alone):
    class OfRidges(Average):
        def fit(self, training):
            feedline.register_model("ridge")(Ridge)
            super().fit(training)

    feedline.register_model("ridges")(OfRidges)
    model = {"type": "ridges", "members": ["ridge"], "alone": alone}
    backend = ray_backend(num_workers=2)
    trainers = [each.create_trainer(model=model, batch_size=4) for each in (local, backend)]
    for trainer in trainers:
        trainer.train(data.train, data.validation)
    np.testing.assert_allclose(*(trainer.get_model().members[0].slopes for trainer in trainers))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "rigde"}, "Did you mean 'ridge'"),
        ({"model": {"type": "ridge", "penalti": 1}}, "Did you mean 'penalty'"),
        ({"model": "ridge", "optimizer_creator": print}, "cannot use optimizer_creator"),
        ({"model": "ridge", "validation_metric": "roc_auc"}, "validation_metric.*rmse"),
        ({"model": "no.such:creator"}, "Cannot import the model creator"),
    ],
)
def test_a_wrong_choice_is_explained(local, data, arguments, message):
    with pytest.raises(ConfigError, match=message):
        local.create_trainer(**arguments).train(data.train)
