"""`ModelTrainer` in the calling process."""

import json
import math
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sklearn import metrics

from feedline import load
from feedline._support.progress import listening
from feedline.errors import CacheError, ConfigError, FeedlineWarning, SourceNotFoundError, StorageError, TrainingError
from feedline.runs import read_record
from feedline.train import Callback, ModelTrainer, TrainingCallback, TrainingInterrupted
from tests.train.problem import (
    ROWS,
    Fault,
    Net,
    assert_weights,
    divide_by_zero,
    noisy,
    plain_torch,
    prepare,
    trainer,
)


def untimed(history):
    return [{key: value for key, value in epoch.items() if "seconds" not in key} for epoch in history]


def checkpoints(run):
    return sorted(os.listdir(run / "checkpoints"))


def test_it_is_plain_torch_and_leaves_the_callers_generator_alone(data):
    weights, _ = plain_torch(data.train)
    before = torch.get_rng_state()
    with trainer() as trained:
        history = trained.train(data.train)
    assert torch.equal(torch.get_rng_state(), before)
    assert_weights(trained, weights)
    assert [(epoch["epoch"], epoch["step"]) for epoch in history] == [(1, 11), (2, 22), (3, 33), (4, 44), (5, 50)]
    assert [epoch["rows"] for epoch in history] == [ROWS] * 4 + [600]


def test_threads_that_train_side_by_side_each_get_their_own_seed_s_result(data):
    class Meeting(TrainingCallback):
        barrier = threading.Barrier(2, timeout=60)

        def handle_result(self, results, **info):
            self.barrier.wait()

    def weights(seed, callbacks=None):
        trained = trainer(seed=seed, max_steps=33, config={"dropout": 0.3}, callbacks=callbacks)
        trained.train(data.train)
        return trained.get_model().state_dict()

    before = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(weights, [1, 2], [Meeting(), Meeting()]))
    torch.testing.assert_close(together, [weights(1), weights(2)], rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_callback_in_the_loop_sees_each_epoch_and_can_stop_the_run(data):
    class Stopping(Callback):
        def after_train_epoch(self, runner):
            runner.stop = runner.epoch_stats["epoch"] == 2

    trained = trainer(callbacks=[Stopping()])
    assert [epoch["step"] for epoch in trained.train(data.train)] == [11, 22]
    assert_weights(trained, plain_torch(data.train, 22)[0])


def test_the_defaults_learn_and_stop_early(data):
    trained = ModelTrainer(None)
    history = trained.train(data.train, data.validation, data.test)
    assert len(history) < 100
    assert trained.test_metrics["y"]["accuracy"] > 0.8


def test_early_stopping_keeps_the_best_epochs_weights(data):
    def ascend_later(optimizer, config):
        return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 if epoch < 2 else -0.5)

    trained = trainer(max_steps=None, epochs=30, early_stop=2, scheduler_creator=ascend_later)
    history = trained.train(data.train, data.validation, data.validation)
    losses = [epoch["validation_loss"] for epoch in history]
    best = losses.index(min(losses))
    assert len(history) == best + 3
    assert trained.test_metrics == history[best]["validation"]
    table = {name: torch.tensor(column.to_numpy()) for name, column in data.validation.to_arrow().to_pandas().items()}
    logits = trained.get_model()(table).detach()
    assert trained.test_metrics["y"]["accuracy"] == pytest.approx(metrics.accuracy_score(table["y"], logits > 0))


def test_arguments_override_the_configs_trainer_section(tmp_path):
    data = prepare(tmp_path, trainer={"epochs": 2, "batch_size": 500})
    assert [epoch["step"] for epoch in ModelTrainer(None, epochs=None).train(data.train)] == [3, 6]
    assert [epoch["step"] for epoch in ModelTrainer(None, epochs=1, early_stop=-1).train(data.train)] == [3]


