"""Prepared data, and its batches for any number of workers."""

from feedline.loader._dataset import Dataset, check_rank as check_rank
from feedline.loader._lineage import (
    FileMark as FileMark,
    Lineage as Lineage,
    Segment as Segment,
    file_marks as file_marks,
)
from feedline.loader._order import (
    EpochOrder as EpochOrder,
    lane_count as lane_count,
    own_steps as own_steps,
    share_positions as share_positions,
    share_sizes as share_sizes,
)
from feedline.loader._prepared import PreparedData, open_prepared as open_prepared
from feedline.loader._stream import stream as stream

__all__ = ["Dataset", "PreparedData"]
