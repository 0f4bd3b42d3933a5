import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from feedline.errors import ConfigError, DataError
from feedline.loader import Shard, _sharing, _tables, share
from tests.train.problem import ROWS, prepare

pytestmark = [pytest.mark.distributed, pytest.mark.usefixtures("ray_session")]


def frame(rows=1001):
    return pd.DataFrame({"id": np.arange(rows), "x": np.arange(rows) / 4, "word": [f"w{i % 7}" for i in range(rows)]})


def shards(table, workers):
    return [Shard(table, rank, workers) for rank in range(workers)]


def ids(shard, batch_size, column="id", **options):
    return [batch[column].tolist() for batch in shard.iter_batches(batch_size, "numpy", **options)]


def epoch(shard, number):
    return next(shard.iter_epochs(start_epoch=number))


@pytest.fixture
def _small_pieces(monkeypatch):
    monkeypatch.setattr(_sharing, "_PIECE_BYTES", 2000)
    monkeypatch.setattr(_tables, "_RUN_BYTES", 3000)
    monkeypatch.setattr(_tables, "_GROUP_BYTES", 64)


@pytest.mark.usefixtures("_small_pieces")
@pytest.mark.parametrize(
    ("rows", "workers", "batch_size"), [(1001, 2, 100), (1001, 3, 32), (3001, 17, 8), (9, 2, 4), (7, 3, 2), (3, 3, 5)]
)
def test_every_row_comes_once_in_equal_steps(rows, workers, batch_size):
    with share(frame(rows)) as table:
        for group in (shards(table, workers), [epoch(shard, 1) for shard in shards(table, workers)]):
            seen = [ids(shard, batch_size) for shard in group]
            assert sorted(row for own in seen for batch in own for row in batch) == list(range(rows))
            assert {len(own) for own in seen} == {table.steps(batch_size * workers)}
            assert all(0 < len(batch) <= batch_size for own in seen for batch in own)
            for shard, own in zip(group, seen, strict=True):
                assert [row["id"] for row in shard.iter_rows()] == [row for batch in own for row in batch]
                assert shard.count() == sum(map(len, own))
                assert list(map(len, ids(shard, batch_size, drop_last=True))) == [batch_size] * (
                    rows // workers // batch_size
                )


@pytest.mark.usefixtures("_small_pieces")
def test_steps_hold_the_same_rows_for_any_number_of_workers(tmp_path):
    data = prepare(tmp_path)
    for source, column in ((frame(3001), "id"), (data.train, "__row__")):
        with share(source) as table:
            alone = [sorted(batch) for batch in ids(epoch(Shard(table, 0, 1), 2), 96, column)]
            assert alone != [sorted(batch) for batch in ids(epoch(Shard(table, 0, 1), 3), 96, column)]
            assert max(alone[0]) - min(alone[0]) > len(table) / 2
            for workers in (2, 3):
                dealt = zip(
                    *(ids(epoch(shard, 2), 96 // workers, column) for shard in shards(table, workers)), strict=True
                )
                assert [sorted(np.concatenate(step)) for step in dealt] == alone
                split = zip(
                    *(table.read(table.order((0, 2)), range(table.steps(96)), 96, r, workers) for r in range(workers)),
                    strict=True,
                )
                assert [sorted(pa.concat_tables(step)[column].to_pylist()) for step in split] == alone
            scanned = pa.concat_tables(batch for rank in range(3) for batch in table.scan(64, rank, 3))
            assert scanned[column].to_pylist() == list(range(len(table)))
    assert len(table) == ROWS


@pytest.mark.parametrize(("rows", "batch_size"), [(2, 5), (7, 1)])
def test_batches_that_cannot_be_evened_out_are_refused_on_every_rank(rows, batch_size):
    with share(frame(rows)) as table:
        for shard in shards(table, 3):
            with pytest.raises(DataError, match="drop_last"):
                shard.iter_batches(batch_size)
            assert len(ids(shard, batch_size, drop_last=True)) == rows // 3 // batch_size


def test_every_kind_of_source_gives_the_same_batches(tmp_path):
    import dask.dataframe as dd
    import ray.data

    rows = frame()
    rows.to_csv(tmp_path / "rows.csv", index=False)
    rows.to_parquet(tmp_path / "rows.parquet")
    blocks = ray.data.from_pandas([rows[:10], rows[10:10], rows[10:]])
    with share(rows) as table:
        expected = list(epoch(Shard(table, 1, 2), 0).iter_rows())
    for source in (tmp_path / "rows.csv", str(tmp_path / "rows.parquet"), dd.from_pandas(rows, 7), blocks):
        with share(source) as table:
            assert list(epoch(Shard(table, 1, 2), 0).iter_rows()) == expected


def test_text_becomes_what_its_author_meant(tmp_path):
    lines = [f"{row};1,50;True;{row};{row}" for row in range(1500)] + ["1500;NA;false;007;many"]
    (tmp_path / "a.csv").write_text("\n".join(["id;price;sold;code;size", *lines]))
    with share(tmp_path / "a.csv") as table:
        first, *_, last = Shard(table, 0, 1).iter_rows()
    assert first == {"id": 0, "price": 1.5, "sold": True, "code": "0", "size": "0"}
    assert last == {"id": 1500, "price": None, "sold": False, "code": "007", "size": "many"}


def test_formats_and_tensors():
    import ray.data

    with share(frame(10)) as table:
        shard = Shard(table, 1, 2)
        pd.testing.assert_frame_equal(list(shard.iter_batches(3))[1], frame(10)[7::2].reset_index(drop=True))
        assert next(shard.iter_batches(None, "pyarrow"))["id"].to_pylist() == [1, 3, 5, 7, 9]
        batches = shard.to_torch(
            label_column="x",
            feature_columns=["id", "x"],
            label_column_dtype=torch.float16,
            feature_column_dtypes=[torch.float32, torch.float32],
            batch_size=2,
        )
        assert len(batches) == len(list(batches)) == len(list(batches)) == 3
        expected = torch.tensor([[1, 0.25], [3, 0.75]]), torch.tensor([[0.25], [0.75]], dtype=torch.float16)
        torch.testing.assert_close(next(iter(batches)), expected)
        (features, label), *_ = shard.to_torch(
            label_column="id", feature_columns={"a": ["x"]}, unsqueeze_label_tensor=False
        )
        assert (features["a"].tolist(), label.tolist()) == ([[0.25]], [1])
        with pytest.raises(DataError, match="'word' holds"):
            list(shard.to_torch(label_column="x"))
        with pytest.raises(DataError, match="Did you mean 'word'"):
            shard.to_torch(label_column="wrod")
        with pytest.raises(ConfigError, match="batch_format"):
            shard.iter_batches(2, "torch")
    images = np.arange(60.0).reshape(5, 3, 4)
    with share(ray.data.from_numpy(images)) as table:
        np.testing.assert_array_equal(next(Shard(table, 0, 2).iter_batches(9, "numpy"))["data"], images[::2])
