import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import feedline
from feedline.errors import ConfigError
from tests.tables import ALL_TRAIN, MIXED, config, feature, mixed_frame


def sorted_by_label(rows, folder, width=1):
    frame = pd.DataFrame({"x": np.arange(rows, dtype=float), "y": np.arange(rows) >= rows / 2})
    inputs = [feature(f"x{copy}", "number", normalization=None) | {"column": "x"} for copy in range(width)]
    settings = config(*inputs, outputs=[feature("y", "binary")], preprocessing=ALL_TRAIN)
    return feedline.LocalBackend(cache_dir=folder).preprocess(frame, settings).train


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return sorted_by_label(1001, tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    dataset = sorted_by_label(270_001, tmp_path_factory.mktemp("large"), width=30)
    assert len(dataset.stored.group_rows) > 30
    return dataset


def rows(batches):
    return [batch["__row__"].tolist() for batch in batches]


@pytest.mark.parametrize(("size", "batch_size"), [("small", 100), ("large", 4099)])
def test_every_row_once_and_the_same_batches_for_any_workers(request, size, batch_size):
    dataset = request.getfixturevalue(size)
    whole = list(dataset.batches(batch_size, seed=3, epoch=1))
    assert np.array_equal(np.sort(np.concatenate(rows(whole))), np.arange(len(dataset)))
    assert all(np.array_equal(batch["x0"], batch["__row__"]) for batch in whole)
    for workers in (2, 3, 17):
        ranks = [
            rows(dataset.batches(batch_size, seed=3, epoch=1, rank=rank, world_size=workers)) for rank in range(workers)
        ]
        assert [[row for share in shares for row in share] for shares in zip(*ranks, strict=True)] == rows(whole)


def test_two_rows_on_three_workers(tmp_path):
    dataset = sorted_by_label(2, tmp_path)
    shares = [list(dataset.batches(100, rank=rank, world_size=3)) for rank in range(3)]
    assert [[len(batch["x0"]) for batch in share] for share in shares] == [[1], [1], [0]]


def test_a_sorted_file_gives_mixed_batches_from_the_first_step(small, large):
    for dataset in (small, large):
        assert 0.1 < next(dataset.batches(256))["y"].mean() < 0.9


def test_seed_and_epoch_decide_the_order_and_a_step_is_all_the_state(large):
    first = rows(large.batches(5000))
    assert rows(pickle.loads(pickle.dumps(large)).batches(5000, start_step=41)) == first[41:]
    assert first[0] not in (rows(large.batches(5000, **other))[0] for other in ({"epoch": 1}, {"seed": 1}))
    assert list(large.batches(5000, start_step=len(first))) == []


def test_unshuffled_rows_come_in_source_order(large):
    expected = np.arange(len(large))
    assert np.array_equal(np.concatenate(rows(large.batches(7000, shuffle=False))), expected)
    assert np.array_equal(np.concatenate([row for r in range(3) for row in rows(large.scan(7000, r, 3))]), expected)


def test_types_and_empty_parts(local):
    data = local.preprocess(mixed_frame(50), MIXED | {"preprocessing": ALL_TRAIN})
    batch = next(data.train.batches(8))
    assert {name: (array.dtype.name, array.shape) for name, array in batch.items()} == {
        **dict.fromkeys(("size", "clock", "price", "flag", "label"), ("float32", (8,))),
        **dict.fromkeys(("kind", "__row__"), ("int64", (8,))),
    }
    assert (len(data.test), list(data.test.batches(8))) == (0, [])
    assert data.test.to_arrow().schema == data.train.to_arrow().schema
    assert "50 train" in data._repr_html_()


@pytest.mark.parametrize("wrong", [{"batch_size": 0}, {"rank": 2, "world_size": 2}, {"start_step": -1}])
def test_bad_arguments_are_refused_at_once(small, wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        small.batches(**{"batch_size": 8} | wrong)


def test_the_batcher(small):
    with small.initialize_batcher(100, random_seed=4) as batcher:
        for epoch in range(2):
            batcher.set_epoch(epoch)
            seen = []
            while not batcher.last_batch():
                seen.append(batcher.next_batch())
            assert len(seen) == batcher.steps_per_epoch == 11
            assert rows(seen) == rows(small.batches(100, seed=4, epoch=epoch))


def test_torch_batches_resume_from_their_state(small):
    batches = small.to_torch(100, epoch=2)
    running = iter(torch.utils.data.DataLoader(batches, batch_size=None))
    seen = [next(running) for _ in range(4)]
    resumed = small.to_torch(100)
    resumed.load_state_dict(batches.state_dict())
    assert isinstance(seen[0]["y"], torch.Tensor)
    assert rows([*seen, *resumed]) == rows(small.batches(100, epoch=2))
