"""The tables that the stored runs are trained on. Each is stored beside its run."""

import numpy as np
import pandas as pd

from tests.every_type import every_type


def with_every_type(scratch):
    """A frame and its config: an input of each type, with media as bytes, and an output of each kind."""
    frame, config = every_type(scratch, rows=50)
    for column in ("image", "audio"):
        frame[column] = [path and (scratch / path).read_bytes() for path in frame[column]]
    for kind in ("number", "category", "set", "sequence", "vector"):
        frame[f"next_{kind}"] = frame[kind].shift(-1).ffill()
        config["output_features"].append({"name": f"next_{kind}", "type": kind})
    return frame, config


def listings(rows=240):
    """Many of these columns can be read in more than one way, and a run must keep its own."""
    random = np.random.default_rng(0)
    price = random.normal(50, 10, rows).round(2)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "price": price,
            "views": np.where(random.random(rows) < 0.03, 999_999, random.integers(0, 90, rows)),
            "weight": np.where(random.random(rows) < 0.1, np.nan, random.lognormal(0, 3, rows).round(3)),
            "store_id": random.choice([104, 233, 310, 478, 555, 621], rows),
            "repairs": random.integers(0, 2, rows),
            "engine": [f"{size} CC" for size in random.integers(8, 30, rows) * 100],
            "opens": [f"{hour:02}:{minute:02}" for hour, minute in random.integers(0, (24, 60), (rows, 2))],
            "listed": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 400, rows), "D"),
            "colour": random.choice(["red", "green", "blue"], rows),
            "sold": np.where(price + random.normal(0, 5, rows) < 50, "yes", "no"),
        }
    )
