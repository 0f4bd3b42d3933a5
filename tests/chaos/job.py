"""The driver. It runs the main job for each order on stdin, and tells stdout when the moment to strike has come."""

import contextlib
import faulthandler
import json
import os
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import xxhash

import feedline
from feedline import RayBackend
from feedline._execution import ray_cluster
from feedline._support import progress as _progress
from feedline.cache import Cache

HANG_SECONDS = 240
CONFIG = {
    "steps": [
        {"join": {"table": pa.table({"colour": range(4), "hue": [10, 80, 200, 300]}), "key": "colour"}},
        {"derive": {"shade": "hue / (1 + ABS(x))"}},
        {"filter": "id % 50 <> 7"},
    ],
    "input_features": [
        {"name": "x", "type": "number", "preprocessing": {"normalization": "iq"}},
        {"name": "gappy", "type": "number", "preprocessing": {"missing_value_strategy": "ffill"}},
        {"name": "colour", "type": "category"},
        {"name": "shade", "type": "number"},
    ],
    "output_features": [{"name": "y", "type": "binary"}],
}


class Clock:
    """Counts each phase's ticks: progress events, or while checkpointing each step that changes the folder."""

    def __init__(self, replies):
        self.replies = replies
        self.set(None, None)
        sys.addaudithook(self._audit)

    def set(self, phase, tick):
        self.alarm, self.ticks, self.ringing = (phase, tick), Counter(), False

    @contextlib.contextmanager
    def phase(self, name):
        with _progress.listening(lambda stage: self._tick(name)):
            yield
        if self.alarm[0] == name and self.ticks[name] <= self.alarm[1]:  # This run had fewer ticks than the first.
            self._ring()
        self._await_strike()

    def _tick(self, phase):
        if (phase, self.ticks[phase]) == self.alarm:
            self._ring()
        self.ticks[phase] += 1

    def _ring(self):
        self.ringing = True
        print(json.dumps("now"), file=self.replies, flush=True)

    def _await_strike(self):
        if self.ringing:
            self.ringing = False
            sys.stdin.readline()

    def _audit(self, event, arguments):
        changing = event in ("os.rename", "os.remove", "shutil.rmtree") or (event == "open" and arguments[1] == "w")
        if changing and "/checkpoints/" in str(arguments[0]):
            self._tick("checkpointing")
            if self.alarm[0] == "checkpointing":  # It is over in a millisecond, so hold it still.
                self._await_strike()


def run(clock, *, address, source, folder, strategy, cache_format, output, alarm):
    clock.set(*alarm)
    folder = Path(folder)
    options = {"cache_dir": folder / "cache", "cache_format": cache_format, "address": address}
    with RayBackend({"parallelism": 8}, trainer={"strategy": strategy, "num_workers": 2}, **options) as backend:
        with clock.phase("preprocessing"):
            data = backend.preprocess(source, CONFIG)
            data = backend.append(data, feedline.read(source)[:600])
        with clock.phase("training"):
            trainer = backend.create_trainer(epochs=3, batch_size=256, checkpoint_every=7, seed=1)
            trainer.train(data.train, data.validation, save_path=folder / "run", resume=True)
        with clock.phase("prediction"):
            predictor = backend.create_predictor(trainer.get_model(), data.preprocessor)
            predictor.batch_predict(source, keep=["id"], output=folder / output)

    cache = Cache(folder / "cache")
    cache.prune()
    assert [entry.state for entry in cache.verify()] == ["complete"] * 2
    weights = torch.cat([tensor.flatten().double() for tensor in trainer.get_model().state_dict().values()])
    predictions = pq.read_table(folder / output).to_pydict()
    return {
        "result": {
            "digest": data.digest,
            "weights": xxhash.xxh3_64_hexdigest(weights.numpy().tobytes()),
            "predictions": xxhash.xxh3_64_hexdigest(json.dumps(predictions).encode()),
        },
        "ticks": clock.ticks,
        "restarts": json.loads((folder / "run" / "run.json").read_text())["restarts"],
        "resumed_from_step": trainer.resumed_from_step,
    }


def main(address):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    clock = Clock(replies)
    with ray_cluster.connect(address):  # Staying connected keeps Ray's workers, and their imports, for the next order.
        while order := sys.stdin.readline():
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            print(json.dumps(run(clock, address=address, **json.loads(order))), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