def test_a_model_instance_is_copied(data):
    torch.manual_seed(3)
    model = Net({})
    before = {name: value.clone() for name, value in model.state_dict().items()}
    trained = trainer(model=model, model_creator=None, loss_creator=torch.nn.BCEWithLogitsLoss)
    trained.train(data.train)
    assert_weights(trained, plain_torch(data.train)[0])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_mixed_precision_computes_in_bfloat16_and_keeps_float32_weights(data):
    kinds = set()
    trained = trainer(
        use_mixed_precision=True, config={"watch": lambda _: kinds.add((torch.eye(2) @ torch.eye(2)).dtype)}
    )
    trained.train(data.train)
    assert kinds == {torch.bfloat16}
    assert_weights(trained, plain_torch(data.train)[0], 0.05)


def test_callbacks_and_progress_hear_of_each_epoch(data, tmp_path):
    events, stages = [], {}

    class Recorder(TrainingCallback):
        def start_training(self, logdir, config, **info):
            events.append((logdir, config["batch_size"]))

        def handle_result(self, results, **info):
            events.append([result["_training_iteration"] for result in results])

        def finish_training(self, error=False, **info):
            events.append(error)

    with listening(lambda stage: stages.update({stage.name: (stage.done, stage.total, stage.finished)})):
        trainer(max_steps=22, callbacks=[Recorder()]).train(data.train, save_path=tmp_path)
    assert events == [(str(tmp_path), 100), [1], [2], False]
    assert stages == {"Epoch 1": (ROWS, ROWS, True), "Epoch 2": (ROWS, ROWS, True)}
    with pytest.raises(ZeroDivisionError):
        trainer(callbacks=[Recorder()], config={"watch": Fault(tmp_path, divide_by_zero)}).train(
            data.train, save_path=tmp_path
        )
    assert events[-2:] == [[1], True]


@pytest.mark.parametrize(("fails_in_step", "resumes_from"), [(3, 0), (18, 15), (23, 20), (47, 45)])
def test_a_resumed_run_ends_bit_for_bit_as_the_unbroken_one(data, tmp_path, fails_in_step, resumes_from):
    unbroken = trainer(**noisy(), config={"dropout": 0.3})
    history = unbroken.train(data.train, data.validation)
    broken = trainer(**noisy(), config={"dropout": 0.3, "watch": Fault(tmp_path, divide_by_zero, fails_in_step)})
    with pytest.raises(ZeroDivisionError):
        broken.train(data.train, data.validation, save_path=tmp_path / "run")
    resumed = broken.train(data.train, data.validation, save_path=tmp_path / "run", resume=True)
    assert broken.resumed_from_step == resumes_from
    assert untimed(resumed) == untimed(history)
    assert_weights(broken, unbroken.get_model().state_dict())
    assert checkpoints(tmp_path / "run") == ["step-40", "step-45", "step-50"]


@pytest.mark.parametrize("first_steps", [17, 22, 50])
def test_a_finished_run_can_be_made_longer(data, tmp_path, first_steps):
    unbroken, longer = trainer(**noisy()), trainer(**noisy())
    history = unbroken.train(data.train, data.validation)
    url = f"memory://{tmp_path}"
    trainer(**noisy(), max_steps=first_steps).train(data.train, data.validation, save_path=url)
    assert untimed(longer.train(data.train, data.validation, save_path=url, resume=True)) == untimed(history)
    assert longer.resumed_from_step == first_steps
    assert_weights(longer, unbroken.get_model().state_dict())


