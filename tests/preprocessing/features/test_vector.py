import numpy as np
import pyarrow as pa
import pytest

from feedline.errors import ConfigError, DataError
from tests.fitting import fitted, tensors

NUMBERS = [0.1, -2.0, 3e-5]


@pytest.mark.parametrize(
    "values",
    [
        [NUMBERS, None],
        pa.array([NUMBERS, None], pa.list_(pa.float32(), 3)),
        pa.array([[9.0], NUMBERS, []], pa.large_list(pa.float64()))[1:],
        ["0.1 -2  3e-5", ""],
        [str(NUMBERS), "[]"],
        [str(np.array(NUMBERS)), None],
        ["{0.1,-2,0.00003}", None],
        ["0.1; -2; 3e-5", " "],
    ],
)
def test_every_spelling_gives_the_same_tensor(values):
    np.testing.assert_array_equal(tensors(fitted("vector", values), values), np.float32([NUMBERS, [0, 0, 0]]))


def test_rows_may_differ_in_their_separators():
    assert tensors(fitted("vector", ["1 2"]), ["1 2", "3, 4", None]).tolist() == [[1, 2], [3, 4], [0, 0]]


def test_gaps_within_a_row_are_filled_and_counted():
    values = ["1 nan", "inf 2", "3,", None]
    feature = fitted("vector", values, fill_value="7 8")
    assert tensors(feature, values).tolist() == [[1, 0], [0, 2], [3, 0], [7, 8]]
    assert "3 missing or infinite" in feature.concerns()[0]


def test_bad_vectors_are_refused():
    with pytest.raises(DataError, match="some have 2 numbers and some 3"):
        fitted("vector", ["1 2", "1 2 3"])
    with pytest.raises(DataError, match="3 is the size of this vector, which should be 2") as caught:
        fitted("vector", ["1 2", "1 2 3"], vector_size=2)
    assert caught.value.positions.tolist() == [1]
    with pytest.raises(DataError, match="holds 'x', which is not a number") as caught:
        fitted("vector", ["1 2", None, "3 x"])
    assert caught.value.positions.tolist() == [2]
    with pytest.raises(DataError, match="not a number"):
        fitted("vector", ["1,5 2,5"])
    with pytest.raises(ConfigError, match="fill_value"):
        tensors(fitted("vector", ["1 2"], fill_value="1"), [None])


def test_time_series_are_padded_and_cut():
    values = ["1 2 3 4", "5", None]
    assert tensors(fitted("timeseries", values), values).tolist() == [[1, 2, 3, 4], [5, 0, 0, 0], [0, 0, 0, 0]]
    feature = fitted("timeseries", values, timeseries_length_limit=2, padding="left", padding_value=-1)
    assert tensors(feature, values).tolist() == [[1, 2], [-1, 5], [-1, -1]]
