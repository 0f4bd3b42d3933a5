import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from feedline._stats import _summaries
from feedline._stats._summaries import Counts, Extent, Moments, merged, quantiles
from feedline._support.hashing import derive_key, hash_text, keyed_hash

floats = st.floats(-1e12, 1e12) | st.none()
words = st.sampled_from(["a", "b", "c", "dd", "é", None])


def merge_somehow(summaries, random):
    summaries = list(summaries)
    while len(summaries) > 1:
        random.shuffle(summaries)
        count = random.randint(2, len(summaries))
        summaries[:count] = [merged(summaries[:count])]
    return summaries[0]


@pytest.mark.parametrize(
    ("summary", "values", "kind", "result"),
    [
        (Moments, floats, pa.float64(), lambda moments: moments),
        (Extent, floats, pa.float64(), lambda extent: extent),
        (Counts, words, pa.string(), lambda c: ([each.tolist() for each in c.most_common()], c.missing, c.total)),
    ],
)
@given(data=st.data(), random=st.randoms())
def test_no_merge_order_changes_a_summary(summary, values, kind, result, data, random):
    blocks = data.draw(st.lists(st.lists(values, max_size=8), min_size=1, max_size=8))
    summaries = [summary.of(pa.array(block, kind)) for block in blocks]
    assert result(merge_somehow(summaries, random)) == result(merged(summaries))


@pytest.mark.parametrize("offset", [0, 1e9, -1e12])
@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_moments_match_numpy(offset, scale):
    values = offset + np.random.default_rng(0).normal(0, 3, 10_000)
    moments = merged([Moments.of(block * scale) for block in np.array_split(values, 7)])
    scaled = (values * scale).astype(np.longdouble)
    assert moments.mean == pytest.approx(float(scaled.mean()), rel=1e-13, abs=0)
    assert moments.std == pytest.approx(float(scaled.std(ddof=1)), rel=1e-12, abs=0)


def test_moments_count_what_they_leave_out():
    moments = Moments.of(pa.array([1.0, None, math.inf, 3.0, -math.inf]))
    assert (moments.count, moments.missing, moments.infinite, moments.mean) == (2, 1, 2, 2.0)
    assert moments.extent == Extent(1.0, 3.0)
    assert Moments.of(np.full(1000, 0.1)).std == 0


@given(st.lists(st.lists(words, max_size=20), min_size=1, max_size=5), st.integers(1, 4), st.integers(1, 3))
def test_counts_scattered_by_value_keep_the_true_most_common(blocks, limit, buckets):
    scattered = [Counts.of(pa.array(block, pa.string()), limit).scatter(buckets) for block in blocks]
    counts = merged([merged(shares).trim() for shares in zip(*scattered, strict=True)])
    true = Counter(word for block in blocks for word in block if word)
    values, sizes = counts.most_common()
    assert (
        list(zip(values.to_pylist(), sizes, strict=True)) == sorted(true.items(), key=lambda p: (-p[1], p[0]))[:limit]
    )
    assert counts.total == true.total()


@given(st.lists(st.floats(-1e300, 1e300) | st.sampled_from([0.0, -0.0, 1.0]), min_size=1, max_size=40), st.booleans())
def test_quantiles_are_exact(values, refine):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_summaries, "_FEW_CANDIDATES", 0 if refine else 100)
        passes, summary = quantiles((0, 0.25, 0.5, 0.75, 1), len(values)), None
        with pytest.raises(StopIteration) as finished:  # noqa: PT012
            while True:
                summarize = passes.send(summary)
                summary = merged([summarize(pa.array(values[start::3], pa.float64())) for start in range(3)])
    assert finished.value.value == np.quantile(values, (0, 0.25, 0.5, 0.75, 1)).tolist()


def test_hashes_are_pinned():
    """Stored splits, epoch orders and hashed categories all rest on these bits."""
    assert keyed_hash(np.array([1, 2]), 0).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]  # SplitMix64's own
    assert derive_key("split", 42) == 6670377259972664380
    assert hash_text(pa.array(["skipped", "ab", "ba", ""])[1:]).tolist() == [
        17042912386927918059,
        4351704522756971085,
        2278928276741499111,
    ]
