"""Columns of text as the numbers, times and flags that inference takes them for."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import BadValues, Spelling, as_times, contiguous, is_text, matches, per_distinct, plain_text
from feedline.errors import DataError
from feedline.preprocessing._config import Config
from feedline.preprocessing._inference import resolve
from feedline.preprocessing._parser import Parser
from feedline.preprocessing._passes import unfitted_features
from feedline.preprocessing.features import Feature
from feedline.preprocessing.features._binary import meanings
from feedline.sources import Chunk, Source, Workers

_SAMPLE_ROWS = 1_000
_WHOLE_NUMBER = r"0|-?[1-9][0-9]*"

Conversion = Callable[[pa.Array], pa.Array]


@dataclass(frozen=True)
class TextConverter:
    conversions: Mapping[str, Conversion]

    @classmethod
    def of(cls, source: Source, workers: Workers) -> Self:
        source.look_for(workers)
        head = source.head(_SAMPLE_ROWS)
        texts = [each.name for each in head.schema if is_text(each.type) or (source.untyped and each.type == pa.null())]
        if not texts or not len(head):
            return cls({})
        config, _ = resolve(Config.load({"input_features": [{"name": name} for name in texts]}), source, workers)
        typed = [each for each in config.input_features or [] if each.type in ("number", "date", "binary", "category")]
        features = unfitted_features(config.model_copy(update={"input_features": typed}), None) if typed else []
        spellings = Parser.of(source, workers, features).spellings
        conversions = {each.column: _conversion(each, spellings[each.column], head[each.column]) for each in features}
        return cls({column: conversion for column, conversion in conversions.items() if conversion})

    def convert(self, chunk: Chunk) -> pa.Table:
        columns = {}
        for name in chunk.table.column_names:
            column = contiguous(chunk.table[name])
            # Each chunk would have categories of its own.
            column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            try:
                columns[name] = self.conversions[name](column) if name in self.conversions else column
            except BadValues as error:
                raise DataError(f"{chunk.locate(int(error.positions[0]))}, column {name!r}: {error}.") from None
        return pa.table(columns)


def _conversion(feature: Feature, spelling: Spelling, sample: pa.ChunkedArray) -> Conversion | None:
    if feature.type == "number":
        return partial(_numbers, feature, spelling)
    if feature.type == "binary":
        return _flags
    if feature.type == "date":
        zoned = matches(plain_text(sample).drop_null(), r".*\d:\d\d.*(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)\s*").any()
        with contextlib.suppress(BadValues):  # or else they are counts of seconds, which stay numbers
            as_times(contiguous(sample), spelling)
            return partial(_times, spelling, pa.timestamp("us", "UTC" if zoned else None))
    return _codes if spelling.untyped else None


def _numbers(feature: Feature, spelling: Spelling, column: pa.Array) -> pa.Array:
    """Whole numbers come from their digits, since a float would round long ones."""
    numbers = feature.parse(column, spelling)
    digits = pc.if_else(numbers.is_valid(), plain_text(column), None)
    with contextlib.suppress(pa.ArrowInvalid):
        if matches(digits.drop_null(), r"-?[0-9]+").all():
            return digits.cast(pa.int64())
    return numbers


def _codes(column: pa.Array) -> pa.Array:
    """Labels such as store ids, as the integers that would be written in just that way."""
    text = plain_text(column)
    with contextlib.suppress(pa.ArrowInvalid):
        if matches(text.drop_null(), _WHOLE_NUMBER).all():
            return text.cast(pa.int64()) if text.null_count < len(text) else pa.nulls(len(text))
    return text


def _flags(column: pa.Array) -> pa.Array:
    return per_distinct(plain_text(column), _truths)


def _truths(labels: pa.Array) -> pa.Array:
    return pa.array([None if each is None else meanings([each]) == {True} for each in labels.to_pylist()], pa.bool_())


def _times(spelling: Spelling, kind: pa.DataType, column: pa.Array) -> pa.Array:
    return as_times(column, spelling)[1].cast(kind)
