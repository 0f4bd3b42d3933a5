"""The function API on real workers. Starting them is what costs, so the tests share one trainer."""

import collections
import json
import pickle
import time
from fractions import Fraction

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from feedline import train
from feedline.errors import ConfigError, TrainingError
from feedline.train._functions import _lockstep, _worker
from tests.train import problem
from tests.train.own_loop import ROWS, descend, from_shard, single_process_weights
from tests.train.processes import first_time

pytestmark = pytest.mark.distributed


@pytest.fixture(scope="module")
def trainer(ray_session, tmp_path_factory):
    def hook():
        _lockstep._PATIENCE_SECONDS = 2
        _worker.hooked = True

    trainer = train.Trainer("torch", 2, logdir=tmp_path_factory.mktemp("logs"), max_retries=1)
    trainer.start(hook)
    yield trainer
    trainer.shutdown()


class Recorder(train.TrainingCallback):
    def __init__(self):
        self.rounds, self.error = [], None

    def start_training(self, logdir, config, **info):
        self.logdir, self.config = logdir, config

    def handle_result(self, results, **info):
        self.rounds.append(results)

    def finish_training(self, error=False, **info):
        self.error = error


def test_ranks_reports_and_results(trainer):
    def train_func(config):
        for step in range(2):
            train.report(step=step, rank=train.world_rank(), loss=torch.ones(1, requires_grad=True) * 2)
        return train.world_rank(), train.local_rank(), train.world_size(), config, _worker.hooked

    recorder = Recorder()
    assert trainer.run(train_func, {"a": 1}, [recorder]) == [(rank, rank, 2, {"a": 1}, True) for rank in (0, 1)]
    seen = [[(each["step"], each["rank"], each["_training_iteration"]) for each in done] for done in recorder.rounds]
    assert seen == [[(0, 0, 1), (0, 1, 1)], [(1, 0, 2), (1, 1, 2)]]
    last = recorder.rounds[1][1]
    assert last["loss"] == 2
    assert 0 <= last["_time_this_iter_s"] < last["_timestamp"] <= time.time()
    assert (recorder.logdir, recorder.config, recorder.error) == (str(trainer.latest_run_dir), {"a": 1}, False)

    number = int(trainer.latest_run_dir.name.removeprefix("run_"))
    assert trainer.run(lambda config: (config, train.get_dataset_shard(), train.load_checkpoint()))[0] == (
        {},
        None,
        None,
    )
    assert trainer.latest_run_dir == trainer.logdir / f"run_{number + 1:03d}"
    assert trainer.run(lambda: 7, {"unused": 1}) == [7, 7]
    with pytest.raises(ValueError, match="one argument, config, or none"):
        trainer.run(lambda first, second: None)
    with pytest.raises(ConfigError, match="cannot be sent to the workers"):
        trainer.run(lambda: trainer)
    with pytest.raises(RuntimeError, match="already been started"):
        trainer.to_tune_trainable(train_func)


def test_the_iterator_holds_the_workers_between_rounds(trainer, tmp_path):
    def train_func():
        for step in range(3):
            (tmp_path / f"step{step}").touch()
            train.report(step=step)
        return train.world_rank()

    rounds = trainer.run_iterator(train_func)
    assert [report["step"] for report in next(rounds)] == [0, 0]
    assert not (tmp_path / "step2").exists()
    assert (rounds.is_finished(), rounds.get_final_results()) == (False, None)
    assert rounds.get_final_results(force=True) == [0, 1]
    assert rounds.is_finished()
    assert list(rounds) == []


def test_ddp_ends_with_the_single_process_weights(trainer):
    def train_func():
        def wrap(model, optimizer):
            return train.torch.prepare_model(model), train.torch.prepare_optimizer(optimizer)

        return descend(from_shard(train.get_dataset_shard(), 2), wrap)

    for weights in trainer.run(train_func, dataset=ROWS):
        torch.testing.assert_close(weights, single_process_weights(), rtol=0, atol=1e-5)


