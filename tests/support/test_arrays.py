import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from feedline._support.arrays import filled, present, take, validity


@pytest.mark.parametrize("kind", ["int8", "float64", "string", "dictionary"])
@given(st.lists(st.integers(-9, 9) | st.none(), min_size=1, max_size=40), st.data())
def test_they_agree_with_arrow_on_any_slice(kind, values, data):
    array = pa.array(values, pa.int8())
    array = array.dictionary_encode() if kind == "dictionary" else array.cast(kind)
    array = array[data.draw(st.integers(0, len(values) - 1)) :]
    indices = np.array(data.draw(st.lists(st.integers(0, len(array) - 1))), np.int64)
    assert take(array, indices).equals(array.take(indices))
    assert validity(array).tolist() == array.is_valid().to_pylist()
    assert present(array).tolist() == array.drop_null().to_pylist()
    if kind in ("int8", "float64"):
        assert filled(array, 77).tolist() == array.fill_null(77).to_pylist()
