import itertools
import threading

import pytest
import torch

from feedline.errors import ConfigError, DataError
from feedline.train import Dataset


def pair(item):
    return torch.tensor([item]), -item


def inputs(shard, batches):
    return [x.ravel().tolist() for x, _ in itertools.islice(shard, batches)]


@pytest.mark.parametrize("data", [range(5), lambda: (item for item in range(5))])
def test_shards_take_batches_in_turn_and_repeat(data):
    dataset = Dataset(data, batch_size=2, download_func=pair)
    dataset.set_num_shards(2)
    assert inputs(dataset.get_shard(0), 3) == [[0, 1], [4, 0], [3, 4]]
    assert inputs(dataset.get_shard(1), 3) == [[2, 3], [1, 2], [0, 1]]


def test_a_transform_changes_only_the_input():
    x, y = next(Dataset([pair(1), pair(2)], 2, transform=lambda x: x * 10).get_shard(0))
    assert (x.tolist(), y.tolist()) == ([[10], [20]], [-1, -2])


def test_an_endless_generator_is_shared_and_read_only_a_little_ahead():
    counter = itertools.count()
    dataset = Dataset((item for item in counter), batch_size=2, download_func=pair, max_concurrency=3)
    dataset.set_num_shards(2)
    steps = zip(dataset.get_shard(0), dataset.get_shard(1), strict=True)
    seen = [item for step in itertools.islice(steps, 50) for x, _ in step for item in x.ravel().tolist()]
    assert seen == list(range(200))
    assert next(counter) <= 200 + 2 * 4


@pytest.mark.parametrize("download_func", [None, lambda item: item])
def test_an_iterator_gives_what_it_has_and_then_says_how_to_repeat_it(download_func):
    shard = Dataset(map(pair, range(3)), 2, download_func).get_shard(0)
    assert inputs(shard, 2) == [[0, 1], [2]]
    with pytest.raises(DataError, match="pass a function"):
        next(shard)


def test_downloads_overlap_up_to_the_limit_and_keep_their_order():
    together, finished, threads = threading.Barrier(3, timeout=30), [threading.Event() for _ in range(7)], set()

    def download(item):
        threads.add(threading.get_ident())
        if item < 6:
            together.wait()
            if item % 3 < 2:  # Each three end in reverse.
                finished[item + 1].wait(30)
            finished[item].set()
        return pair(item)

    assert inputs(Dataset(range(99), 2, download, max_concurrency=3).get_shard(0), 3) == [[0, 1], [2, 3], [4, 5]]
    assert len(threads) == 3


def test_a_failed_download_names_its_item_without_secrets():
    def download(url):
        if "7" in url:
            raise OSError("gone")
        return pair(1)

    shard = Dataset([f"https://me:pw@host/{n}.png?sign=abc" for n in range(9)], 2, download).get_shard(0)
    assert len(inputs(shard, 3)) == 3
    with pytest.raises(DataError, match=r"'https://host/7\.png': OSError: gone") as caught:
        next(shard)
    assert isinstance(caught.value.__cause__, OSError)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Dataset([1]).get_shard(1), ConfigError, "no shard 1.*has 1 shard.*set_num_shards"),
        (lambda: Dataset([1]).get_shard(-1), ConfigError, "no shard -1"),
        (lambda: Dataset([1]).set_num_shards(0), ConfigError, "num_shards"),
        (lambda: Dataset([1], batch_size=0), ConfigError, "batch_size"),
        (lambda: Dataset(7), ConfigError, "iterable"),
        (lambda: next(Dataset([]).get_shard(0)), DataError, "no items"),
        (lambda: next(Dataset([torch.ones(1), torch.ones(2)]).get_shard(0)), DataError, "cannot be stacked"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.distributed
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_parallel_iterator_repeats(ray_session):
    from ray.util.iter import from_items

    dataset = Dataset(from_items(list(range(6)), num_shards=1), 4, pair)
    assert inputs(dataset.get_shard(0), 3) == [[0, 1, 2, 3], [4, 5, 0, 1], [2, 3, 4, 5]]