def test_shards_by_name(trainer, data, tmp_path):
    def train_func():
        errors = []
        for name in (None, "tran"):
            try:
                train.get_dataset_shard(name)
            except KeyError as error:
                errors.append(str(error))
        shards = map(train.get_dataset_shard, ("train", "extra"))
        return errors, *([int(row["id"]) for row in shard.iter_rows()] for shard in shards)

    problem.frame(5, 0).to_csv(tmp_path / "extra.csv", index=False)
    first, second = trainer.run(train_func, dataset={"train": data.train, "extra": tmp_path / "extra.csv"})
    assert "one of: 'train', 'extra'" in first[0][0]
    assert "Did you mean 'train'" in first[0][1]
    assert sorted(first[1] + second[1]) == list(range(problem.ROWS))
    assert (first[2], second[2]) == ([0, 2, 4], [1, 3])
    counts = trainer.run(lambda: [train.get_dataset_shard(name).count() for name in (None, "validation")], dataset=data)
    assert counts == [[501, 102], [500, 101]]


def test_data_loaders_are_sharded_and_reshuffled(trainer):
    def train_func():
        rows = TensorDataset(torch.arange(11))
        loaders = {
            "plain": DataLoader(rows, batch_size=4),
            "shuffled": DataLoader(rows, batch_size=4, shuffle=True),
            "subset": DataLoader(rows, batch_size=2, sampler=torch.utils.data.SubsetRandomSampler(range(3, 11))),
            "batches": DataLoader(rows, batch_sampler=[[0, 1], [2], [3, 4, 5], [6]]),
        }
        torch.manual_seed(train.world_rank())
        seen = {}
        for name, loader in loaders.items():
            prepared = train.torch.prepare_data_loader(loader)
            epochs = [[batch.tolist() for (batch,) in prepared] for _ in range(2)]
            prepared.sampler.set_epoch(0)
            assert [batch.tolist() for (batch,) in prepared] == epochs[0]
            assert len(prepared) == len(epochs[0]) == 2
            seen[name] = [[row for batch in epoch for row in batch] for epoch in epochs]
        return seen

    first, second = trainer.run(train_func)
    assert (first["plain"], second["plain"]) == ([[0, 2, 4, 6, 8, 10]] * 2, [[1, 3, 5, 7, 9, 0]] * 2)
    assert (first["batches"][0], second["batches"][0]) == ([0, 1, 3, 4, 5], [2, 6])
    for name, rows in (("shuffled", range(11)), ("subset", range(3, 11))):
        assert first[name][0] != first[name][1]
        assert all(set(first[name][epoch] + second[name][epoch]) == set(rows) for epoch in (0, 1))


def test_checkpoints_are_ranked_kept_and_loaded(trainer):
    def train_func():
        for epoch, loss in enumerate([3, 1, float("nan"), 2, 5]):
            weights = {"w": torch.full((2,), float(epoch))}
            train.save_checkpoint(epoch=epoch, loss=torch.tensor(loss), rank=train.world_rank(), weights=weights)
        return train.load_checkpoint()["epoch"]

    assert trainer.run(train_func, checkpoint_strategy=train.CheckpointStrategy(2, "loss", "min")) == [4, 4]
    assert sorted(path.name[-1] for path in trainer.latest_checkpoint_dir.iterdir()) == ["2", "4"]
    assert (trainer.latest_checkpoint["epoch"], trainer.latest_checkpoint["rank"]) == (4, 0)
    best = trainer.best_checkpoint_path
    assert trainer.best_checkpoint["epoch"] == train.Trainer.load_checkpoint_from_path(best)["epoch"] == 1
    assert trainer.run(lambda: train.load_checkpoint()["weights"]["w"].tolist(), checkpoint=best) == [[1, 1]] * 2
    assert trainer.run(train.load_checkpoint, checkpoint={"epoch": 9}) == [{"epoch": 9}] * 2

    trainer.run(train_func, checkpoint_strategy=train.CheckpointStrategy(0))
    assert (trainer.latest_checkpoint["epoch"], trainer.best_checkpoint_path) == (4, None)
    assert not trainer.latest_checkpoint_dir.exists()
    trainer.run(train_func)
    assert len(list(trainer.latest_checkpoint_dir.iterdir())) == 5
    assert trainer.best_checkpoint["epoch"] == 4


def test_pickles_need_permission(trainer, tmp_path):
    def train_func():
        train.save_checkpoint(model=train.torch.prepare_model(torch.nn.Linear(1, 1)))

    trainer.run(train_func, allow_pickle=True)
    assert type(trainer.latest_checkpoint["model"]) is torch.nn.Linear
    (tmp_path / "old").write_bytes(pickle.dumps({"share": Fraction(1, 3)}))
    for checkpoint in (trainer.best_checkpoint_path, tmp_path / "old", {"share": Fraction(1, 3)}):
        with pytest.raises(ConfigError, match="allow_pickle=True"):
            trainer.run(train.load_checkpoint, checkpoint=checkpoint)
    assert trainer.run(train.load_checkpoint, checkpoint=tmp_path / "old", allow_pickle=True)[1]["share"] * 3 == 1


