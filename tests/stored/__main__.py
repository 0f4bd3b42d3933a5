"""Stores what this release writes and offers, for every later one to be tested against: `python -m tests.stored`.

Run it once for each release. It only adds: what a folder already holds is never made again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import feedline
from tests.stored import tables
from tests.stored.example import CONFIG, RECORDS, train
from tests.stored.programs import programs
from tests.stored.surface import surface


def store_formats(expected):
    folder = expected.parent
    for cache_format in ("tfrecord", "parquet"):
        backend = feedline.LocalBackend({"parallelism": 1}, cache_dir=folder / "cache", cache_format=cache_format)
        data = backend.preprocess(pd.DataFrame(RECORDS), CONFIG)
    train(data, folder / "run", steps=2)
    values = {
        "digest": data.digest,
        "train": data.train.to_arrow().to_pydict(),
        "order": [batch["__row__"].tolist() for batch in data.train.batches(4, seed=1)],
        "predictions": feedline.load(folder / "run").batch_predict(pd.DataFrame(RECORDS))["y_probability"].tolist(),
    }
    expected.write_text(json.dumps(values) + "\n")


def store_inferred(folder):
    """A run from the command line, its predictions, and its predictions once it has been resumed for an epoch."""
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch, "work")

        def command(*words):
            words = [sys.executable, "-m", "feedline", *words, "--cache-dir", Path(scratch, "cache")]
            subprocess.run(words, cwd=work, check=True)

        work.mkdir()
        tables.listings().to_csv(work / "table.csv", index=False)
        command("train", "table.csv", "--target", "sold", "--out", "run", "--epochs", "2")
        *older, _ = sorted((work / "run" / "checkpoints").iterdir(), key=lambda each: int(each.name.split("-")[1]))
        for checkpoint in older:
            shutil.rmtree(checkpoint)
        command("predict", "run", "table.csv", "--out", "predictions.parquet")
        shutil.copytree(work, folder)
        command("train", "table.csv", "--target", "sold", "--out", "run", "--epochs", "3", "--resume")
        command("predict", "run", "table.csv", "--out", folder / "resumed.parquet")


def store_every_type(folder):
    """The same from Python, for a run with a feature of every type."""
    with tempfile.TemporaryDirectory() as scratch:
        frame, config = tables.with_every_type(Path(scratch))
        folder.mkdir()
        frame.to_parquet(source := folder / "table.parquet")
        (folder / "config.json").write_text(json.dumps(config) + "\n")
        data = feedline.LocalBackend(cache_dir=Path(scratch, "cache")).preprocess(source, config)
        train(data, folder / "run", steps=4, rate=0.01)
        feedline.load(folder / "run").batch_predict(source, output=folder / "predictions.parquet")
        train(data, resumed := shutil.copytree(folder / "run", Path(scratch, "run")), steps=6, rate=0.01, resume=True)
        feedline.load(resumed).batch_predict(source, output=folder / "resumed.parquet")


def store_entries(make, file):
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(make().items())]
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


release = Path(__file__).parent / f"release-{feedline.__version__}"
for name, store in {
    "expected.json": store_formats,
    "inferred": store_inferred,
    "every-type": store_every_type,
    "surface.json": partial(store_entries, surface),
    "programs.json": partial(store_entries, partial(programs, Path(feedline.__file__).parents[1])),
}.items():
    if not (release / name).exists():
        store(release / name)
