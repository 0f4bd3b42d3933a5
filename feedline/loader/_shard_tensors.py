"""A shard's rows as torch tensors."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from feedline._support.torch import torch
from feedline.errors import ConfigError
from feedline.loader._tables import numbers


class ShardBatches(torch.utils.data.IterableDataset):
    def __init__(self, batches: Callable[[], Iterator[Any]], count: int) -> None:
        self._batches = batches
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        if torch.utils.data.get_worker_info():  # Its processes have no line to Ray, and would each give every row.
            raise ConfigError("A shard makes its own batches. Iterate over it directly, or with num_workers=0.")
        return self._batches()


def tensors(
    features: Any, feature_dtypes: Any, label: str | None, label_dtype: Any, unsqueeze: bool, run: pa.Table
) -> tuple[Any, torch.Tensor | None]:
    target = None if label is None else torch.tensor(numbers(run, label), dtype=label_dtype)
    if target is not None and unsqueeze and target.ndim == 1:
        target = target[:, None]
    return _inputs(run, features, feature_dtypes), target


def _inputs(run: pa.Table, columns: Any, dtypes: Any) -> Any:
    if isinstance(columns, dict):
        by_key = dtypes if isinstance(dtypes, Mapping) else dict.fromkeys(columns, dtypes)
        return {key: _inputs(run, names, by_key.get(key)) for key, names in columns.items()}
    dtypes = dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(columns)
    if len(dtypes) != len(columns):
        raise ConfigError(f"feature_column_dtypes has {len(dtypes)} entries, and feature_columns {len(columns)}.")
    if not isinstance(columns[0], str):
        return [_inputs(run, names, dtype) for names, dtype in zip(columns, dtypes, strict=True)]
    parts = [torch.tensor(numbers(run, name), dtype=dtype) for name, dtype in zip(columns, dtypes, strict=True)]
    if len(parts) == 1 and parts[0].ndim > 1:
        return parts[0]
    return torch.cat([part.reshape(len(run), -1) for part in parts], dim=1)
