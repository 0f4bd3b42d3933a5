"""The cache of prepared data."""

from feedline.cache._entries import CacheEntry
from feedline.cache._store import Cache, Pruned

__all__ = ["Cache", "CacheEntry", "Pruned"]
