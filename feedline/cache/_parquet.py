"""The cache as Parquet: a column for each feature, and a row group for each group."""

from collections.abc import Sequence
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline._storage import Location
from feedline.cache._layout import Layout, Tensors
from feedline.preprocessing import TensorSpec


class ParquetFormat:
    suffix = ".parquet"

    def write(self, sink: IO[bytes], groups: Sequence[Tensors], layout: Layout) -> list[int]:
        schema = pa.schema(pa.field(name, _arrow_type(spec), nullable=False) for name, spec in layout.stored.items())
        buffer = pa.BufferOutputStream()  # written to directly, a Python file would take the GIL for each page
        # Dictionaries and statistics cost time and serve no reader of ours.
        options = {"use_dictionary": False, "write_statistics": False, "store_schema": False}
        with pq.ParquetWriter(buffer, schema, write_batch_size=1 << 16, **options, **_encodings(layout)) as writer:
            for group in groups:
                columns = [_column(group[field.name], field.type) for field in schema]
                writer.write_batch(pa.record_batch(columns, schema=schema))
        sink.write(buffer.getvalue())
        return []

    def open(self, file: Location, size: int, index: Sequence[int], layout: Layout) -> "_Reader":
        return _Reader(file, size, layout)


class _Reader:
    def __init__(self, file: Location, size: int, layout: Layout) -> None:
        self._file = file
        self._size = size
        self._layout = layout

    @cached_property
    def _footer(self) -> pq.FileMetaData:
        # Exactly the footer: Arrow would read 64 KiB, and every worker reads every file's.
        length = int.from_bytes(self._file.read_bytes(self._size - 8, self._size - 4), "little")
        tail = self._file.read_bytes(max(0, self._size - 8 - length), self._size)
        return pq.read_metadata(pa.BufferReader(b"PAR1" + tail))

    def read(self, group: int) -> Tensors:
        with self._open() as source:
            file = pq.ParquetFile(source, metadata=self._footer, pre_buffer=not self._file.is_local)
            table = file.read_row_group(group, use_threads=False)
        return {name: _tensor(table[name], spec) for name, spec in self._layout.stored.items()}

    def _open(self) -> Any:
        if self._file.is_local:
            return pa.OSFile(self._file.path)
        return self._file.fs.open(self._file.path, "rb", cache_type="none", size=self._size)


def _encodings(layout: Layout) -> dict[str, Any]:
    """Small integers shrink in half the time once their zero bytes lie together. Floats are not worth the time."""
    kinds = {name: np.dtype(spec.dtype).kind if not spec.shape else "bytes" for name, spec in layout.stored.items()}
    return {
        "column_encoding": {name: "BYTE_STREAM_SPLIT" for name, kind in kinds.items() if kind in ("i", "u")},
        "compression": {name: "none" if kind == "f" else "lz4" for name, kind in kinds.items()},
    }


def _arrow_type(spec: TensorSpec) -> pa.DataType:
    # A row's tensor is stored as its bytes: Parquet's lists spend more on nesting than on values.
    return pa.binary(spec.nbytes) if spec.shape else pa.from_numpy_dtype(np.dtype(spec.dtype))


def _column(tensor: np.ndarray, kind: pa.DataType) -> pa.Array:
    if kind == pa.bool_():
        return pa.array(tensor)
    return pa.Array.from_buffers(kind, len(tensor), [None, pa.py_buffer(tensor)])


def _tensor(column: pa.ChunkedArray, spec: TensorSpec) -> np.ndarray:
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if not spec.shape:
        return values.to_numpy(zero_copy_only=False)
    count = len(values) * int(np.prod(spec.shape))
    return np.frombuffer(values.buffers()[1], spec.dtype, count).reshape(len(values), *spec.shape)
