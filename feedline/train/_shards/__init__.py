"""Any table, made ready before training starts, so that each worker can read its own rows by position."""

from feedline.train._shards._shard import Shard
from feedline.train._shards._staging import share
from feedline.train._shards._table import SharedTable, column_array

__all__ = ["Shard", "SharedTable", "column_array", "share"]
