"""A small table with a column of every feature type, and the pictures and sounds that it needs."""

import datetime
import io

import numpy as np
import pandas as pd
import soundfile
from PIL import Image

WORDS = ["red", "green", "blue", "naïve", "東京", "cat", "dog", "7"]
CELLS = ["8928308280fffff", "85283473fffffff", "8a2a1072b59ffff"]


def picture(pixels, format="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).save(file, format, **options)
    return file.getvalue()


def sound(signal, rate=8000, format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, signal, rate, format=format)
    return file.getvalue()


def tone(hertz, seconds=0.2, rate=8000):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def every_type(folder, rows=60):
    """Returns a pandas frame and its config. Each input has a gap, and each is named after its type."""
    random = np.random.default_rng(0)
    for n in range(4):
        (folder / f"{n}.png").write_bytes(picture(random.integers(0, 256, (6 + n, 8, 3), np.uint8)))
        (folder / f"{n}.wav").write_bytes(sound(tone(300 * (n + 1), 0.05 * (n + 1))))

    def words():
        return random.choice(WORDS, random.integers(1, 6)).tolist()

    def numbers(size):
        return random.normal(size=size).round(3).tolist()

    makers = {
        "number": lambda: numbers(1)[0],
        "binary": lambda: str(random.choice(["yes", "no"])),
        "category": lambda: words()[0],
        "text": lambda: ", ".join(words()) + "!",
        "sequence": words,
        "set": words,
        "bag": words,
        "vector": lambda: numbers(3),
        "timeseries": lambda: numbers(random.integers(1, 7)),
        "date": lambda: datetime.datetime(2020, 1, 1) + datetime.timedelta(seconds=int(random.integers(10**8))),
        "h3": lambda: str(random.choice(CELLS)),
        "image": lambda: str(folder / f"{random.integers(4)}.png"),
        "audio": lambda: str(folder / f"{random.integers(4)}.wav"),
    }
    columns = {
        name: [None if row == 2 + 3 * gap else make() for row in range(rows)]
        for gap, (name, make) in enumerate(makers.items())
    }
    options = {"audio": {"audio_file_length_limit_in_s": 0.15, "num_filter_bands": 8}}
    config = {
        "input_features": [{"name": name, "type": name, "preprocessing": options.get(name, {})} for name in makers],
        "output_features": [{"name": "label", "type": "binary"}],
    }
    return pd.DataFrame(columns | {"label": random.random(rows) < 0.5}), config
