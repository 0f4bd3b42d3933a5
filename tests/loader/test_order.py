import numpy as np
from hypothesis import given, strategies as st

from feedline.loader._order import EpochOrder, lane_count, share_positions

group_rows = st.lists(st.integers(1, 30), min_size=1, max_size=25).map(np.array)
orders = st.builds(
    lambda rows, *settings: (rows, EpochOrder.shuffled(rows, *settings)),
    group_rows,
    st.sampled_from([1, 2, 8, 64]),
    st.integers(0, 9),
    st.integers(0, 9),
)


@given(orders)
def test_an_epoch_holds_each_row_once_and_no_group_after_its_last_position(built):
    sizes, order = built
    positions = np.arange(sizes.sum())
    groups, rows = order.stored_rows(positions)
    assert sorted(zip(groups, rows, strict=True)) == [(g, row) for g, size in enumerate(sizes) for row in range(size)]
    assert (positions <= order.last_positions()[groups]).all()


@given(st.integers(1, 300), st.integers(1, 70), st.sampled_from([1, 4, 64]), st.integers(1, 20))
def test_shares_are_even_and_join_into_the_single_worker_s_batch(rows, batch_size, lanes, world_size):
    steps = np.arange(-(-rows // batch_size))

    def batches(rank, world_size):
        positions, sizes = share_positions(steps, batch_size, rows, lanes, rank, world_size)
        return np.split(positions, np.cumsum(sizes)[:-1])

    ranks = [batches(rank, world_size) for rank in range(world_size)]
    for step, whole, *shares in zip(steps, batches(0, 1), *ranks, strict=True):
        assert sorted(whole) == list(range(step * batch_size, min((step + 1) * batch_size, rows)))
        assert np.concatenate(shares).tolist() == whole.tolist()
        assert np.ptp([len(share) for share in shares]) <= 1


def test_workers_read_little_that_others_read():
    sizes = np.full(1500, 128)
    order = EpochOrder.shuffled(sizes, lane_count(1 << 20), seed=0, epoch=0)
    steps = np.arange(-(-order.rows // 1024))
    for workers in (2, 3, 7, 16):
        shares = (share_positions(steps, 1024, order.rows, order.lanes, rank, workers)[0] for rank in range(workers))
        assert sum(len(np.unique(order.locate(share)[0])) for share in shares) <= 1.25 * len(sizes)


def test_a_shuffle_favours_no_row():
    firsts = [EpochOrder.shuffled(np.array([5]), 1, 0, epoch).shuffle(0, 5)[0] for epoch in range(3000)]
    assert np.abs(np.bincount(firsts) / len(firsts) - 1 / 5).max() < 0.03


def test_a_batch_smaller_than_the_lanes_still_spans_the_data():
    groups, _ = EpochOrder.shuffled(np.full(4, 1000), 64, seed=0, epoch=0).locate(np.arange(4))
    assert sorted(groups) == [0, 1, 2, 3]


def test_the_order_is_pinned():
    """A checkpoint holds only an epoch and a step, so a new order would break every resume."""
    groups, rows = EpochOrder.shuffled(np.array([3, 3, 3, 3]), 2, seed=0, epoch=0).stored_rows(np.arange(12))
    assert (groups * 3 + rows).tolist() == [10, 5, 9, 3, 11, 4, 2, 6, 1, 8, 0, 7]
