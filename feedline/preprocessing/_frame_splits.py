"""Lets a splitter that only knows frames, as Ludwig's do, take part in `preprocess`."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from feedline._table import BLOCK_ROWS, Assignments, Block, Blocks, RowRange, cut, to_pandas
from feedline.engine import DataFrameEngine
from feedline.errors import ConfigError
from feedline.preprocessing._parser import Parser
from feedline.preprocessing._raw import RawColumns
from feedline.split import Splitter

_NOWHERE = -1


@dataclass(frozen=True)
class _Backend:
    """All that a splitter may touch of a backend."""

    df_engine: DataFrameEngine


def plan_by_frames(splitter: Splitter, blocks: Blocks, engine: DataFrameEngine, parser: Parser, seed: int) -> Blocks:
    """Hand the splitter a frame indexed by row id, and see which ids come back in which part."""
    columns = RawColumns.survey(blocks, parser)
    frame = engine.from_partitions([blocks.submit(partial(_frame, columns), *run) for run in blocks.runs()])
    parts = np.full(len(blocks.rows), _NOWHERE, np.int8)
    for part, rows in enumerate(splitter.split(frame, _Backend(engine), seed)):
        partitions = [] if rows is None else engine.partitions(rows)
        for row_ids in engine.gather([engine.submit(_row_ids, partition) for partition in partitions]):
            if (parts[row_ids] != _NOWHERE).any():
                raise ConfigError(
                    f"{type(splitter).__name__}.split must keep the frame's index, and put a row in one part at most."
                )
            parts[row_ids] = part
    return blocks.then([partial(_apply, parts[start:stop]) for start, stop in cut(0, len(parts), BLOCK_ROWS)])


def _frame(columns: RawColumns, rows: RowRange, assignments: Assignments) -> pd.DataFrame:
    row_ids, _ = assignments.of(rows)
    return to_pandas(pa.table(columns.read(rows, row_ids)), nullable=columns.nullable).set_axis(row_ids)


def _row_ids(partition: pd.DataFrame) -> np.ndarray:
    return partition.index.to_numpy(np.int64)


def _apply(parts: np.ndarray, block: Block) -> Block:
    own = parts[block.row_ids - block.rows.start]
    return Block(block.rows, block.row_ids, own).select(own != _NOWHERE)
