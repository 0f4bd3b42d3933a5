"""For training functions that call `hvd.init()`."""

from feedline.train._horovod import HorovodConfig

__all__ = ["HorovodConfig"]
