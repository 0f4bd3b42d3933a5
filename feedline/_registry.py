"""Named plug-ins: engines, splitters, feature types and backends."""

import importlib.metadata
from collections.abc import Callable
from typing import Generic, TypeVar

from feedline._messages import unknown
from feedline.errors import ConfigError

T = TypeVar("T")
Registered = TypeVar("Registered", bound=type)


class Registry(Generic[T]):
    """Classes by name, from `register` or from installed packages' entry points in `group`."""

    def __init__(self, what: str, group: str) -> None:
        self._what = what
        self._group = group
        self._classes: dict[str, type[T]] = {}

    def register(self, name: str) -> Callable[[Registered], Registered]:
        def add(cls: Registered) -> Registered:
            self._classes[name] = cls
            return cls

        return add

    def names(self) -> list[str]:
        return sorted({*self._classes, *importlib.metadata.entry_points(group=self._group).names})

    def __getitem__(self, name: str) -> type[T]:
        if name not in self._classes:
            advertised = importlib.metadata.entry_points(group=self._group)
            if name not in advertised.names:
                raise ConfigError(unknown(self._what, name, self.names()))
            self._classes[name] = advertised[name].load()
        return self._classes[name]