def test_a_resume_with_other_data_batches_or_model_is_refused(data, tmp_path):
    run = tmp_path / "run"
    trainer(max_steps=2).train(data.train, save_path=run)
    for arguments, sets, message in [
        ({}, [prepare(tmp_path / "cache", seed=9).train], "different training data"),
        ({}, [data.train, data.validation], "different validation data"),
        ({"batch_size": 50}, [data.train], "batch_size: its checkpoint has 100, and this run has 50"),
        ({"seed": 4}, [data.train], "different seed"),
        ({"model_creator": None}, [data.train], "another model or optimizer"),
        ({"optimizer_creator": None}, [data.train], "another model or optimizer"),
    ]:
        with pytest.raises(ConfigError, match=message):
            trainer(**arguments).train(*sets, save_path=run, resume=True)
    assert read_record(run)["history"][-1]["step"] == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_and_says_how_to_resume(data, tmp_path, number):
    handler, run = signal.getsignal(number), tmp_path / "run"
    trained = trainer(config={"watch": Fault(tmp_path, lambda: signal.raise_signal(number))})
    with pytest.raises(TrainingInterrupted, match=rf"{number.name}.*step 18 in {run}.*resume=True"):
        trained.train(data.train, save_path=run)
    assert signal.getsignal(number) == handler
    with pytest.raises(ConfigError, match="has not finished"):
        load(run)
    trained.train(data.train, save_path=run, resume=True)
    assert trained.resumed_from_step == 18
    assert_weights(trained, plain_torch(data.train)[0])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda loss: loss * math.nan, "loss is NaN at step 15"),
        (lambda loss: (loss * 0).sqrt(), "NaN or infinite after step 15"),
    ],
    ids=["loss", "gradient"],
)
def test_nan_is_an_error_and_the_last_good_checkpoint_stays(data, tmp_path, spoil, message):
    steps = iter(range(1, 100))

    def loss(output, target):
        value = torch.nn.functional.binary_cross_entropy_with_logits(output, target)
        return spoil(value) if next(steps) == 15 else value

    with pytest.raises(TrainingError, match=message):
        trainer(loss_creator=lambda config: loss, checkpoint_every=5).train(data.train, save_path=tmp_path)
    assert checkpoints(tmp_path) == ["step-10", "step-5"]
    with pytest.warns(FeedlineWarning, match="Replacing the unfinished run"):
        trainer(max_steps=2).train(data.train, save_path=tmp_path)
    assert checkpoints(tmp_path) == ["step-2"]


def test_a_run_reads_back_and_stores_no_secret(data, tmp_path):
    trained = ModelTrainer(None, epochs=1, config={"width": 3, "api_key": "hunter2", "hook": print})
    history = trained.train(data.train, data.validation, data.test, save_path=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["checkpoints", "model.safetensors", "preprocessor.json", "run.json"]
    run, record = load(tmp_path), read_record(tmp_path)
    assert_weights(trained, run.model.state_dict())
    assert run.preprocessor.metadata == data.preprocessor.metadata
    assert (record["history"], record["test"]) == (history, trained.test_metrics)
    assert record["rows"] == {"train": ROWS, "validation": 203, "test": 101}
    assert record["config"] == {"width": 3}


def test_a_run_that_cannot_be_loaded_says_why(data, tmp_path):
    with pytest.raises(SourceNotFoundError, match="no run at"):
        load(tmp_path)
    trainer(max_steps=1).train(data.train, save_path=tmp_path)
    with pytest.raises(ConfigError, match="model_creator"):
        load(tmp_path)
    with pytest.raises(ConfigError, match="another model"):
        load(tmp_path, lambda config: torch.nn.Linear(1, 1))
    (tmp_path / "model.safetensors").write_bytes(b"other")
    with pytest.raises(CacheError, match=r"model\.safetensors is damaged"):
        load(tmp_path, Net)
    (tmp_path / "run.json").write_text(json.dumps({"format": "feedline-run", "version": 99}))
    with pytest.raises(CacheError, match="Upgrade"):
        load(tmp_path, Net)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"batch_size": 0}, r"trainer\.batch_size"),
        ({"model": Net({})}, "not both"),
        ({"model_creator": Net({})}, "Pass an instance as model"),
        ({"model_creator": lambda config: 3}, r"must return a torch\.nn\.Module"),
        ({"optimizer_creator": lambda model, config: None}, "must return a torch optimizer"),
        ({"callbacks": [TrainingCallback]}, "an instance of TrainingCallback"),
        ({"metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
    ],
)
def test_a_bad_argument_is_named_and_leaves_no_run(data, tmp_path, arguments, message):
    with pytest.raises(ConfigError, match=message):
        trainer(**arguments).train(data.train, save_path=tmp_path / "run")
    assert os.listdir(tmp_path) == []


def test_misuse_of_train_is_named(data, tmp_path):
    with pytest.raises(TrainingError, match="Call train first"):
        trainer().get_model()
    with pytest.raises(ConfigError, match="training_set must be a prepared data set"):
        trainer().train(data)
    with pytest.raises(ConfigError, match="needs the save_path"):
        trainer().train(data.train, resume=True)
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="Cannot write"):
        trainer().train(data.train, save_path=tmp_path / "file" / "run")
