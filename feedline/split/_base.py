"""What a splitter is, and how any splitter divides an engine's frame."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic

from feedline._execution import Handle
from feedline._support.extras import is_instance_of
from feedline._support.options import Options
from feedline._support.registry import Registry
from feedline._table import KEY, Assignments, BadValues, Block, Blocks, RowRange, Rows, Rule, Spelling, to_arrow
from feedline.engine import DataFrameEngine, Frame, dask_engine_for
from feedline.errors import ConfigError, DataError
from feedline.sources import open_source

SPLITTERS: Registry[Splitter] = Registry("split type", "feedline.splitters")

FoldsBy = Literal["rows", "classes", "groups", "times"]


def register_splitter(name: str) -> Callable[[type[Splitter]], type[Splitter]]:
    """Class decorator: make a `Splitter` available as `split: {type: name}`.

    Args:
        name: What configs call it.
    """
    return SPLITTERS.register(name)


def get_splitter(type: str | None = "random", **params: Any) -> Splitter:
    """Make a splitter, which divides rows into train, validation and test.

    Args:
        type: `"random"`, `"stratify"`, `"datetime"`, `"hash"`, `"fixed"`, or a registered name.
        **params: That splitter's options, such as `probabilities` and `column`.

    Example:
        >>> import feedline, pandas
        >>> table = pandas.DataFrame({"churned": [True] * 10 + [False] * 90})
        >>> splitter = feedline.get_splitter("stratify", column="churned", probabilities=(0.6, 0.2, 0.2))
        >>> parts = splitter.split(table, feedline.LocalBackend())
        >>> [(len(part), int(part["churned"].sum())) for part in parts]
        [(60, 6), (20, 2), (20, 2)]
    """
    return SPLITTERS.create(type or "random", params)


class SplitOptions(Options):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)


class ShareOptions(SplitOptions):
    probabilities: tuple[float, ...] = (0.7, 0.1, 0.2)

    @pydantic.field_validator("probabilities")
    @classmethod
    def _three_shares(cls, shares: tuple[float, ...]) -> tuple[float, ...]:
        if len(shares) != 3:
            raise ValueError(f"give three shares (train, validation, test), not {list(shares)}.")
        if not all(share >= 0 for share in shares) or not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise ValueError(
                f"the shares must be at least 0 and sum to 1, but {list(shares)} add up to {sum(shares):g}."
            )
        return shares


class Splitter:
    """Divides rows into train, validation and test.

    A splitter that looks at one row at a time needs only `required_columns` and a `keys` that returns 0, 1 or 2.
    One that must know the whole table also has a `plan`. One that overrides `split` itself works too, though
    `preprocess` then has to bring every row's position to the driver.

    Args:
        **params: The splitter's options, which its class's `Options` checks.
    """

    Options: ClassVar[Any] = SplitOptions
    version: ClassVar[int] = 1
    """Part of what a cache entry is checked against: raise it when the same rows would be split differently."""
    options: Any = None
    drops_columns: ClassVar[bool] = False
    """Whether `required_columns` say nothing but the split, and so are no features."""
    reads_dates: ClassVar[bool] = False
    folds_by: FoldsBy | None = None
    """What `fold_keys` are: classes to spread evenly, groups to keep whole, or times. None if there are no folds."""

    def __init__(self, **params: Any) -> None:
        self.options = self.Options.parse(params, "split")

    @property
    def required_columns(self) -> list[str]:
        return [self.options.column] if hasattr(self.options, "column") else []

    def has_split(self, split_index: int) -> bool:
        """Whether a part may get rows.

        Args:
            split_index: 0 for train, 1 for validation, 2 for test.
        """
        return not hasattr(self.options, "probabilities") or self.options.probabilities[split_index] > 0

    def validate(self, config: Any) -> None:
        """Raise `ConfigError` if this splitter does not go with the config.

        Args:
            config: A `Config`, or a dict like one.
        """

    def keys(self, rows: pa.Table, spellings: Mapping[str, Spelling]) -> pa.Array | np.ndarray | None:
        """What decides each row's part. A row's key may not depend on its neighbours.

        Args:
            rows: Some rows of `required_columns`.
            spellings: How each of those columns writes its values.
        """
        return None

    def fold_keys(self, rows: pa.Table, spellings: Mapping[str, Spelling]) -> pa.Array | np.ndarray | None:
        """What decides each row's fold: by default its key. Groups and times are whole numbers.

        Args:
            rows: Some rows of `required_columns`.
            spellings: How each of those columns writes its values.
        """
        return self.keys(rows, spellings)

    def plan(self, blocks: Blocks, random_seed: int) -> Sequence[Rule]:
        """A rule for each block. By default the keys are the parts.

        Args:
            blocks: The whole table's keys, in blocks of consecutive rows.
            random_seed: The same seed gives the same split.
        """
        return [_keys_as_parts] * len(blocks)

    def split(self, df: Frame, backend: Any, random_seed: int = 42) -> tuple[Frame, Frame, Frame]:
        """Train, validation and test, as frames of the engine's own kind. Rows keep their order and index.

        Args:
            df: A pandas frame, or one of the backend's engine.
            backend: Its engine does the work.
            random_seed: The same seed gives the same split.
        """
        engine: DataFrameEngine = backend.df_engine
        if not isinstance(df, pd.DataFrame) and not isinstance(df, engine.df_lib.DataFrame):
            kind = f"{type(df).__module__.partition('.')[0]} {type(df).__name__}"
            raise ConfigError(f"A splitter takes a pandas frame or one of {type(engine).__name__}'s own, not a {kind}.")
        if is_instance_of(df, "dask.dataframe", "DataFrame"):
            engine = dask_engine_for(engine)
        source = open_source(df, engine)
        columns = {name: source.match(name) for name in self.required_columns}
        settled = source.spellings(engine, numbers=[], dates=list(columns.values())) if self.reads_dates else {}
        spellings = {name: settled.get(column, Spelling()) for name, column in columns.items()}

        partitions, edges = engine.measured_partitions(df)
        keys = engine.keep([engine.submit(partial(_key_table, self, columns, spellings), each) for each in partitions])
        blocks = Blocks(Rows(engine, keys, np.diff(edges).tolist(), held=True))
        if edges[-1]:
            blocks = blocks.split_by(self.plan(blocks, random_seed))
        parts = _parts_by_partition(blocks, edges)
        dropped = list(columns.values()) if self.drops_columns else []
        train, validation, test = (
            engine.from_partitions(
                [engine.submit(partial(_rows_in, part, dropped), *each) for each in zip(partitions, parts, strict=True)]
            )
            for part in range(3)
        )
        return train, validation, test

    def with_date_formats(self, formats: Mapping[str, str]) -> Splitter:
        """This splitter, reading each date column in the format that its feature has.

        Args:
            formats: The formats, by `normalize_name` of the column.
        """
        return self

    @property
    def splits_frames_itself(self) -> bool:
        cls = type(self)
        return cls.split is not Splitter.split and cls.keys is Splitter.keys and cls.plan is Splitter.plan


def keys_of(splitter: Splitter, rows: pa.Table, spellings: Mapping[str, Spelling]) -> pa.Array | None:
    keys = splitter.keys(rows, spellings)
    return keys if keys is None or isinstance(keys, pa.Array | pa.ChunkedArray) else pa.array(keys)


def feature_type(config: Any, column: str) -> str | None:
    """The type that a `Config`, or a dict like one, declares for a column."""
    config = config if isinstance(config, Mapping) else config.model_dump()
    features = [*(config.get("input_features") or []), *(config.get("output_features") or [])]
    return next((each.get("type") for each in features if (each.get("column") or each["name"]) == column), None)


def _keys_as_parts(block: Block) -> np.ndarray:
    parts = block.keys.to_numpy()
    if not np.isin(parts, (0, 1, 2)).all():
        raise DataError("A splitter's `keys` must give each row 0 (train), 1 (validation) or 2 (test).")
    return parts


def _key_table(
    splitter: Splitter, columns: dict[str, str], spellings: dict[str, Spelling], partition: pd.DataFrame
) -> pa.Table | None:
    if not len(partition):
        return None
    try:
        keys = keys_of(splitter, to_arrow(partition, columns.values()).rename_columns(list(columns)), spellings)
    except BadValues as error:
        where = f"Row {partition.index[error.positions[0]]!r}, column {', '.join(map(repr, columns))}"
        raise DataError(f"{where}: {error}.") from None
    return None if keys is None else pa.table({KEY: keys})


def _parts_by_partition(blocks: Blocks, edges: list[int]) -> list[Handle]:
    engine, runs = blocks.rows.engine, blocks.runs()
    decided = engine.keep([blocks.submit(_parts_table, start, stop) for start, stop in runs])
    parts = Rows(engine, decided, [stop - start for start, stop in runs], held=True)
    return engine.keep(
        [
            parts.submit(_parts_in, start, stop) if stop > start else engine.submit(partial(np.zeros, 0))
            for start, stop in itertools.pairwise(edges)
        ]
    )


def _parts_table(rows: RowRange, assignments: Assignments) -> pa.Table:
    return pa.table({"part": assignments.of(rows)[1]})


def _parts_in(rows: RowRange) -> np.ndarray:
    return rows.column("part").to_numpy()


def _rows_in(part: int, dropped: list[str], partition: pd.DataFrame, parts: np.ndarray) -> pd.DataFrame:
    return partition.iloc[np.flatnonzero(parts == part), [str(name) not in dropped for name in partition.columns]]
