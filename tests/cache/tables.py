"""A small table to cache, and ways to look at a cache folder."""

import numpy as np
import pandas as pd

from feedline import LocalBackend

CONFIG = {
    "input_features": [{"name": "x", "type": "number"}, {"name": "colour", "type": "category"}],
    "output_features": [{"name": "y", "type": "binary"}],
}
FORMATS = ("parquet", "tfrecord")


def frame(rows=300, seed=0):
    random = np.random.default_rng(seed)
    x, colour = random.normal(size=rows).round(3), random.choice(list("rgb"), rows)
    return pd.DataFrame({"x": x, "colour": colour, "y": x > 0})


def prepare(source, cache_dir, config=CONFIG, seed=42, **options):
    return LocalBackend(cache_dir=cache_dir, **options).preprocess(source, config, seed)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def training_file(cache_dir):
    (file,) = cache_dir.glob("*/*/train-*")
    return file


def flip_a_byte(file, position=None):
    data = bytearray(file.read_bytes())
    data[len(data) // 4 if position is None else position] ^= 1
    file.write_bytes(data)
