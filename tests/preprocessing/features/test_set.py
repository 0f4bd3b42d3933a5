import numpy as np

from tests.fitting import fitted, tensors

ROWS = ["a a a b", "b c", None]


def test_a_bag_counts_tokens():
    feature = fitted("bag", ROWS)
    assert feature.metadata["idx2str"] == ["<UNK>", "a", "b", "c"]
    assert tensors(feature, ["c a c x y", None]).tolist() == [[2, 1, 0, 2], [0, 0, 0, 0]]


def test_a_set_counts_a_token_once_a_row():
    feature = fitted("set", ROWS)
    assert feature.metadata["idx2str"] == ["<UNK>", "b", "a", "c"]
    assert tensors(feature, [["c", "c", "x"], [], None]).tolist() == [[1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]]


def test_a_wide_set_comes_back_from_its_bits():
    words = [f"w{n:03}" for n in range(300)]
    feature = fitted("set", [words])
    rows = [words[::7], [], words[-1:]]
    assert feature.decode(tensors(feature, rows) > 0).to_pylist() == rows


def test_options():
    feature = fitted(
        "set", ["New York, Oslo", "oslo"], tokenizer="comma", lowercase=True, most_common=1, fill_value="Oslo"
    )
    np.testing.assert_array_equal(tensors(feature, ["new york", None]), [[1, 0], [0, 1]])
