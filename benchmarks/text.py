"""The text job: split a million messages, cut them at spaces and punctuation, keep 20,000 words, pad to 64, write."""

import pyarrow.parquet as pq

from benchmarks import make_data
from benchmarks.clicks import started, write_buckets

ROWS, WORDS, LENGTH = 1_000_000, 20_000, 64
_EOS, _SOS, _PAD, _UNK = range(4)


def feedline(folder):
    options = {"tokenizer": "space_punct", "most_common": WORDS, "sequence_length": LENGTH, "lowercase": False}
    config = {
        "input_features": [{"name": "text", "type": "text", "preprocessing": options}],
        "output_features": [{"name": "label", "type": "binary"}],
    }
    source, backend = make_data.warmed(make_data.messages(ROWS)), started("local", cache_dir=folder)
    yield
    data = backend.preprocess(source, config)
    yield
    first = next(data.train.scan(1))
    words = [data.preprocessor.metadata["text"]["idx2str"][token] for token in first["text"][0] if token > _UNK]
    assert (sum(data.rows.values()), first["text"].shape) == (ROWS, (1, LENGTH))
    assert words
    assert all(
        word in pq.read_table(f"{source}/part-0000.parquet")["text"][first["__row__"][0]].as_py() for word in words
    )


def polars(folder):
    import polars as pl

    source = make_data.warmed(make_data.messages(ROWS))
    yield
    frame = (
        pl.scan_parquet(f"{source}/*.parquet")
        .with_row_index("row")
        .select("label", bucket=pl.col("row").hash(0) % 10, tokens=pl.col("text").str.extract_all(r"\w+|[^\w\s]"))
        .collect()
    )
    counts = frame.lazy().filter(pl.col("bucket") < 7).select(pl.col("tokens").explode()).group_by("tokens").len()
    words = pl.Enum(counts.top_k(WORDS, by="len").collect()["tokens"])
    codes = (pl.element().cast(words, strict=False).to_physical().cast(pl.Int16) + 4).fill_null(_UNK)
    ends = pl.lit([_EOS] + [_PAD] * LENGTH, pl.List(pl.Int16))
    ids = pl.concat_list(pl.lit(_SOS, pl.Int16), pl.col("tokens").list.eval(codes), ends)
    write_buckets(frame.select("label", "bucket", text=ids.list.head(LENGTH).list.to_array(LENGTH)), folder)
    yield
    assert sum(pq.read_metadata(file).num_rows for file in folder.iterdir()) == ROWS
