"""Batches and reports: values inside any nest of dicts, lists and tuples."""

from collections.abc import Callable, Mapping
from typing import Any


def is_packed(value: Any) -> bool:
    """Whether this is torch's `PackedSequence`: a tuple by type, but one value."""
    return isinstance(value, tuple) and hasattr(value, "batch_sizes")


def is_sequence(value: Any) -> bool:
    """Whether this is a list or tuple of several values."""
    return isinstance(value, list | tuple) and not is_packed(value)


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """The same nest, with `change` of each value that is no dict, list or tuple."""
    if isinstance(value, Mapping):
        return {key: map_leaves(change, item) for key, item in value.items()}
    if is_sequence(value):
        items = [map_leaves(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value)


def count_rows(batch: Any) -> int:
    """The length of a nested batch's first array."""
    while isinstance(batch, Mapping | list | tuple):
        if is_packed(batch):
            return int(batch.batch_sizes[0])  # type: ignore[union-attr]
        first = next(iter(batch.values() if isinstance(batch, Mapping) else batch), None)
        if first is None or isinstance(first, str | bytes | int | float):
            break
        batch = first
    return len(batch)
