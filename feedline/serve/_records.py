"""A request's JSON records as tensors. Nothing in a request is ever taken for a path or a URL."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from feedline.errors import ConfigError, DataError
from feedline.preprocessing import Feature, Preprocessor
from feedline.sources import value_in

Where = tuple[str | int, ...]

_LONGEST_MESSAGE = 500
_UNFIT_VALUE = (ValueError, TypeError, OverflowError, pa.ArrowException)
"""JSON can hold what no table does, such as a number of 400 digits."""


class Refusal(Exception):
    """A request that gets no predictions. `where` leads to its fault, as in FastAPI's own errors."""

    def __init__(self, message: str, *where: str | int, status: int = 422) -> None:
        super().__init__(message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}...")
        self.where, self.status = where, status


def reads_files(feature: Feature) -> bool:
    """Whether a text value would be opened as a file, as an image's or a sound's is."""
    return feature.lazy or type(feature).external_fingerprint is not Feature.external_fingerprint


class RecordReader:
    """Gives the preprocessor a record of its own making, so that no spelling of a key gets a path past it."""

    def __init__(self, preprocessor: Preprocessor) -> None:
        self._preprocessor = preprocessor
        self._columns = preprocessor.input_columns
        self._media = {feature.column for feature in preprocessor.inputs if reads_files(feature)}
        for column in self._media:
            if preprocessor.steps.made_as(column):
                raise ConfigError(
                    f"This run cannot be served: a step makes the paths in {column!r}, so a request could choose "
                    "which file the server reads. Train with the files' paths or bytes in a column of the source."
                )

    def encode(self, records: Sequence[Any], *, single: bool) -> Iterator[dict[str, Any]]:
        """The input tensors of each of a request's records. A `single` one is the whole body."""
        places: list[Where] = [("body",)] if single else [("body", position) for position in range(len(records))]
        own = [self._values(record, where) for record, where in zip(records, places, strict=True)]
        rows = self._preprocessor.encode_records(own, self._preprocessor.inputs)
        for values, where in zip(own, places, strict=True):
            try:
                yield next(rows)
            except _UNFIT_VALUE:
                self._blame(values, where)
                raise

    def _values(self, record: Any, where: Where) -> dict[str, Any]:
        if not isinstance(record, dict):
            raise Refusal("A record is a JSON object, with a value or null for each input.", *where)
        return {column: self._value(record, column, where) for column in self._columns}

    def _value(self, record: Mapping[str, Any], column: str, where: Where) -> Any:
        try:
            value = value_in(record, column)
        except KeyError:
            raise Refusal(
                f"The record has no key {column!r}. For a missing value, give null.", *where, column
            ) from None
        if column not in self._media or value is None:
            return value
        try:
            return base64.b64decode(value, validate=True)
        except (ValueError, TypeError):
            message = f"The record's {column!r} must be a file's content in base64. The server reads no path or URL."
            raise Refusal(message, *where, column) from None

    def _blame(self, values: dict[str, Any], where: Where) -> None:
        """Refuse the first input that cannot be read, by the column without which it can."""
        for feature in self._preprocessor.inputs:
            if error := self._failure(feature, values):
                columns = self._preprocessor.steps.source_columns([feature.column])
                named = [column for column in columns if repr(column) in str(error)]
                named = named or [column for column in columns if not self._failure(feature, values | {column: None})]
                column = [*named, *columns, feature.column][0]
                unreadable = f"The record's {column!r} holds a value that cannot be read for a {feature.type} input."
                raise Refusal(str(error) if isinstance(error, DataError) else unreadable, *where, column) from None

    def _failure(self, feature: Feature, values: Mapping[str, Any]) -> Exception | None:
        try:
            self._preprocessor.encode_record(values, [feature])
        except _UNFIT_VALUE as error:
            return error
        return None
