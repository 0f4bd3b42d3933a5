"""How rows reach any number of workers: from prepared data, any other table, a `DataLoader` or a stream."""

from feedline.loader._dataset import Dataset
from feedline.loader._items import BatchMaker as BatchMaker, Dealer as Dealer, ItemGroups as ItemGroups
from feedline.loader._joining import attach as attach, with_column as with_column
from feedline.loader._lineage import (
    FileMark as FileMark,
    Lineage as Lineage,
    Segment as Segment,
    file_marks as file_marks,
)
from feedline.loader._order import (
    EpochOrder as EpochOrder,
    Selection as Selection,
    lane_count as lane_count,
    share_sizes as share_sizes,
)
from feedline.loader._prepared import PreparedData, open_prepared as open_prepared
from feedline.loader._shard import Shard as Shard
from feedline.loader._sharing import share as share
from feedline.loader._subsets import concatenated as concatenated, in_memory as in_memory, subset as subset
from feedline.loader._tables import (
    Piece as Piece,
    SharedTable as SharedTable,
    StagedTable as StagedTable,
    column_array as column_array,
    numbers as numbers,
)
from feedline.loader._tensorflow import without_auto_shard as without_auto_shard

__all__ = ["Dataset", "PreparedData"]
