"""Stores an example of each format as this release writes it: `python -m tests.stored`.

Run it when a format's version changes. The examples of earlier releases stay, and must go on opening.
"""

import json
import shutil
from pathlib import Path

import pandas as pd

import feedline
from tests.stored.example import CONFIG, RECORDS, train

folder = Path(__file__).parent / f"release-{feedline.__version__}"
shutil.rmtree(folder, ignore_errors=True)
for cache_format in ("tfrecord", "parquet"):
    backend = feedline.LocalBackend({"parallelism": 1}, cache_dir=folder / "cache", cache_format=cache_format)
    data = backend.preprocess(pd.DataFrame(RECORDS), CONFIG)
train(data, folder / "run", steps=2)
expected = {
    "digest": data.digest,
    "train": data.train.to_arrow().to_pydict(),
    "order": [batch["__row__"].tolist() for batch in data.train.batches(4, seed=1)],
    "predictions": feedline.load(folder / "run").batch_predict(pd.DataFrame(RECORDS))["y_probability"].tolist(),
}
(folder / "expected.json").write_text(json.dumps(expected) + "\n")
