"""`backend.read`: the engine's frame, with the types that inference finds."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.testing import assert_frame_equal

ROWS = range(60)


def test_text_gets_its_types_alike_in_every_partition(backend, tmp_path):
    written = {
        "id": [str(2**53 + row) for row in ROWS],
        "zip": [f"{row % 7:05}" for row in ROWS],
        "price": [str(row) if row < 59 else "1.059,5" for row in ROWS],
        "rooms": [str(row) if row < 59 else "n/a" for row in ROWS],
        "paid": ["yes" if row % 3 else "no" for row in ROWS],
        "day": [f"{1 + row % 28:02}.03.2024" for row in ROWS],
        "sent": [f"2024-03-01T12:{row:02}:00+02:00" for row in ROWS],
    }
    pd.DataFrame(written).to_csv(tmp_path / "t.csv", sep=";", index=False)
    expected = {
        "id": [2**53 + row for row in ROWS],
        "zip": written["zip"],
        "price": [*ROWS[:-1], 1059.5],
        "rooms": pd.array([*ROWS[:-1], None], "Int64"),
        "paid": [bool(row % 3) for row in ROWS],
        "day": pd.to_datetime(written["day"], dayfirst=True).as_unit("us"),
        "sent": pd.to_datetime(written["sent"], utc=True).as_unit("us"),
    }
    engine, frame = backend.df_engine, backend.read(tmp_path / "t.csv")
    assert isinstance(frame, engine.df_lib.DataFrame)
    assert (len(engine.partitions(frame)) > 1) == engine.partitioned
    assert_frame_equal(engine.compute(frame), pd.DataFrame(expected), check_index_type=False)


def test_typed_columns_stay_as_they_are_and_options_apply(local, tmp_path):
    rows = {"flag": [0, 1, 0], "tags": [["a"], [], ["b"]], "kind": pa.array(["x", "y", "?"]).dictionary_encode()}
    pq.write_table(pa.table(rows), tmp_path / "t.parquet")
    frame = local.read(tmp_path / "t.parquet", na_values=["?"])
    assert frame["flag"].dtype == "int64"
    assert frame["tags"].map(list).tolist() == rows["tags"]
    assert frame["kind"].dropna().tolist() == ["x", "y"]
