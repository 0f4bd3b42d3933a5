"""`to_torch` where torch itself multiplies the readers: in a DataLoader's workers, and under torchrun."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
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
