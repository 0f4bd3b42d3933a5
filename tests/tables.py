"""Tables and configs that several test modules share."""

import numpy as np
import pandas as pd


def mixed_frame(rows, seed=0):
    """Numbers with gaps and a large offset, skewed categories, and a label that can be learned."""
    rng = np.random.default_rng(seed)
    size = rng.normal(0, 1, rows)
    kind = (rng.zipf(1.3, rows) - 1) % 500
    return pd.DataFrame(
        {
            "id": np.arange(rows) * 7,
            "size": np.where(rng.random(rows) < 0.1, np.nan, size),
            "clock": 1e9 + rng.integers(0, 1000, rows) / 8,
            "price": np.round(rng.lognormal(3, 1, rows), 2),
            "kind": pd.Series([f"k{value}" for value in range(500)])
            .take(kind)
            .mask(rng.random(rows) < 0.05)
            .to_numpy(),
            "flag": rng.choice(["yes", "no"], rows),
            "label": (size + np.sin(kind) + rng.normal(0, 0.3, rows) > 0).astype(int),
        }
    )


def feature(name, type, **preprocessing):
    return {"name": name, "type": type, "preprocessing": preprocessing}


def config(*inputs, outputs=(), **sections):
    return {"input_features": list(inputs), "output_features": list(outputs), **sections}


def split(**options):
    return {"split": options}


ALL_TRAIN = split(probabilities=[1, 0, 0])

MIXED = config(
    feature("size", "number", missing_value_strategy="fill_with_mean"),
    feature("clock", "number"),
    feature("price", "number", normalization="iq"),
    feature("kind", "category", most_common=50, missing_value_strategy="ffill"),
    feature("flag", "binary"),
    outputs=[feature("label", "binary")],
)


def parts(data):
    return data.train, data.validation, data.test


def row_ids(dataset):
    return dataset.to_arrow()["__row__"].to_numpy()


def tensor(data, name):
    """A feature's tensors from every part, in source order."""
    table = pd.concat([part.to_arrow().to_pandas() for part in parts(data)])
    return table.sort_values("__row__")[name].to_numpy()
