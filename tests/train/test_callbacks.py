"""Each callback's output, read back by whatever it is meant for."""

import json
import sys
from types import ModuleType

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from feedline import train
from feedline._storage import Location
from feedline.errors import ConfigError
from feedline.train._callbacks import Callbacks
from tests.train import problem


def play(callback, logdir, config=None, *, fail=False):
    with Callbacks(callback).running(Location.of(logdir), config or {}):
        for step in (1, 2):
            callback.handle_result(
                [
                    {
                        "loss": torch.tensor([rank + 1 / step], requires_grad=True),
                        "count": np.int64(step),
                        "scores": {"f1 (macro)": np.float32(0.5), "undefined": float("nan")},
                        "weights": torch.arange(3, dtype=torch.bfloat16),
                        "phase": "warm",
                        "_training_iteration": step,
                    }
                    for rank in range(2)
                ]
            )
        if fail:
            raise ZeroDivisionError


@pytest.fixture(autouse=True)
def _without_tensorflow(monkeypatch):
    """TensorBoard's own reader will do, and importing TensorFlow takes seconds."""
    monkeypatch.setitem(sys.modules, "tensorboard.compat.notf", ModuleType("notf"))


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}, events


@pytest.fixture
def mlflow_client(monkeypatch):
    import mlflow

    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return lambda folder: mlflow.MlflowClient(folder.as_uri())


def test_print(tmp_path, capsys):
    play(train.PrintCallback(), tmp_path)
    first, _ = json.JSONDecoder().raw_decode(capsys.readouterr().out)
    assert [report["loss"] for report in first] == [[1], [2]]


@pytest.mark.parametrize(("workers", "losses"), [(0, [[0.5]]), ([1], [[1.5]]), (None, [[0.5], [1.5]])])
def test_json(tmp_path, workers, losses):
    logger = train.JsonLoggerCallback(workers_to_log=workers)
    assert logger.log_path is None
    for run in ("first", "second"):
        play(logger, tmp_path / run)
        assert logger.log_path == tmp_path / run / "results.json"
        _, last = json.loads(logger.log_path.read_text(), parse_constant=pytest.fail)
        assert [report["loss"] for report in last] == losses
        assert (last[0]["weights"], last[0]["scores"]) == ([0, 1, 2], {"f1 (macro)": 0.5, "undefined": None})


def test_a_callbacks_own_folder_wins(tmp_path):
    play(train.JsonLoggerCallback(tmp_path / "own", "log.json"), tmp_path / "run")
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.json")] == ["own/log.json"]


def test_wrong_workers_are_refused(tmp_path):
    for make in (lambda: train.JsonLoggerCallback(workers_to_log=[]), lambda: train.TBXLoggerCallback(None, [0, 1])):
        with pytest.raises(ConfigError, match="to_log must"):
            make()
    with pytest.raises(ConfigError, match="rank 2, but there are 2"):
        play(train.JsonLoggerCallback(workers_to_log=2), tmp_path)


def test_tensorboard(tmp_path):
    play(train.TBXLoggerCallback(worker_to_log=1), tmp_path)
    found, events = scalars(tmp_path)
    assert (found["loss"], found["count"]) == ([(1, 2), (2, 1.5)], [(1, 1), (2, 2)])
    assert events.Histograms("weights")[0].histogram_value.sum == 3


def test_mlflow(tmp_path, mlflow_client):
    (tmp_path / "notes.txt").write_text("kept")
    logger = train.MLflowLoggerCallback(experiment_name="trials", tags={"team": 7}, save_artifact=True)
    play(logger, tmp_path, {"lr": 0.1, "net": {"depth": 2}, "api_key": "hidden"})
    client = mlflow_client(tmp_path / "mlruns")
    (run,) = client.search_runs([client.get_experiment_by_name("trials").experiment_id])
    assert (run.info.status, run.data.tags["team"]) == ("FINISHED", "7")
    assert run.data.params == {"lr": "0.1", "net/depth": "2"}
    assert run.data.metrics["scores/f1 _macro_"] == 0.5
    assert [(each.step, each.value) for each in client.get_metric_history(logger.run_id, "loss")] == [(1, 1), (2, 0.5)]
    assert [file.path for file in client.list_artifacts(logger.run_id)] == ["notes.txt"]

    uri = (tmp_path / "mlruns").as_uri()
    failing = train.MLflowLoggerCallback(uri, experiment_id=run.info.experiment_id)
    with pytest.raises(ZeroDivisionError):
        play(failing, tmp_path / "other", fail=True)
    assert client.get_run(failing.run_id).info.status == "FAILED"
    with pytest.raises(ConfigError, match="experiment_id '404'"):
        play(train.MLflowLoggerCallback(uri, experiment_id="404"), tmp_path)


