"""Quicker forms of Arrow's kernels. Over nulls it goes bit by bit, at half the speed of NumPy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# glibc gives memory back to the system, to be faulted in again, in amounts over twice the largest block that it has
# seen freed. Freeing this one, which is never touched, lets our megabyte temporaries be reused instead.
np.empty(16 << 20, np.uint8)


def validity(array: pa.Array) -> np.ndarray:
    """Which values are not null."""
    bitmap = array.buffers()[0]
    if bitmap is None:
        return np.full(len(array), not array.null_count)
    bits = np.unpackbits(
        np.frombuffer(bitmap, np.uint8)[array.offset // 8 :], count=array.offset % 8 + len(array), bitorder="little"
    )
    return bits[array.offset % 8 :].view(bool)


def present(array: pa.Array) -> np.ndarray:
    """The values that are not null."""
    if array.null_count and _is_numeric(array):
        return _values(array)[validity(array)]
    return array.drop_null().to_numpy(zero_copy_only=False)


def filled(numbers: pa.Array, value: float) -> np.ndarray:
    """The numbers, with `value` for the nulls. It must fit their type."""
    if not numbers.null_count:
        return numbers.to_numpy()
    values = _values(numbers).copy()
    values[np.flatnonzero(~validity(numbers))] = value
    return values


def looked_up(table: np.ndarray, indices: pa.Array, missing: float) -> np.ndarray:
    """The table's values at `indices`, and `missing` for the nulls."""
    if not len(table):
        return np.full(len(indices), missing, table.dtype)
    values = table.take(_values(indices), mode="clip")
    if indices.null_count:
        values[np.flatnonzero(~validity(indices))] = missing
    return values


def take(array: pa.Array, indices: np.ndarray) -> pa.Array:
    """The values at `indices`, which must be in range."""
    if pa.types.is_dictionary(array.type):
        taken = take(array.indices, indices)
        return pa.DictionaryArray.from_arrays(taken, array.dictionary, ordered=array.type.ordered, safe=False)
    if not (array.null_count and _is_numeric(array)):
        return pc.take(array, indices, boundscheck=False)
    bitmap = np.packbits(validity(array).take(indices, mode="clip"), bitorder="little")
    values = _values(array).take(indices, mode="clip")
    return pa.Array.from_buffers(array.type, len(indices), [pa.py_buffer(bitmap), pa.py_buffer(values)])


def _is_numeric(array: pa.Array) -> bool:
    return pa.types.is_integer(array.type) or pa.types.is_floating(array.type)


def _values(array: pa.Array) -> np.ndarray:
    """With whatever happens to lie under the nulls."""
    return pa.Array.from_buffers(array.type, len(array), [None, array.buffers()[1]], offset=array.offset).to_numpy()
