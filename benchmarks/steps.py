"""The clicks job with steps: a join by a key with 12,000 values, two derived columns and a filter."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.clicks import ROWS, config_of, source_of, started


def feedline(folder, rows=ROWS):
    import feedline.preprocessing.steps._sql  # noqa: F401 (imports are not timed)

    source = source_of(rows=rows)
    first = pq.read_table(f"{source}/part-0000.parquet").to_pandas()
    sites = first["c10"].dropna().unique()
    reach = np.arange(len(sites), dtype=float)
    pq.write_table(pa.table({"c10": sites, "n_reach": reach}), folder / "sites.parquet")
    config = config_of()
    config["input_features"] += config_of(["n_reach", "n_ratio", "c_band"])["input_features"]
    config["steps"] = [
        {"join": {"table": folder / "sites.parquet", "key": "c10"}},
        {"derive": {"n_ratio": "n1 / (n2 + 1)", "c_band": "CASE WHEN n3 > 10 THEN 'high' ELSE 'low' END"}},
        {"filter": "COALESCE(n0, 0) < 200"},
    ]
    backend = started("local", cache_dir=folder / "cache")
    yield
    data = backend.preprocess(source, config)
    yield
    # A filter that took many rows would pay for the other steps.
    assert 0 < data.dropped["filtered"] == rows - sum(data.rows.values()) < rows / 10
    batch = next(data.train.scan(1000))
    raw = first.take(batch["__row__"])
    assert not (raw["n0"] >= 200).any()
    expected = {"n_ratio": raw["n1"] / (raw["n2"] + 1), "n_reach": raw["c10"].map(dict(zip(sites, reach, strict=True)))}
    for name, values in expected.items():
        fitted = data.preprocessor.metadata[name]
        assert np.allclose(batch[name], ((values - fitted["mean"]) / fitted["std"]).fillna(0), atol=1e-4)