def test_rank_zero_may_save_alone(trainer):
    def train_func():
        for epoch in range(3):
            if train.world_rank() == 0:
                train.save_checkpoint(epoch=epoch)
            torch.distributed.barrier()

    trainer.run(train_func)
    assert len(list(trainer.latest_checkpoint_dir.iterdir())) == 3


def test_the_profiler_callback_collects_every_workers_traces(trainer):
    def train_func():
        traces = train.torch.TorchWorkerProfiler()
        schedule = torch.profiler.schedule(wait=0, warmup=0, active=1)
        with torch.profiler.profile(schedule=schedule, on_trace_ready=traces.trace_handler) as profiler:
            for _ in range(2):
                torch.ones(2, 2) @ torch.ones(2, 2)
                profiler.step()
                train.report(loss=1, **traces.get_and_clear_profile_traces())

    logger = train.JsonLoggerCallback()
    trainer.run(train_func, callbacks=[train.TorchTensorboardProfilerCallback(), logger])
    files = list((trainer.latest_run_dir / "pytorch_profiler").iterdir())
    assert collections.Counter(file.name[:8] for file in files) == {"worker_0": 2, "worker_1": 2}
    assert all("aten::mm" in {event["name"] for event in json.loads(file.read_text())["traceEvents"]} for file in files)
    assert "traceEvents" not in logger.log_path.read_text()


def test_a_killed_worker_resumes_from_the_last_checkpoint(trainer, tmp_path):
    def train_func():
        first = (train.load_checkpoint() or {"epoch": -1})["epoch"] + 1
        for epoch in range(first, 4):
            if epoch == 2 and train.world_rank() == 1 and first_time(tmp_path / "killed"):
                problem.die()
            train.save_checkpoint(epoch=epoch)
            train.report(epoch=epoch)
        return first, _worker.hooked, train.get_dataset_shard().count()

    recorder = Recorder()
    assert trainer.run(train_func, callbacks=[recorder], dataset=ROWS) == [(2, True, 165)] * 2
    assert [(done[0]["epoch"], done[1]["_training_iteration"]) for done in recorder.rounds] == [
        (epoch, epoch + 1) for epoch in range(4)
    ]


def test_unequal_reports_are_an_error_even_around_collectives(trainer):
    def train_func():
        for _ in range(3):
            if train.world_rank() == 0:
                train.report(loss=1)
            torch.distributed.barrier()

    recorder = Recorder()
    with pytest.raises(RuntimeError, match="unequally often: rank 1 returned after 0"):
        trainer.run(train_func, callbacks=[recorder])
    assert (recorder.rounds, recorder.error) == ([], True)


def test_unequal_steps_are_an_error(trainer):
    def train_func():
        model = train.torch.prepare_model(torch.nn.Linear(1, 1))
        for _ in range(2 + train.world_rank()):
            model(torch.ones(1, 1)).sum().backward()
            train.report(loss=1)

    with pytest.raises(TrainingError, match="rank 1 is waiting for rank 0"):
        trainer.run(train_func)


def test_a_checkpoint_saved_again_is_newer_than_the_one_it_was_loaded_from(trainer):
    def train_func():
        state = train.load_checkpoint()
        for _ in range(3):
            state["epoch"] += 1
            train.save_checkpoint(**state)

    strategy = train.CheckpointStrategy(num_to_keep=1)
    trainer.run(train_func, checkpoint={"epoch": 0, "_timestamp": 1.0}, checkpoint_strategy=strategy)
    assert trainer.best_checkpoint["epoch"] == 3


def test_a_worker_may_go_on_alone_after_receiving_and_all_may_leave_the_group(trainer):
    def train_func():
        if train.world_rank():
            torch.distributed.send(torch.ones(1), 0)
        else:
            torch.distributed.recv(torch.zeros(1), 1)
        torch.distributed.monitored_barrier()
        time.sleep(0 if train.world_rank() else 3)
        torch.distributed.destroy_process_group()

    def total():
        torch.distributed.all_reduce(value := torch.ones(1))
        return value.item()

    trainer.run(train_func)
    assert trainer.run(total) == [2, 2]
