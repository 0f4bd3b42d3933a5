"""For training functions that call `hvd.init()`."""

from feedline._workers import HorovodConfig

__all__ = ["HorovodConfig"]
