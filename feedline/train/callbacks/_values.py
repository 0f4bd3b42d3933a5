"""Reports as plain data, which any logger can write."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from feedline.errors import ConfigError

TRACES = "_train_torch_profiler"
"""The key under which a report carries profiler traces, which are no metric."""

_CLOCKS = ("_timestamp", "_training_iteration")


def plain(value: Any, *, finite: bool = False) -> Any:
    """Tensors and arrays become numbers and lists, and strangers text. With `finite`, NaN and infinity become None."""
    if hasattr(value, "tolist"):
        return plain(value.tolist(), finite=finite)
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item, finite=finite) for key, item in value.items() if key != TRACES}
    if isinstance(value, list | tuple | set):
        return [plain(item, finite=finite) for item in value]
    if isinstance(value, float):
        return None if finite and not math.isfinite(value) else value
    if value is None or isinstance(value, int | str):
        return value
    return plain(value.numpy(), finite=finite) if hasattr(value, "numpy") else str(value)


def flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as one, with `/` between the keys."""
    found: dict[str, Any] = {}
    for key, value in values.items():
        found |= flat(value, f"{prefix}{key}/") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return found


def measurements(result: Mapping[str, Any]) -> dict[str, Any]:
    """A report's values by flat name. A tensor with one element is a number."""
    found = {name: value for name, value in flat(plain(result)).items() if name not in _CLOCKS}
    for name, value in found.items():
        while isinstance(value, list) and len(value) == 1:
            found[name] = value = value[0]
    return found


def checked_ranks(argument: str, ranks: int | Sequence[int] | None) -> list[int] | None:
    if ranks is None:
        return None
    given: list[Any] = list(ranks) if isinstance(ranks, list | tuple | range) else [ranks]
    if not given or not all(isinstance(rank, Integral) and int(rank) >= 0 for rank in given):
        raise ConfigError(f"{argument} must name workers by their ranks, which count from 0, not {ranks!r}.")
    return given


def one_rank(rank: int) -> list[int] | None:
    if not isinstance(rank, Integral):
        raise ConfigError(f"worker_to_log must be one worker's rank, not {rank!r}.")
    return checked_ranks("worker_to_log", rank)


def chosen(results: list[dict[str, Any]], ranks: list[int] | None) -> list[dict[str, Any]]:
    if ranks and max(ranks) >= len(results):
        raise ConfigError(f"A callback is to log the worker of rank {max(ranks)}, but there are {len(results)}.")
    return results if ranks is None else [results[rank] for rank in ranks]
