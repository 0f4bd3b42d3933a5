"""The cache of prepared data."""

from feedline.cache._store import Cache

__all__ = ["Cache"]
