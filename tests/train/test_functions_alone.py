"""The function API without workers."""

import copy
import subprocess
import sys

import pytest
import torch

from feedline import train
from feedline.errors import ConfigError, SourceNotFoundError
from feedline.runs._checkpoints import Checkpoint
from feedline.train._functions import _worker
from feedline.train._functions._torch import OnDevice
from feedline.train._functions._tune import paired


def test_outside_a_worker_the_functions_act_as_rank_0_of_1():
    train.report(loss=1)
    train.save_checkpoint(epoch=1)
    assert (train.world_rank(), train.local_rank(), train.world_size()) == (0, 0, 1)
    assert (train.load_checkpoint(), train.get_dataset_shard()) == (None, None)
    model, loader = torch.nn.Linear(1, 1), torch.utils.data.DataLoader(range(3))
    assert train.torch.prepare_model(model) is model
    assert [batch.item() for batch in train.torch.prepare_data_loader(loader)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: train.Trainer("troch", 1), "Did you mean 'torch'"),
        (lambda: train.Trainer("torch", 0), "num_workers"),
        (lambda: train.Trainer("torch", 1, resources_per_worker={"GPU": 1}), "use_gpu is False"),
        (lambda: train.Trainer("torch", 1, max_retries=-2), "max_retries"),
        (lambda: train.CheckpointStrategy(-1), "num_to_keep"),
        (lambda: train.CheckpointStrategy(checkpoint_score_order="best"), "checkpoint_score_order"),
        (lambda: train.CheckpointStrategy(1, "loss").score({"loss": [1]}), "must be a number"),
    ],
)
def test_wrong_arguments_are_named(misuse, message):
    with pytest.raises(ConfigError, match=message):
        misuse()


def test_a_trainer_that_was_never_started(tmp_path):
    trainer = train.Trainer("torch", 2, logdir=tmp_path / "logs")
    for run in (trainer.run, trainer.run_iterator):
        with pytest.raises(RuntimeError, match=r"start\(\)"):
            run(lambda: None)
    with pytest.raises(SourceNotFoundError):
        trainer.load_checkpoint_from_path(tmp_path / "nothing")
    trainer.shutdown()
    assert (trainer.latest_run_dir, trainer.latest_checkpoint, trainer.best_checkpoint_path) == (None, None, None)
    assert not any(tmp_path.iterdir())


def test_mixed_precision(monkeypatch):
    monkeypatch.setattr(_worker, "_session", _worker.Session())
    model, inside = torch.nn.Sequential(torch.nn.Linear(2, 1)), []
    model[0].register_forward_hook(lambda module, inputs, output: inside.append(output.dtype))
    train.torch.accelerate(amp=True)
    model = copy.deepcopy(train.torch.prepare_model(model))
    output = model(torch.ones(1, 2, device=train.torch.get_device()))
    train.torch.backward(output.sum())
    assert (inside, output.dtype, model[0].weight.grad.tolist()) == ([torch.bfloat16], torch.float32, [[1, 1]])


@pytest.mark.parametrize("ahead", [False, True])
def test_batches_are_moved_to_the_device(ahead):
    device = train.torch.get_device()
    loader = OnDevice(torch.utils.data.DataLoader([{"x": row} for row in range(3)], batch_size=2), device, ahead)
    assert [(batch["x"].tolist(), batch["x"].device) for batch in loader] == [([0, 1], device), ([2], device)]
    assert (len(loader), len(loader.dataset)) == (2, 3)


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("rrr", "0 1 2"),
        ("rsrs", "0:1 2:3"),
        ("srsr", "1:0 3:2"),
        ("rsrrs", "0:1 2 3:4"),
        ("rrs", "0 1 1:2"),
        ("srrsr", "1:0 2 4:3"),
    ],
)
def test_tune_gets_each_report_with_its_own_checkpoint(calls, expected):
    events = [[{"at": at}] if call == "r" else Checkpoint(b"", {"at": at}) for at, call in enumerate(calls)]
    pairs = [f"{report['at']}:{saved.info['at']}" if saved else str(report["at"]) for report, saved in paired(events)]
    assert pairs == expected.split()


@pytest.mark.distributed
def test_without_the_extras_everything_imports_and_says_what_to_install():
    source = """
import sys
sys.modules.update(dict.fromkeys("torch tensorflow horovod ray dask mlflow tensorboardX safetensors psutil".split()))
from feedline import train
import feedline.train.callbacks, feedline.train.horovod, feedline.train.tensorflow, feedline.train.torch
for name in train.__all__:
    getattr(train, name)
train.report(loss=1)
for extra, use in [
    *((name, lambda name=name: train.Trainer(name, 1)) for name in ("torch", "horovod", "tensorflow")),
    ("ray", lambda: train.Trainer(train.BackendConfig(), 1)),
    ("torch", lambda: train.torch.prepare_model(None)),
    ("torch", lambda: train.torch.prepare_data_loader(None)),
    ("torch", train.torch.TorchWorkerProfiler),
    ("tensorflow", lambda: train.tensorflow.prepare_dataset_shard(None)),
    ("tensorboard", train.TBXLoggerCallback),
    ("mlflow", train.MLflowLoggerCallback),
]:
    try:
        use()
        sys.exit(f"no error for {extra}")
    except ImportError as error:
        assert f"feedline[{extra}]" in str(error), error
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
