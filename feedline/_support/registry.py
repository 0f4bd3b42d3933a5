"""Named plug-ins: engines, splitters, feature types and backends."""

import importlib.metadata
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from feedline._support.messages import unknown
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

    def is_advertised(self, name: str) -> bool:
        """Whether an installed package has it, so that any process finds it without a call to `register`."""
        return name in importlib.metadata.entry_points(group=self._group).names

    def __getitem__(self, name: str) -> type[T]:
        if name not in self._classes:
            advertised = importlib.metadata.entry_points(group=self._group)
            if name not in advertised.names:
                raise ConfigError(unknown(self._what, name, self.names()))
            self._classes[name] = advertised[name].load()
        return self._classes[name]

    def create(self, name: str, arguments: Mapping[str, Any]) -> T:
        """An instance of the class called `name`, with a clear error for an argument that it does not take."""
        cls = self[name]
        check_keywords(cls, arguments, f"the {self._what} {name!r}")
        return cls(**arguments)


def check_keywords(cls: type, arguments: Mapping[str, Any], what: str) -> None:
    known = _keywords(cls)
    if known is not None and (strangers := [key for key in arguments if key not in known]):
        raise ConfigError(f"For {what}: {unknown('key', strangers[0], known)}")


def _keywords(cls: type) -> list[str] | None:
    """The arguments that a class takes, with those that it hands on to its bases; None if it takes any."""
    names: list[str] = []
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            names += [each.name for each in parameters if each.kind is not each.VAR_KEYWORD and each.name not in names]
            if all(each.kind is not each.VAR_KEYWORD for each in parameters):
                return names
    return None
