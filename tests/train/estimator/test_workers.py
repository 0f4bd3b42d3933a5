"""The estimator on three real workers, against one plain torch process and scikit-learn."""

import json
import logging
import os
import signal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from sklearn import metrics
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from feedline.errors import DataError
from feedline.train import Callback, Estimator, MainCallback, ModelCheckpoint, XShards
from feedline.train.callbacks import JsonLoggerCallback, TorchTensorboardProfilerCallback
from tests.train.estimator import task
from tests.train.estimator.task import BATCH, COLUMNS, FEATURES, ROWS, InStep, assert_same_weights

pytestmark = pytest.mark.distributed

on_one_backend = pytest.mark.parametrize("_started", ["ray"], indirect=True)


def uneven(rows):
    return [rows.iloc[:5], rows.iloc[5:5], rows.iloc[5:150], rows.iloc[150:]]


def as_arrays(rows):
    return {"x": rows[FEATURES].to_numpy(), "y": rows["label"].to_numpy()}


def expected_figures(net, rows):
    scores, labels = task.outputs(net, rows), rows["label"]
    return {
        "val_loss": metrics.log_loss(labels, scores),
        "Accuracy": metrics.accuracy_score(labels, scores >= 0.5),
        "AUC": metrics.roc_auc_score(labels, scores),
        "MAE": metrics.mean_absolute_error(labels, scores),
        "F1Score": metrics.f1_score(labels, scores >= 0.5),
        "num_samples": len(rows),
        "batch_count": -(-len(rows) // BATCH),
    }


@pytest.mark.parametrize("kind", ["loader", "frame", "arrays"])
def test_three_workers_train_as_one_process_does(estimator, kind):
    rows, held_out = task.frame(), task.frame(97, seed=1)
    data = {"loader": task.loader, "frame": rows, "arrays": XShards(map(as_arrays, uneven(rows)))}[kind]
    validation = XShards(uneven(held_out))
    history = estimator.fit(data, 5, batch_size=BATCH, validation_data=validation, callbacks=[InStep()], **COLUMNS)

    net, losses = task.plainly_trained(5)
    assert_same_weights(estimator.get_model(), net)
    figures = expected_figures(net, held_out)
    assert [record["epoch"] for record in history] == [1, 2, 3, 4, 5]
    assert history[-1] == pytest.approx(
        {
            "epoch": 5,
            "batch_count": 11,
            "num_samples": ROWS,
            "train_loss": np.average(losses[-11:], weights=[BATCH] * 10 + [1]),
            "last_train_loss": losses[-1],
            **{f"val_{name.lower().removeprefix('val_')}": value for name, value in figures.items()},
        },
        abs=1e-5,
    )
    assert estimator.evaluate(validation, BATCH, **COLUMNS) == pytest.approx(figures, abs=1e-5)


def test_a_replaced_step_sees_the_global_gradient_on_every_worker(estimator):
    class Clipping(MainCallback):
        def on_iter_backward(self, runner):
            runner.loss.backward()
            if runner.global_step % 3 == 2:
                torch.nn.utils.clip_grad_norm_(runner.model.parameters(), 0.05)
                runner.optimizer.step()
                runner.optimizer.zero_grad()

    estimator.fit(task.loader, 3, batch_size=BATCH, callbacks=[InStep(), Clipping()])
    assert_same_weights(estimator.get_model(), task.plainly_trained(3, clip=0.05, accumulate=3)[0])


def test_a_shuffled_loader_gives_each_row_once_in_a_new_order_each_epoch(estimator, tmp_path):
    def shuffled(config, batch_size):
        return DataLoader(TensorDataset(torch.arange(23.0)[:, None].repeat(1, 3), torch.zeros(23)), batch_size, True)

    class Recording(Callback):
        def after_train_iter(self, runner):
            shares = runner.collectives.gather(runner.batch[0][:, 0].tolist())
            if runner.rank == 0:
                with open(tmp_path / "steps", "a") as file:
                    print(json.dumps(shares), file=file)

    estimator.fit(shuffled, 2, batch_size=7, callbacks=Recording())
    steps = [json.loads(line) for line in (tmp_path / "steps").read_text().splitlines()]
    assert [list(map(len, shares)) for shares in steps] == [[3, 2, 2], [3, 2, 2], [3, 2, 2], [1, 1, 0]] * 2
    first, second = ([row for shares in epoch for share in shares for row in share] for epoch in (steps[:4], steps[4:]))
    assert sorted(first) == sorted(second) == list(range(23))
    assert first != second


def test_loaders_of_unequal_length_do_not_hang(estimator):
    class Ragged(IterableDataset):
        def __iter__(self):
            return iter([(torch.ones(3), torch.ones(1))] * 4 * int(os.environ["RANK"]))

    def creator(config, batch_size):
        return DataLoader(Ragged(), batch_size)

    (by_rank,) = estimator.fit(creator, batch_size=6, reduce_results=False, validation_data=creator, callbacks=InStep())
    assert [(each["num_samples"], each["batch_count"]) for each in by_rank] == [(0, 4), (4, 4), (8, 4)]
    assert len({(each["train_loss"], each["val_loss"]) for each in by_rank}) == 1


@on_one_backend
def test_step_limits(estimator):
    history = estimator.fit(task.frame(), epochs=1, max_steps=14, batch_size=BATCH, profile=True, **COLUMNS)
    assert [(each["batch_count"], each["num_samples"]) for each in history] == [(11, ROWS), (3, 60)]
    assert_same_weights(estimator.get_model(), task.plainly_trained(2, steps=14)[0])
    profile = history[0]["profile"]
    assert 0 < profile["mean_fwd_s"] < profile["total_fwd_s"] < profile["total_train_epoch_s"]

    figures = estimator.evaluate(task.loader, BATCH, num_steps=2, profile=True)
    assert figures.pop("profile")["total_validation_s"] > 0
    assert figures == pytest.approx(expected_figures(estimator.get_model(), task.frame()[:40]), abs=1e-5)
    assert [each["epoch"] for each in estimator.fit(task.loader, max_steps=1)] == [3]


def test_one_worker_stops_them_all(estimator):
    class Stopping(Callback):
        def after_train_epoch(self, runner):
            runner.stop = runner.rank == 1 and runner.epoch_stats["epoch"] == 2

    assert len(estimator.fit(task.loader, 9, batch_size=BATCH, callbacks=[Stopping(), InStep()])) == 2


@on_one_backend
def test_checkpoints_and_loggers(estimator, tmp_path):
    log = JsonLoggerCallback(logdir=str(tmp_path), workers_to_log=None)
    tracing = TorchTensorboardProfilerCallback(str(tmp_path), workers_to_log=1)
    saving = ModelCheckpoint(tmp_path / "saved" / "net-{epoch:02d}")
    history = estimator.fit(task.loader, 3, batch_size=BATCH, callbacks=[log, saving, tracing])
    assert "worker_1_step_1.pt.trace.json" in os.listdir(tmp_path / "pytorch_profiler")
    rounds = json.loads((tmp_path / "results.json").read_text())
    assert [[each["num_samples"] for each in reports] for reports in rounds] == [[71, 70, 60]] * 3
    assert [reports[0]["train_loss"] for reports in rounds] == [each["train_loss"] for each in history]
    assert sorted(os.listdir(tmp_path / "saved")) == ["last.ckpt", *(f"net-epoch=0{n}.ckpt" for n in (1, 2, 3))]
    assert Estimator.latest_checkpoint(tmp_path / "saved") == str(tmp_path / "saved" / "last.ckpt")

    unbroken = estimator.get_model()
    estimator.load(tmp_path / "saved" / "net-epoch=01.ckpt")
    assert estimator.fit(task.loader, 2, batch_size=BATCH) == history[1:]
    assert_same_weights(estimator.get_model(), unbroken, tolerance=0)


@on_one_backend
def test_files_that_load_refuses(estimator, tmp_path):
    trained = task.plainly_trained(1)[0]
    torch.save({"epoch": 1, "models": [trained.state_dict()]}, tmp_path / "orca.pt")
    (tmp_path / "notes").write_text("no checkpoint")
    for name, message in [("orca.pt", "allow_pickle=True"), ("notes", "damaged"), ("absent", "no checkpoint at")]:
        with pytest.raises(ValueError, match=message):
            estimator.load(tmp_path / name)
    estimator.load(tmp_path / "orca.pt", allow_pickle=True)
    assert_same_weights(estimator.get_model(), trained, tolerance=0)


def test_predictions_keep_their_rows(estimator, tmp_path):
    rows = task.frame().set_axis([7, 3] * 100 + [1])
    expected = pytest.approx(task.outputs(task.model({}), rows), abs=1e-6)

    predicted = estimator.predict(rows, BATCH, FEATURES)
    pd.testing.assert_frame_equal(predicted.drop(columns="prediction"), rows)
    assert predicted["prediction"].to_numpy() == expected
    assert estimator.predict(rows[:1], 2, FEATURES).shape == (1, 6)

    parts = estimator.predict(XShards(uneven(rows)), BATCH, FEATURES).collect()
    assert list(map(len, parts)) == [5, 0, 145, 51]
    pd.testing.assert_frame_equal(pd.concat(parts), predicted)
    parts = estimator.predict(XShards(map(as_arrays, uneven(rows))), BATCH).collect()
    assert [(sorted(part), len(part["prediction"])) for part in parts[:2]] == [
        (["prediction", "x", "y"], n) for n in (5, 0)
    ]
    assert np.concatenate([part["prediction"] for part in parts]) == expected
    assert estimator.predict(task.loader, BATCH).collect()[0]["prediction"] == expected

    rows.to_csv(tmp_path / "rows.csv", index=False)
    table = pa.Table.from_pandas(rows, preserve_index=False)
    for data, kind in [(table, pa.Table), (pl.from_arrow(table), pl.DataFrame), (tmp_path / "rows.csv", pd.DataFrame)]:
        predicted = estimator.predict(data, BATCH, FEATURES)
        assert isinstance(predicted, kind)
        assert np.array(predicted["name"]).tolist() == rows["name"].tolist()
        assert np.array(predicted["prediction"]) == expected


def test_a_ray_dataset(estimator):
    import ray.data

    rows = task.frame()
    dataset = ray.data.from_pandas(uneven(rows))
    estimator.fit(dataset, 2, batch_size=BATCH, validation_data=dataset, **COLUMNS)
    net = task.plainly_trained(2)[0]
    assert_same_weights(estimator.get_model(), net)
    predicted = estimator.predict(dataset, BATCH).to_pandas()
    assert predicted["name"].tolist() == rows["name"].tolist()
    assert predicted["prediction"].to_numpy() == pytest.approx(task.outputs(net, rows), abs=1e-5)


@on_one_backend
@pytest.mark.parametrize("library", ["dask", "modin"])
def test_a_partitioned_frame(estimator, library):
    from feedline.engine import get_engine

    engine, rows = get_engine(library), task.frame()
    try:
        frame = engine.from_pandas(rows)
        estimator.fit(frame, batch_size=BATCH, **COLUMNS)
        predicted = estimator.predict(frame, BATCH)
        assert type(predicted) is type(frame)
        predicted = engine.compute(predicted)
    finally:
        engine.stop()
    assert predicted["name"].tolist() == rows["name"].tolist()
    assert predicted["prediction"].to_numpy() == pytest.approx(task.outputs(task.plainly_trained(1)[0], rows), abs=1e-5)


def test_a_spark_frame_never_comes_to_the_driver(estimator, spark, monkeypatch):
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql.functions import rand

    rows, fetched = task.frame(), []
    frame = VectorAssembler(inputCols=FEATURES, outputCol="features").transform(spark.createDataFrame(rows))
    frame = frame.withColumn("a.b", frame["a"])
    with monkeypatch.context() as watching:
        for name in ("collect", "toArrow", "toPandas", "toLocalIterator"):
            fetch = getattr(type(frame), name)
            watching.setattr(type(frame), name, lambda self, fetch=fetch: fetched.extend(self.columns) or fetch(self))
        estimator.fit(frame, 2, batch_size=BATCH, feature_cols=["features"], label_cols=["label"])
        figures = estimator.evaluate(frame, BATCH, **COLUMNS)
        predicted = estimator.predict(frame.repartition(3, rand()), BATCH)
    assert not {*frame.columns, "prediction"} & set(fetched)

    net = task.plainly_trained(2)[0]
    assert_same_weights(estimator.get_model(), net)
    assert figures == pytest.approx(expected_figures(net, rows), abs=1e-5)
    assert predicted.dtypes == [*frame.dtypes, ("prediction", "float")]
    by_name = {row.name: row.prediction for row in predicted.collect()}
    assert [by_name[name] for name in rows["name"]] == pytest.approx(task.outputs(net, rows), abs=1e-5)


@on_one_backend
def test_prepared_data(estimator, data):
    columns = {"feature_cols": ["id", "x", "colour"], "label_cols": None}
    (record,) = estimator.fit(data.train, batch_size=100, validation_data=data.validation, **columns)
    assert (record["num_samples"], record["batch_count"], record["val_num_samples"]) == (1001, 11, 203)
    predicted = estimator.predict(data.test)
    inputs = torch.tensor(predicted[["id", "x", "colour"]].to_numpy(np.float32))
    assert predicted["id"].tolist() == list(range(101))
    assert predicted["prediction"].to_numpy() == pytest.approx(estimator.get_model()(inputs).detach().ravel(), abs=1e-5)


@on_one_backend
def test_wrong_data_is_named_before_it_reaches_the_workers(estimator):
    rows = task.frame()
    for data, columns, message in [
        (rows, COLUMNS | {"feature_cols": ["a", "bb"]}, "Unknown column 'bb'"),
        (XShards.partition(rows), COLUMNS | {"label_cols": "lable"}, "Did you mean 'label'"),
        (rows, {"feature_cols": FEATURES}, "label_cols"),
        (rows[:0], COLUMNS, "no rows"),
        (XShards([{"x": np.ones((2, 3))}]), {}, "needs the key 'y'"),
        (task.loader({}, 2), {}, r"function of \(config, batch_size\)"),
        (task.loader, {"batch_size": 0}, "batch_size"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(data, **columns)


@pytest.mark.parametrize("_started", ["horovod"], indirect=True)
def test_a_killed_worker_ends_with_the_unbroken_weights(estimator, tmp_path):
    class Dying(Callback):
        def after_train_iter(self, runner):
            if runner.rank == 1 and runner.global_step == 15 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    history = estimator.fit(task.frame(), 3, batch_size=BATCH, callbacks=[Dying(), InStep()], **COLUMNS)
    assert (tmp_path / "died").exists()
    assert [each["epoch"] for each in history] == [1, 2, 3]
    assert_same_weights(estimator.get_model(), task.plainly_trained(3)[0])


def test_options_errors_and_shutdown(forked_workers, capsys, caplog):
    rows = pd.concat([task.frame(1).assign(label=0), task.frame(1).assign(label=1)])
    options = {"workers_per_node": 2, "sync_stats": False, "use_tqdm": True, "log_level": logging.WARNING}
    with task.estimator(**options) as estimator:
        ((first, second),) = estimator.fit(rows, batch_size=2, reduce_results=False, **COLUMNS)
        score = task.outputs(task.model({}), rows)[0]
        assert [first["train_loss"], second["train_loss"]] == pytest.approx([-np.log(1 - score), -np.log(score)])
        assert "Epoch 1: 100%" in capsys.readouterr().err
        assert "Finished epoch" not in caplog.text

        trained = estimator.get_model()
        with pytest.raises(DataError, match="'label' has missing values"):
            estimator.fit(rows.assign(label=[1, None]), **COLUMNS)
    assert_same_weights(estimator.get_model(), trained, tolerance=0)
    with pytest.raises(RuntimeError, match="shut down"):
        estimator.evaluate(rows)


@on_one_backend
def test_epochs_are_logged_and_no_bar_is_shown_by_default(estimator, capsys, caplog):
    estimator.fit(task.loader)
    assert "Finished epoch 1: {'epoch': 1" in caplog.text
    assert "Epoch 1" not in capsys.readouterr().err
