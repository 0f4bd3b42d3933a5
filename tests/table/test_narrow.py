import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from feedline._table._narrow import narrowed, widened


@given(st.lists(st.floats() | st.floats(width=32) | st.none(), max_size=5))
def test_floats_come_back_bit_for_bit(tail):
    values = pa.array([1.5] * 70 + tail, pa.float64())
    back = widened(*narrowed("x", values))
    assert back.type == values.type
    assert back.is_null().equals(values.is_null())
    assert back.drop_null().to_numpy().tobytes() == values.drop_null().to_numpy().tobytes()


@pytest.mark.parametrize(("size", "bits"), [(128, 8), (129, 16), (32_768, 16), (32_769, 32)])
def test_labels_take_the_smallest_indices_that_reach_them(size, bits):
    labels = pa.array(np.arange(size + 1), mask=np.arange(size + 1) == 3).cast(pa.string()).dictionary_encode()
    field, narrow = narrowed("x", labels)
    assert narrow.type.index_type.bit_width == bits
    assert widened(field, narrow).equals(labels)


def test_a_column_that_was_narrow_already_stays_so():
    assert widened(*narrowed("x", pa.array([0.5], pa.float32()))).type == pa.float32()
