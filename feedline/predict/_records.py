"""Records in memory, as batches of tensors."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.cache import Tensors
from feedline.errors import DataError
from feedline.preprocessing import Preprocessor


def encode_records(preprocessor: Preprocessor, records: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Each record is read by itself, so that its tensors never depend on the types of its neighbours' values."""
    if isinstance(records, Mapping | str) or hasattr(records, "columns") or not isinstance(records, Iterable):
        raise DataError(
            f"Give a list of records, not a {type(records).__name__}. "
            "predict_record takes one record, and batch_predict a table."
        )
    records = list(records)
    return (_encode(preprocessor, record, position, len(records)) for position, record in enumerate(records))


def stack_rows(preprocessor: Preprocessor, rows: Iterable[Mapping[str, Any]], batch_size: int) -> Iterator[Tensors]:
    """Encoded records as batches of the inputs' tensors."""
    rows = iter(rows)
    while batch := list(itertools.islice(rows, batch_size)):
        yield {feature.name: np.array([row[feature.name] for row in batch]) for feature in preprocessor.inputs}


def _encode(preprocessor: Preprocessor, record: Any, position: int, count: int) -> dict[str, Any]:
    try:
        if not hasattr(record, "keys"):
            raise DataError(f"A record is a dict of values by column, not a {type(record).__name__}.")
        return preprocessor.encode_record(record, preprocessor.inputs)
    except DataError as error:
        if count == 1:
            raise
        raise DataError(f"records[{position}]: {error}") from None
