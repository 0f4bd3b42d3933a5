"""The cache of prepared data."""

from feedline.cache._entries import CacheEntry, EntryFolder as EntryFolder
from feedline.cache._layout import Layout as Layout, Tensors as Tensors
from feedline.cache._manifest import KEY_NAME as KEY_NAME, Manifest as Manifest, StoredPart as StoredPart
from feedline.cache._reading import PartReader as PartReader, StoredRows as StoredRows
from feedline.cache._store import Cache, Pruned, temporary_folder as temporary_folder
from feedline.cache._writing import Written as Written, carry_over as carry_over, write_parts as write_parts

__all__ = ["Cache", "CacheEntry", "Pruned"]
