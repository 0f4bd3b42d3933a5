"""Whichever write, rename or delete fails, the folder holds the old run or the new one, whole."""

import contextlib

import pytest

from feedline.runs import WEIGHTS, Checkpoint, CheckpointStore, RunWriter, StoredRun
from tests.cache.tables import frame, prepare
from tests.storage.faults import stores


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two that have no file in common, and not even the same names."""
    old, new = (prepare(frame(seed=seed), tmp_path_factory.mktemp("cache")).preprocessor for seed in (0, 1))
    return {
        "old": (old, {WEIGHTS: b"old weights", "trees.json": b"old trees"}),
        "new": (new, {WEIGHTS: b"new weights", "members/0.json": b"new member"}),
    }


@pytest.mark.parametrize("failing_store", stores("disk once", "disk for good", "s3 for good"), indirect=True)
def test_a_run_that_replaces_another_leaves_one_of_them_whole(failing_store, runs):
    store = failing_store
    folder = store.folder / "run"

    writer = RunWriter(folder, resuming=False)

    def save(name):
        with writer:
            writer.finish(*runs[name], {"name": name})

    def restore():
        save("old")
        left = {name for name in folder.listing() if not name.startswith(".")} - {"members"}
        assert left == {"run.json", "preprocessor.json", WEIGHTS, "trees.json", "notes.txt"}

    (folder / "notes.txt").write_bytes(b"mine")
    found = []
    # To claim the folder again each time would triple the requests to the server.
    with contextlib.nullcontext() if folder.is_local else writer:
        for succeeded in store.each_fault(restore, lambda: save("new")):
            run = StoredRun.read(folder)
            found.append(name := run.record["name"])
            assert (run.preprocessor.digest, run.files) == (runs[name][0].digest, runs[name][1])
            assert name == "new" or not succeeded
    assert "old" in found
    assert store.failed >= {"write", "delete", *(["rename"] if folder.is_local else [])}
    assert not [name for name in folder.listing() if name.startswith(".")]
    assert (folder / "notes.txt").read_bytes() == b"mine"


@pytest.mark.parametrize("number", [1, 2], ids=["same step", "next step"])
@pytest.mark.parametrize("failing_store", stores("disk once", "nfs for good", "s3 for good"), indirect=True)
def test_the_only_checkpoint_is_never_lost_for_its_successor(failing_store, number):
    store = failing_store

    def add(name, number):
        CheckpointStore(store.folder / "checkpoints", keep=1).add(Checkpoint.of(name, {"name": name}), number=number)

    def restore():
        store.folder.remove()
        add("old", 1)

    for succeeded in store.each_fault(restore, lambda: add("new", number)):
        latest = CheckpointStore(store.folder / "checkpoints").latest()
        assert latest.state() == latest.info["name"]
        assert latest.state() == "new" or not succeeded
    assert store.failed >= {"write", "delete"}
