"""Row weights: a tensor beside an output's, which says how much each row counts."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from feedline._stats import Moments
from feedline._support.arrays import filled
from feedline._table import BadValues, Spelling, as_numbers
from feedline.errors import DataError
from feedline.preprocessing.features._base import Feature, FeatureOptions, Fit, Metadata, TensorSpec

_LARGEST = float(np.finfo(np.float32).max)


class WeightFeature(Feature):
    """Scaled to a mean of one over the training rows, so that their unit changes no step size or regularisation."""

    spelled_as = "number"

    def parse(self, column: pa.Array, spelling: Spelling) -> pa.Array:
        weights = as_numbers(column, spelling)
        numbers = filled(weights, 0.0)
        if len(bad := np.flatnonzero((numbers < 0) | np.isinf(numbers))):
            raise BadValues(bad, column[bad[0]].as_py(), "is no weight, which must be finite and not negative")
        return weights

    def fit(self) -> Fit:
        moments: Moments = yield Moments.of
        if not moments.mean:
            raise DataError(f"The weights in column {self.column!r} are zero in every training row.")
        return {"mean": moments.mean}

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec("float32")

    def encode(self, values: pa.Array) -> np.ndarray:
        with np.errstate(over="ignore"):
            # Formats disagree on the sign of zero, and the digest would see it.
            return np.minimum(np.abs(filled(values, 0.0)) / self.metadata["mean"], _LARGEST).astype(np.float32)


def weights_of(outputs: Sequence[Feature], fitted: Mapping[str, Metadata] | None = None) -> tuple[Feature, ...]:
    """The weights of the outputs that have any: unfitted, or with their metadata from `fitted`."""
    options = FeatureOptions(missing_value_strategy="drop_row")
    return tuple(
        WeightFeature(each.weight_name, column, "weight", options, fitted[each.weight_name] if fitted else {})
        for each in outputs
        if (column := each.output_options.weight_column) is not None
    )
