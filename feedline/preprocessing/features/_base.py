"""What a feature type is: Arrow and NumPy kernels that know nothing of engines, files or splits."""

from __future__ import annotations

import builtins
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa

from feedline._stats import Summary
from feedline._support.options import Options
from feedline._support.registry import Registry
from feedline._table import Spelling, one_value

Metadata = dict[str, Any]
Fit = Generator[Callable[[pa.ChunkedArray], Summary], Any, Metadata]

FEATURES: Registry[Feature] = Registry("feature type", "feedline.features")


def register_feature(name: str) -> Callable[[type[Feature]], type[Feature]]:
    """Class decorator: make a `Feature` available as `type: name` in configs.

    Args:
        name: The type's name.
    """
    return FEATURES.register(name)


@dataclass(frozen=True)
class TensorSpec:
    """One row's tensor.

    Args:
        dtype: NumPy's name for its type, such as `"float32"`.
        shape: Without the axis of rows. By default a scalar.
    """

    dtype: str
    shape: tuple[int, ...] = ()

    @property
    def nbytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape)


class FeatureOptions(Options):
    """A feature's `preprocessing` section. The pipeline itself carries out `ffill`, `bfill` and `drop_row`."""

    missing_value_strategy: Literal["fill_with_const", "ffill", "bfill", "drop_row"] = "fill_with_const"


class OutputOptions(Options):
    """What only an output has. `FeatureConfig` explains and checks them."""

    weight_column: str | None = None
    class_weights: str | dict[str, float] | None = None
    threshold: float | str | None = None


@dataclass(frozen=True)
class Feature(ABC):
    """One column's way from raw values to a tensor: `parse`, then `fit` on the training rows, then `encode`.

    `parse` and `encode` work row by row: a row's result may not depend on its neighbours.

    Args:
        name: The key of its tensor in a batch.
        column: The column that it reads.
        type: The name under which its class is registered.
        options: Its `preprocessing` section, as an instance of `Options`.
        metadata: What `fit` returned: plain JSON data.
        storage_options: For features whose values are URLs. Never stored.
        folder: The URL of the source's folder, for values that are paths relative to it. Never stored.
        output_options: An output's weights and threshold.
    """

    name: str
    column: str
    type: str
    options: Any
    metadata: Metadata = field(default_factory=dict, repr=False)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    folder: str | None = field(default=None, repr=False)
    output_options: OutputOptions = field(default_factory=OutputOptions, repr=False, kw_only=True)

    Options: ClassVar[Any] = FeatureOptions
    version: ClassVar[int] = 1
    """Part of the cache's key: raise it when the same input would give other tensors."""
    spelled_as: ClassVar[Literal["number", "date"] | None] = None
    """Which spelling must be settled for the whole column before `parse`."""
    repetitive: ClassVar[bool] = False
    """Whether `parse` would rather have its column dictionary-encoded."""
    fit_by_block: ClassVar[bool] = True
    """Float sums must be taken block by block to be reproducible. Exact counts are quicker over longer runs."""

    @property
    def optional(self) -> bool:
        """Whether a table or a record may lack the column, whose values then count as missing."""
        return False

    @classmethod
    def _class_for(cls, options: Any) -> builtins.type[Feature]:
        """An option may give a type another kind of tensor altogether."""
        return cls

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        """Bring a source's column to this feature's own Arrow type, with nulls for missing values.

        Raises `BadValues` for values that cannot be read; the pipeline adds the file and line.

        Args:
            column: Some rows as they were read. Delimited files give text.
            spelling: How the source writes this column's numbers or dates.
        """
        return column

    def fit(self) -> Fit | Metadata:
        """Compute `metadata`. Each `yield` is one pass over the parsed training rows.

        Yield a function from one block's values to a `Summary`; what comes back is all of them merged.
        """
        return {}

    @property
    @abstractmethod
    def spec(self) -> TensorSpec:
        """The tensor that a model receives."""

    @property
    def stored_spec(self) -> TensorSpec:
        """The tensor that `encode` returns and the cache holds, which may be narrower."""
        return self.spec

    @abstractmethod
    def encode(self, values: pa.Array) -> np.ndarray:
        """The tensors to store, as an array of shape (rows, *stored_spec.shape).

        Args:
            values: What `parse` gave, nulls included.
        """

    def encode_value(self, value: Any, spelling: Spelling) -> np.ndarray | np.generic:
        """One record's Python value as a model receives it. Override it only to be quicker.

        Args:
            value: As it came in the record; None if it is missing.
            spelling: How training's source wrote this column.
        """
        return self.load(self.encode(self.parse(one_value(value), spelling)))[0]

    def load(self, stored: np.ndarray) -> np.ndarray:
        """Tensors as a model receives them.

        Args:
            stored: What `encode` gave, for some rows.
        """
        return stored.astype(self.spec.dtype, copy=False)

    def decode(self, predicted: np.ndarray) -> pa.Array:
        """The inverse of `encode`, for types that can be outputs.

        Args:
            predicted: A tensor for each row, in the form of `spec`.
        """
        raise TypeError(f"A {self.type} feature cannot be an output.")

    @property
    def weight_name(self) -> str:
        """The tensor of this output's row weights, if it has a `weight_column`."""
        return f"{self.name}__weight"

    @property
    def lazy(self) -> bool:
        """Whether `load` reads files at training time."""
        return False

    def external_fingerprint(self, values: pa.Array) -> str | None:
        """For features whose raw values point at files: text that changes whenever those files do.

        Args:
            values: Some rows of the column, as they were read.
        """
        return None

    def definition(self) -> Any:
        """Plain data that changes whenever the same options would mean other tensors, as a tokenizer's file may."""
        return self.version

    @property
    def statistics(self) -> Metadata:
        """The part of `metadata` that the digest covers: all that does not depend on how the source spells values."""
        return self.metadata

    def concerns(self) -> list[str]:
        """What in `metadata` deserves a warning."""
        return []
