"""`ModelTrainer` on Ray workers, held to one process's results."""

import os
import shutil
import signal

import pytest

from feedline._workers._context import current
from feedline.train import TrainingInterrupted, WorkerError, WorkersLostError
from tests.train.problem import (
    Fault,
    Witness,
    assert_weights,
    die,
    divide_by_zero,
    hang,
    noisy,
    plain_torch,
    prepare,
    trainer,
)
from tests.train.processes import wait_until, wait_until_gone

pytestmark = [pytest.mark.distributed, pytest.mark.usefixtures("forked_workers")]


def test_fifty_steps_on_three_workers_are_one_processs(data, strategy, tmp_path):
    """With empty shares, skipped branches and uneven shards to evaluate."""

    def check_strategy():
        import horovod.torch as hvd
        import torch.distributed

        assert (hvd.is_initialized(), torch.distributed.is_initialized()) == (strategy == "horovod", strategy == "ddp")

    witness, alone = Witness(tmp_path / "seen"), trainer()
    together = trainer(strategy, 3, config={"watch": lambda inputs: (witness(inputs), check_strategy())})
    expected, history = alone.train(data.train, None, data.test), together.train(data.train, None, data.test)
    weights, batches = plain_torch(data.train)
    assert_weights(together, weights, 1e-5)
    witness.assert_saw(batches)
    assert [epoch["step"] for epoch in history] == [11, 22, 33, 44, 50]
    assert [epoch["train_loss"] for epoch in history] == pytest.approx(
        [epoch["train_loss"] for epoch in expected], 1e-5
    )
    assert together.test_metrics["y"] == pytest.approx(alone.test_metrics["y"], 1e-5)


def test_a_killed_worker_is_replaced_and_the_run_ends_bit_for_bit(data, strategy, tmp_path):
    fault = Fault(tmp_path, die)
    unbroken = trainer(strategy, **noisy(), config={"dropout": 0.3})
    broken = trainer(strategy, **noisy(), config={"dropout": 0.3, "watch": fault})
    expected, history = unbroken.train(data.train, data.validation), broken.train(data.train, data.validation)
    assert [epoch["validation"] for epoch in history] == [epoch["validation"] for epoch in expected]
    assert_weights(broken, unbroken.get_model().state_dict())
    assert len(fault.pids()) == 4
    wait_until_gone(fault.pids())


def test_a_run_killed_on_two_workers_resumes_on_any_number(data, strategy, tmp_path):

    weights, batches = plain_torch(data.train)
    killed = trainer(strategy, checkpoint_every=5, max_retries=0, config={"watch": Fault(tmp_path, die)})
    with pytest.raises(WorkersLostError, match=r"rank 1.*died"):
        killed.train(data.train, save_path=tmp_path / "run")
    other = {"ddp": "horovod", "horovod": "ddp"}[strategy]
    for name, workers in ((strategy, 2), (other, 3), (None, 1)):
        witness = Witness(tmp_path / f"seen-{workers}")
        resumed = trainer(name, workers, config={"watch": witness})
        resumed.train(data.train, save_path=shutil.copytree(tmp_path / "run", tmp_path / f"run-{workers}"), resume=True)
        assert resumed.resumed_from_step == 15
        witness.assert_saw(batches[15:])
        assert_weights(resumed, weights, 1e-5)


@pytest.mark.alone
def test_a_frozen_worker_times_out_and_training_goes_on(data, strategy, tmp_path):
    freeze = hang if strategy == "ddp" else lambda: os.kill(os.getpid(), signal.SIGSTOP)
    fault = Fault(tmp_path, freeze)
    trained = trainer(strategy, scaling={"timeout_s": 4}, config={"watch": fault})
    trained.train(data.train)
    assert_weights(trained, plain_torch(data.train)[0], 1e-5)
    assert len(fault.pids()) >= 4
    wait_until_gone(fault.pids())


def test_the_users_exception_comes_with_its_rank_and_is_not_retried(data, strategy, tmp_path):
    fault = Fault(tmp_path, divide_by_zero)
    with pytest.raises(WorkerError, match=r"(?s)rank 1.*in divide_by_zero.*ZeroDivisionError"):
        trainer(strategy, config={"watch": fault}).train(data.train)
    assert len(fault.pids()) == 2
    wait_until_gone(fault.pids())


def test_more_workers_than_rows(ray_session, tmp_path):
    data = prepare(tmp_path, rows=2)
    trained = trainer("ddp", 3, epochs=1)
    assert [(epoch["step"], epoch["rows"]) for epoch in trained.train(data.train)] == [(1, 2)]
    assert_weights(trained, plain_torch(data.train, 1)[0], 1e-6)


def test_sigterm_checkpoints_all_workers_at_one_step(data, ray_session, tmp_path):
    driver = os.getpid()

    def terminate_driver():
        os.kill(driver, signal.SIGTERM)
        wait_until(lambda: current().interrupted, "the driver has passed the signal on")

    fault = Fault(tmp_path, terminate_driver, at=7)
    with pytest.raises(TrainingInterrupted, match=r"SIGTERM.*step 7 "):
        trainer("horovod", config={"watch": fault}).train(data.train, save_path=tmp_path / "run")
    wait_until_gone(fault.pids())
    resumed = trainer()
    resumed.train(data.train, save_path=tmp_path / "run", resume=True)
    assert_weights(resumed, plain_torch(data.train)[0], 1e-5)
