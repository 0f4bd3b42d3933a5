"""The growth job: append a thirtieth more clicks to prepared data."""

import pyarrow.parquet as pq

from benchmarks import make_data
from benchmarks.clicks import ROWS, config_of, source_of, started


def feedline(folder, rows=ROWS):
    source, added = source_of(rows=rows), rows // 30
    new = folder / "new.parquet"
    pq.write_table(pq.read_table(make_data.clicks(rows) / "part-0000.parquet")[:added], new)
    backend = started("local", cache_dir=folder / "cache")
    old = backend.preprocess(source, config_of())
    yield
    grown = backend.append(old, new)
    yield
    assert not grown.from_cache
    assert sum(grown.rows.values()) == rows + added
    assert grown.test.to_arrow()[: len(old.test)] == old.test.to_arrow()