def test_names_that_mlflow_would_make_alike_stay_apart(tmp_path, mlflow_client):
    logger, values = train.MLflowLoggerCallback(), {"a$": 1, "a%": 2, "a_": 3}
    with Callbacks(logger).running(Location.of(tmp_path), values):
        logger.handle_result([values])
        logger.handle_result([{"a!": 4, "a%": 5}])
    logged = mlflow_client(tmp_path / "mlruns").get_run(logger.run_id).data
    assert logged.metrics == {"a_": 3, "a__2": 1, "a__3": 5, "a__4": 4}
    assert logged.params == {"a_": "3", "a__2": "1", "a__3": "2"}


def test_the_profiler_is_where_ray_train_has_it():
    from feedline.train.callbacks.profile import TorchTensorboardProfilerCallback

    assert TorchTensorboardProfilerCallback is train.TorchTensorboardProfilerCallback


@pytest.mark.distributed
def test_callbacks_reach_the_store_with_the_run_s_options_or_their_own(data, s3):
    heard = {}

    class Listening(train.TrainingCallback):
        def start_training(self, logdir, config, **info):
            heard.update(info)

    class WithoutInfo(train.TrainingCallback):
        def start_training(self, logdir, config):
            heard["called"] = True

    callbacks = [Listening(), WithoutInfo(), train.ModelCheckpoint(f"{s3.url}/first/net")]
    trainer = problem.trainer(max_steps=1, callbacks=callbacks, storage_options=s3.storage_options)
    trainer.train(data.train, save_path=f"{s3.url}/run")
    assert heard == {"storage_options": s3.storage_options, "run_url": f"{s3.url}/run", "called": True}
    saving = train.ModelCheckpoint(f"{s3.url}/second/net", storage_options=s3.storage_options)
    problem.trainer(max_steps=2, callbacks=saving).train(data.train)
    for folder, step in (("first", 1), ("second", 2)):
        path = train.Estimator.latest_checkpoint(f"{s3.url}/{folder}", storage_options=s3.storage_options)
        assert train.Trainer.load_checkpoint_from_path(path, storage_options=s3.storage_options)["global_step"] == step


def test_they_all_follow_the_built_in_trainer(data, tmp_path, mlflow_client):
    logger = train.MLflowLoggerCallback((tmp_path / "store").as_uri())
    callbacks = [
        train.JsonLoggerCallback(),
        train.TBXLoggerCallback(),
        train.TorchTensorboardProfilerCallback(),
        logger,
    ]
    run = tmp_path / "run"
    history = problem.trainer(max_steps=22, callbacks=callbacks).train(data.train, data.validation, save_path=run)
    losses = [epoch["validation"]["y"]["loss"] for epoch in history]
    assert [done[0]["validation_loss"] for done in json.loads((run / "results.json").read_text())] == losses
    assert [value for _, value in scalars(run)[0]["validation/y/loss"]] == pytest.approx(losses)
    logged = mlflow_client(tmp_path / "store").get_metric_history(logger.run_id, "validation/y/loss")
    assert [each.value for each in logged] == losses
    traces = sorted((run / "pytorch_profiler").iterdir())
    assert [trace.name for trace in traces] == ["worker_0_step_1.pt.trace.json", "worker_0_step_10.pt.trace.json"]
    assert "aten::embedding" in {event["name"] for event in json.loads(traces[1].read_text())["traceEvents"]}
