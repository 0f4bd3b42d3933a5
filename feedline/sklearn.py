"""Feedline's preprocessing as a scikit-learn transformer."""

import logging
import math
import os
import tempfile
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from feedline._storage import Location
from feedline._support.extras import require
from feedline.engine import PandasEngine, on_threads
from feedline.errors import DataError
from feedline.preprocessing import (
    Config,
    Feature,
    fit_preprocessor,
    has_column,
    resolve,
    stage_sources,
    steps_for,
    unfitted_features,
    with_steps,
)
from feedline.sources import Source, open_source
from feedline.split import TRAIN

__all__ = ["FeedlineTransformer"]

logger = logging.getLogger("feedline")

_base = require("sklearn.base", "sklearn")
_validation = require("sklearn.utils.validation", "sklearn")

_DATE_FIELDS = ("year", "month", "day", "weekday", "day_of_year", "hour", "minute", "second", "second_of_day")


class FeedlineTransformer(_base.TransformerMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """Turns a table into a float64 matrix: each input feature's tensor, flattened, side by side.

    It fits on all the rows that it is given and drops none, so a config's filters, split, sampling and `drop_row`
    do not apply; a number that would have been dropped is filled with the mean.
    Nor does it ever return a config's output features. Without a config, the features are inferred.

    After `fit`, `preprocessor_` is the fitted `Preprocessor`, and `categorical_` says which columns are category codes.
    """

    def __init__(self, config: Config | Mapping[str, Any] | str | os.PathLike[str] | None = None) -> None:
        self.config = config

    def fit(self, X: Any, y: Any = None) -> Self:
        """`X` is a two-dimensional array, or any source that Feedline reads. `y` is not used."""
        config = Config.load(self.config or {})
        with on_threads() as engine:
            given = open_source(_named(X), engine, config.source)
            source = with_steps(given, steps_for(config, given, engine, None), engine, filtered=False)
            inputs, notes = _inputs_only(config, source, engine)
            with tempfile.TemporaryDirectory(prefix="feedline-") as scratch:
                features = unfitted_features(inputs, None)
                staged = stage_sources({TRAIN: source}, features, None, engine, Location.of(scratch))
                self.preprocessor_ = fit_preprocessor(staged, inputs, source, None)
        for note in (*source.notes, *notes):
            logger.info("%s", note)
        self.preprocessor_.warn_of_concerns()

        self._columns = [column for column in given.columns if column != given.time_index]
        self.n_features_in_ = len(self._columns)
        self.feature_names_in_ = np.array(self._columns, object)
        if _is_array(X):
            del self.feature_names_in_  # scikit-learn has it only for data with names of its own
        self.categorical_ = np.array(
            [each.type == "category" for each in self.preprocessor_.inputs for _ in _names(each)]
        )
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The columns of `X` are matched by name, and an array's by position."""
        _validation.check_is_fitted(self)
        table = self.preprocessor_.transform(_named(X, self._columns))
        return np.concatenate([_matrix(table[each.name], each) for each in self.preprocessor_.inputs], 1, dtype=float)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A feature's name, then a date's field or a position if it has several values. `input_features` is unused."""
        _validation.check_is_fitted(self)
        return np.array([name for feature in self.preprocessor_.inputs for name in _names(feature)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _is_array(table: Any) -> bool:
    return isinstance(table, np.ndarray) or (isinstance(table, list) and bool(table) and np.ndim(table[0]) == 1)


def _named(table: Any, columns: list[str] | None = None) -> Any:
    """An array as a frame with these columns, or else with scikit-learn's names for them. Anything else as it is."""
    if not _is_array(table):
        return table
    if isinstance(table, np.ndarray) and table.ndim != 2:
        raise DataError(f"X must have rows and columns, but its shape is {table.shape}. Reshape your data.")
    frame = pd.DataFrame(table).infer_objects()
    if columns is not None and frame.shape[1] != len(columns):
        raise DataError(
            f"X has {frame.shape[1]} features, but FeedlineTransformer is expecting {len(columns)} features as input."
        )
    return frame.set_axis(columns or [f"x{index}" for index in range(frame.shape[1])], axis="columns")


def _inputs_only(config: Config, source: Source, engine: PandasEngine) -> tuple[Config, list[str]]:
    # An output that the table has stays for the inference, which then does not take it for an input.
    outputs = [feature for feature in config.output_features if has_column(source, feature.source_column)]
    resolved, notes = resolve(config.model_copy(update={"output_features": outputs}), source, engine)
    settings = resolved.model_dump(include={"input_features", "defaults", "source"}, exclude_unset=True)
    typed = [(entry["type"], entry) for entry in settings.get("input_features", ())]
    for kind, entry in (*typed, *settings.get("defaults", {}).items()):
        if entry.get("preprocessing", {}).get("missing_value_strategy") == "drop_row":
            del entry["preprocessing"]["missing_value_strategy"]
            entry["preprocessing"] |= {"missing_value_strategy": "fill_with_mean"} if kind == "number" else {}
    return Config.load(settings), notes


def _names(feature: Feature) -> list[str]:
    if not feature.spec.shape:
        return [feature.name]
    ends = _DATE_FIELDS if feature.type == "date" else range(math.prod(feature.spec.shape))
    return [f"{feature.name}_{end}" for end in ends]


def _matrix(column: pa.ChunkedArray, feature: Feature) -> np.ndarray:
    values = column.combine_chunks()
    for _ in feature.spec.shape:
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(len(column), math.prod(feature.spec.shape))
