import numpy as np
from hypothesis import given, settings, strategies as st

from feedline.split._shares import block_quotas, class_sizes, part_sizes

shares = st.lists(st.integers(0, 20), min_size=3, max_size=3).filter(any).map(lambda w: [each / sum(w) for each in w])


def test_part_sizes_are_pinned():
    usual = (0.7, 0.1, 0.2)
    assert [part_sizes(rows, usual) for rows in (1, 2, 3, 100, 1001)] == [
        [1, 0, 0],
        [2, 0, 0],
        [1, 1, 1],
        [70, 10, 20],
        [701, 100, 200],
    ]


@given(st.integers(3, 10**11), shares)
def test_sizes_add_up_and_only_a_zero_share_is_empty(rows, probabilities):
    sizes = part_sizes(rows, probabilities)
    assert sum(sizes) == rows
    assert [size > 0 for size in sizes] == [share > 0 for share in probabilities]


@given(st.lists(st.integers(0, 5) | st.integers(0, 2**34), min_size=1, max_size=12), shares)
def test_quotas_fill_each_block_and_reach_the_totals(sizes, probabilities):
    totals = part_sizes(sum(sizes), probabilities)
    quotas = block_quotas(sizes, totals)
    assert quotas.min() >= 0
    assert quotas.sum(axis=1).tolist() == sizes
    assert quotas.sum(axis=0).tolist() == totals


@settings(max_examples=300)
@given(st.lists(st.integers(2, 40), min_size=1, max_size=30), shares)
def test_classes_are_within_a_row_and_totals_exact(counts, probabilities):
    counts = np.array(counts)
    sizes = class_sizes(counts, probabilities, np.arange(len(counts)))
    assert sizes.sum(axis=1).tolist() == counts.tolist()
    assert np.abs(sizes - counts[:, None] * probabilities).max() <= 1 + 1e-9
    if all(share == 0 or share * counts.sum() >= 1 for share in probabilities):
        assert sizes.sum(axis=0).tolist() == part_sizes(counts.sum(), probabilities)


def test_one_row_classes_train_even_at_the_totals_expense():
    sizes = class_sizes(np.array([1] * 9 + [10]), (0.5, 0.2, 0.3), np.arange(10))
    assert sizes[:9].tolist() == [[1, 0, 0]] * 9
    assert np.abs(sizes[9] - [5, 2, 3]).max() <= 1
