"""What inferring the types adds to preparing a table, on the shapes where it costs most."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.clicks import ONLY_THE_TARGET, config_of, started

_KEYS = 700_000


def _wide(random, columns):
    return {f"n{index}": random.normal(size=400) for index in range(columns)}


def _keyed(random):
    """A third of the rows have a few common keys, or the column would be left out as an id."""
    rows = 2_000_000
    keys = np.where(random.random(rows) < 1 / 3, random.integers(100, size=rows), np.arange(rows) % _KEYS)
    names = pc.binary_join_element_wise("key-", pa.array(keys).cast(pa.string()), "")
    return {"c0": names, "n0": random.normal(size=rows)}


def feedline(folder, inferred, columns=None):
    """`columns` of 400 numbers, or else 2 million rows with a key of 700,000 values."""
    random = np.random.default_rng(0)
    inputs = _wide(random, columns) if columns else _keyed(random)
    rows = len(inputs["n0"])
    pq.write_table(pa.table({"label": random.integers(2, size=rows), **inputs}), folder / "table.parquet")
    backend, declared = started("local", cache_dir=folder / "cache"), config_of(inputs)
    yield
    data = backend.preprocess(folder / "table.parquet", ONLY_THE_TARGET if inferred else declared)
    yield
    types = {each["name"]: each["type"] for each in declared["input_features"]}
    assert {each.name: each.type for each in data.preprocessor.inputs} == types
    assert sum(data.rows.values()) == rows
