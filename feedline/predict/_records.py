"""Records in memory, as batches of tensors."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.cache import Tensors
from feedline.errors import DataError
from feedline.preprocessing import Preprocessor


def encode_records(preprocessor: Preprocessor, records: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """A record's tensors never depend on the types of its neighbours' values."""
    if isinstance(records, Mapping | str) or hasattr(records, "columns") or not isinstance(records, Iterable):
        raise DataError(
            f"Give a list of records, not a {type(records).__name__}. "
            "predict_record takes one record, and batch_predict a table."
        )
    records = list(records)
    for position, record in enumerate(records):
        if not hasattr(record, "keys"):
            problem = f"A record is a dict of values by column, not a {type(record).__name__}."
            raise _error_at(position, len(records), problem)
    return _naming_positions(preprocessor.encode_records(records, preprocessor.inputs), len(records))


def stack_rows(preprocessor: Preprocessor, rows: Iterable[Mapping[str, Any]], batch_size: int) -> Iterator[Tensors]:
    """Encoded records as batches of the inputs' tensors."""
    rows = iter(rows)
    while batch := list(itertools.islice(rows, batch_size)):
        yield {feature.name: np.array([row[feature.name] for row in batch]) for feature in preprocessor.inputs}


def _naming_positions(rows: Iterator[dict[str, Any]], count: int) -> Iterator[dict[str, Any]]:
    for position in range(count):
        try:
            yield next(rows)
        except DataError as error:
            raise _error_at(position, count, str(error)) from None


def _error_at(position: int, count: int, problem: str) -> DataError:
    return DataError(problem if count == 1 else f"records[{position}]: {problem}")
