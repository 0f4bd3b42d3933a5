"""The clicks job: read; split 70/10/20; fit (mean fill, z-score, top 10,000 categories); encode; write, cold."""

import os

import numpy as np
import pyarrow.parquet as pq

from benchmarks import make_data
from benchmarks.make_data import CATEGORIES, NUMBERS

TOP = 10_000
ROWS = 2_000_000
ONLY_THE_TARGET = {"output_features": [{"name": "label"}]}


def source_of(shape="parquet", rows=ROWS):
    return make_data.warmed(_made(shape, rows))


def _made(shape, rows):
    match shape:
        case "csv":
            return make_data.clicks_csv(rows)
        case "small files":
            return make_data.clicks_in_small_files(rows, 10_000)
        case "wide":
            return make_data.wide_clicks(rows, 50)
    return make_data.clicks(rows)


def prepare(folder, **wanted):
    yield
    source_of(**wanted)
    yield


def config_of(columns=(*NUMBERS, *CATEGORIES)):
    fill = {"missing_value_strategy": "fill_with_mean", "normalization": "zscore"}
    return {
        "input_features": [{"name": n, "type": "number", "preprocessing": fill} for n in columns if n[0] == "n"]
        + [{"name": c, "type": "category", "preprocessing": {"most_common": TOP}} for c in columns if c[0] == "c"],
        "output_features": [{"name": "label", "type": "binary"}],
    }


def prepared(rows=ROWS):
    """Kept between runs, for the jobs that begin with prepared data."""
    from feedline import LocalBackend

    return LocalBackend(cache_dir=make_data.FOLDER / "cache").preprocess(source_of(rows=rows), config_of())


def started(backend, **options):
    """A backend whose workers are up and have imported Feedline: start-up is reported on its own."""
    import importlib
    import time

    import feedline

    def warm(_):
        importlib.import_module("feedline.backends")
        time.sleep(0.5)  # long enough that no worker can take two

    kind, _, engine = backend.partition("/")
    if engine == "distributed":
        from distributed import Client

        engine, cores = "", len(os.sched_getaffinity(0))
        options["address"] = Client(n_workers=cores, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    made = feedline.initialize_backend({"type": kind, "processor": engine or None, **options})
    made.df_engine.map(warm, range(made.df_engine.parallelism))
    return made


def feedline(folder, backend="local", shape="parquet", rows=ROWS, hit=False, inferred=False, **options):
    source = source_of(shape, rows)
    config = config_of(pq.read_schema(f"{source}/part-0.parquet").names) if shape == "wide" else config_of()
    config = ONLY_THE_TARGET if inferred else config
    running = started(backend, cache_dir=folder, **options)
    if hit:
        running.preprocess(source, config)
    yield
    data = running.preprocess(source, config)
    yield {"cells": rows * len(data.preprocessor.features)}
    assert data.from_cache == hit
    assert list(data.rows.values()) == [rows * 7 // 10, rows // 10, rows // 5]
    if shape != "wide":
        assert [each.type for each in data.preprocessor.features] == ["number"] * 13 + ["category"] * 26 + ["binary"]
        _check_first_rows(data, rows)
    running.shutdown()


def _check_first_rows(data, rows):
    first, metadata = next(data.train.scan(1000)), data.preprocessor.metadata
    raw = pq.read_table(f"{source_of(rows=rows)}/part-0000.parquet").take(first["__row__"]).to_pandas()
    assert np.allclose(first["n1"], ((raw["n1"] - metadata["n1"]["mean"]) / metadata["n1"]["std"]).fillna(0), atol=1e-5)
    index = {value: code for code, value in enumerate(metadata["c11"]["idx2str"])}
    assert len(index) == TOP + 1
    assert first["c11"].tolist() == [index.get(value, 0) for value in raw["c11"]]


def _check_rows(folder, rows=ROWS):
    assert sum(pq.read_metadata(file).num_rows for file in folder.rglob("*.parquet")) == rows


def polars(folder, shape="parquet", rows=ROWS):
    """In memory, with an inexact split and no checksums."""
    import polars as pl

    source = source_of(shape, rows)
    yield
    scan = pl.scan_csv(source) if shape == "csv" else pl.scan_parquet(f"{source}/*.parquet")
    frame = scan.with_row_index("row").with_columns(bucket=pl.col("row").hash(0) % 10).collect()
    number_names, category_names = ([name for name in frame.columns if name[0] == kind] for kind in "nc")
    train = frame.lazy().filter(pl.col("bucket") < 7)
    moments = train.select(
        [pl.col(number_names).mean().name.suffix("_m"), pl.col(number_names).std().name.suffix("_s")]
    )
    tops = [train.select(c).drop_nulls().group_by(c).len().top_k(TOP, by="len") for c in category_names]
    moments, *tops = pl.collect_all([moments, *tops])
    numbers = [
        ((pl.col(n) - moments[f"{n}_m"][0]) / moments[f"{n}_s"][0]).fill_null(0).cast(pl.Float32) for n in number_names
    ]
    codes = [
        (pl.col(c).cast(pl.Enum(top[c]), strict=False).to_physical().cast(pl.Int16) + 1).fill_null(0)
        for c, top in zip(category_names, tops, strict=True)
    ]
    write_buckets(frame.lazy().select("label", "bucket", *numbers, *codes).collect(), folder)
    yield
    _check_rows(folder, rows)


def write_buckets(encoded, folder):
    import polars as pl

    for part, (low, high) in enumerate([(0, 6), (7, 7), (8, 9)]):
        piece = encoded.filter(pl.col("bucket").is_between(low, high)).drop("bucket")
        piece.write_parquet(folder / f"{part}.parquet", compression="lz4")


def daft_reads(folder):
    """No more than reading the Parquet files into memory."""
    os.environ |= {"DO_NOT_TRACK": "true", "DAFT_ANALYTICS_ENABLED": "0", "DAFT_PROGRESS_BAR": "0"}
    import daft

    source = source_of()
    daft.from_pydict({"warm": [0]}).collect()
    yield
    frame = daft.read_parquet(source).collect()
    yield
    assert (frame.count_rows(), len(frame.column_names)) == (ROWS, 40)


def feedline_reads(folder):
    from feedline import read

    source = source_of()
    yield
    table = read(source)
    yield
    assert table.shape == (ROWS, 40)


def ray_data(folder):
    """Unshuffled and with uncapped vocabularies: its cheapest form."""
    from feedline._execution.ray_cluster import connect

    source, session = source_of(), connect("local")
    import ray.data
    from ray.data.preprocessors import Chain, OrdinalEncoder, SimpleImputer, StandardScaler

    ray.data.range(8).materialize()
    yield
    pieces = ray.data.read_parquet(source).split_proportionately([0.7, 0.1])
    chain = Chain(
        SimpleImputer(NUMBERS),
        SimpleImputer(CATEGORIES, strategy="constant", fill_value="?"),
        StandardScaler(NUMBERS),
        OrdinalEncoder(CATEGORIES),
    )
    chain.fit(pieces[0])
    for part, piece in enumerate(pieces):
        chain.transform(piece).write_parquet(f"{folder}/{part}")
    yield
    _check_rows(folder)
    session.close()


def ludwig(folder):
    from ludwig.api import LudwigModel

    source = source_of()
    model = LudwigModel(config_of(), backend={"type": "local", "cache_dir": str(folder)})
    yield
    parts = model.preprocess(dataset=source, data_format="parquet", skip_save_processed_input=False)
    yield
    assert sum(map(len, list(parts)[:3])) == ROWS
