"""`to_torch` where torch itself multiplies the readers: in a DataLoader's workers, and under torchrun."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

import feedline
from tests.chaos import sandbox
from tests.tables import config, feature

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

FRAME = pd.DataFrame({"x": np.arange(1_001.0)})
CONFIG = config(feature("x", "number"))

RANK_SCRIPT = """
import json, os, sys
import torch
import feedline

folder, config = sys.argv[1], json.loads(sys.argv[2])
backend = feedline.LocalBackend(cache_dir=folder + "/cache")
train = backend.preprocess(training_set=folder + "/x.parquet", config=config).train
before_init = train.to_torch(100)
torch.distributed.init_process_group("gloo")
loaders = [before_init, torch.utils.data.DataLoader(train.to_torch(100), batch_size=None, num_workers=2)]
seen = [[batch["__row__"].tolist() for batch in loader] for loader in loaders]
with open(f"{folder}/{os.environ['RANK']}.json", "w") as file:
    json.dump(seen, file)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


@pytest.fixture(scope="module")
def train():
    return feedline.LocalBackend().preprocess(training_set=FRAME, config=CONFIG).train


def rows(batches):
    return [batch["__row__"].tolist() for batch in batches]


@pytest.mark.parametrize(("workers", "batch_size"), [(2, 100), (3, 600)])
def test_a_dataloaders_workers_give_the_epochs_batches_in_order(train, workers, batch_size):
    batches = train.to_torch(batch_size, seed=3)
    loader = DataLoader(batches, batch_size=None, num_workers=workers, persistent_workers=True)
    for epoch in range(2):
        batches.set_epoch(epoch)
        seen = rows(loader)
        assert seen == rows(train.batches(batch_size, seed=3, epoch=epoch))
        assert (len(seen), sorted(np.concatenate(seen))) == (len(loader), list(range(1_001)))

    batches.load_state_dict({"epoch": 5, "step": 1})
    assert rows(loader) == rows(train.batches(batch_size, seed=3, epoch=5))[1:]
    assert rows(loader) == rows(train.batches(batch_size, seed=3, epoch=5))


def test_each_pass_takes_the_next_epoch_until_one_is_chosen(train):
    batches, epochs = train.to_torch(300), [rows(train.batches(300, epoch=epoch)) for epoch in range(5)]
    in_workers = DataLoader(batches, batch_size=None, num_workers=2)
    assert rows(batches) == epochs[0]
    assert rows([next(iter(in_workers))]) == epochs[1][:1]
    assert [rows(in_workers), rows(batches)] == epochs[2:4]
    assert batches.state_dict() == {"epoch": 3, "step": 4}
    batches.load_state_dict({"epoch": 1, "step": 2})
    assert [rows(batches), rows(batches)] == [epochs[1][2:], epochs[2]]
    batches.set_epoch(4)
    assert rows(batches) == rows(batches) == epochs[4]


@pytest.mark.distributed
@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(("workers", "limit"), [(0, 11), (0, 3), (2, 11), (None, 11)])
def test_lightning_gets_a_new_order_in_every_epoch(train, tmp_path, workers, limit):
    import lightning

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            seen.append(batch["__row__"].tolist())
            return (batch["x"] * self.weight).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    batches = train.to_torch(100)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=3, limit_train_batches=limit, default_root_dir=tmp_path, **quiet)
    trainer.fit(Model(), batches if workers is None else DataLoader(batches, batch_size=None, num_workers=workers))
    assert seen == [batch for epoch in range(3) for batch in rows(train.batches(100, epoch=epoch))[:limit]]


@pytest.mark.distributed
def test_torchruns_ranks_share_each_batch(train, tmp_path):
    if not sandbox.is_available():  # torchrun's store listens on every interface
        pytest.skip(sandbox.UNAVAILABLE)
    FRAME.to_parquet(tmp_path / "x.parquet")
    (tmp_path / "rank.py").write_text(RANK_SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = ["env", "GLOO_SOCKET_IFNAME=lo", *torchrun, tmp_path / "rank.py", tmp_path, json.dumps(CONFIG)]
    done = sandbox.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for first, second in zip(*ranks, strict=True):
        together = [sorted(ours + theirs) for ours, theirs in zip(first, second, strict=True)]
        assert together == [sorted(batch) for batch in rows(train.batches(100))]
