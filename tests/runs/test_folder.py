"""A run's folder under damage, kills and rivals, through the calls that users make."""

import contextlib
import re
import shutil
import subprocess
import sys

import pytest

import feedline
from feedline._storage import Location
from feedline.errors import CacheError, ConfigError, StorageError
from feedline.runs import RunWriter, read_record
from feedline.train import TrainingCallback
from tests.cache.tables import CONFIG, frame
from tests.cli.report.runs import command
from tests.storage.faults import stores

RECORD = {"x": 0.3, "colour": "r"}


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    with feedline.LocalBackend(cache_dir=tmp_path_factory.mktemp("cache")) as backend:
        yield backend


@pytest.fixture(scope="module")
def data(backend):
    return backend.preprocess(frame(seed=1), CONFIG)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A folder with `table.csv`, and the `run` that the command line made of it."""
    folder = tmp_path_factory.mktemp("finished")
    frame().to_csv(folder / "table.csv", index=False)
    command("train", folder / "table.csv", "--target", "y", "--out", folder / "run", "--epochs", 3)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished / "run", tmp_path / "run")


def predicted(run):
    return feedline.load(run).predict_record(RECORD)


class Stop(TrainingCallback):
    def __init__(self, when):
        self.when = when

    def start_training(self, *args, **info):
        if self.when == "at the start":
            raise KeyboardInterrupt

    def handle_result(self, results, **info):
        if results[0]["epoch"] == 2:
            raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["run.json", "preprocessor.json", "model.safetensors", "report.json"])
def test_one_changed_digit_is_damage_and_the_file_is_named(name, run):
    data = (run / name).read_bytes()
    digits = [found.start() for found in re.finditer(rb"\d", data)]
    for at in {*digits[:3], *digits[:: len(digits) // 8], digits[-1]}:
        (run / name).write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.raises(CacheError, match=f"{run / name} is damaged"):
            command("report", run) if name == "report.json" else feedline.load(run)


def test_a_sound_preprocessor_from_another_run_is_refused(run, data):
    data.preprocessor.save(run)
    with pytest.raises(CacheError, match=r"preprocessor\.json is damaged, or is from another run"):
        feedline.load(run)


@pytest.mark.parametrize("when", ["at the start", "after a checkpoint"])
def test_resuming_in_a_finished_runs_folder_finishes_the_interrupted_run(when, run, backend, data, tmp_path):
    old = predicted(run)
    with pytest.raises(KeyboardInterrupt):
        backend.create_trainer(epochs=3, callbacks=[Stop(when)]).train(data.train, save_path=run)
    assert predicted(run) == old

    trainer = backend.create_trainer(epochs=3)
    trainer.train(data.train, save_path=run, resume=True)
    assert bool(trainer.resumed_from_step) == (when == "after a checkpoint")
    backend.create_trainer(epochs=3).train(data.train, save_path=tmp_path / "unbroken")
    assert predicted(run) == predicted(tmp_path / "unbroken") != old
    assert not (run / "report.html").exists()


def test_a_command_that_is_stopped_while_it_reads_is_what_resumes(run, finished, monkeypatch):
    line = ["train", finished / "table.csv", "--target", "y", "--out", run, "--epochs", 3, "--learning-rate", 0.1]
    with monkeypatch.context() as patch, contextlib.suppress(SystemExit, ValueError):
        patch.setattr(feedline.LocalBackend, "preprocess", lambda *_, **__: sys.exit(1))
        command(*line)
    assert command(*line, "--resume")["resumed_from_step"] == 0
    assert predicted(run) != predicted(finished / "run")


def test_a_refused_start_leaves_the_earlier_run_to_be_made_longer(run, finished):
    with pytest.raises(ConfigError), RunWriter(Location.of(run), resuming=False):
        raise ConfigError
    longer = command("train", finished / "table.csv", "--target", "y", "--out", run, "--epochs", 4, "--resume")
    assert longer["resumed_from_step"] > 0


@pytest.mark.parametrize("failing_store", stores("disk for good"), indirect=True)
def test_a_disk_that_fills_under_a_new_run_leaves_the_old_one(failing_store, run, backend, data, monkeypatch):
    run = shutil.move(run, failing_store.url)
    old, write = predicted(run), Location.write_bytes

    def write_until_full(file, content):
        if file.name == "preprocessor.json":
            failing_store.failing = 1
        write(file, content)

    monkeypatch.setattr(Location, "write_bytes", write_until_full)
    with pytest.raises(StorageError, match="No space left"):
        backend.create_trainer(epochs=1).train(data.train, save_path=run)
    failing_store.failing = None
    assert predicted(run) == old


@pytest.mark.distributed
def test_a_second_trainer_is_refused_until_the_first_is_killed(run, backend, data):
    first = (
        "import sys; from feedline._storage import Location; from feedline.runs import RunWriter\n"
        "with RunWriter(Location.of(sys.argv[1]), resuming=False): print(flush=True); input()"
    )
    trainer = backend.create_trainer(epochs=1)
    with subprocess.Popen([sys.executable, "-c", first, run], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        with pytest.raises(StorageError, match=f"Another trainer is writing to {run}"):
            trainer.train(data.train, save_path=run, resume=True)
        process.kill()
    trainer.train(data.train, save_path=run, resume=True)
    assert read_record(run)["digest"] == data.train.digest
    assert not list(run.glob(".*"))
