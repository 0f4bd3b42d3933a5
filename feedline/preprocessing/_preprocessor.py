"""The fitted preprocessing, which turns any later table or record into the tensors that training saw."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._storage import Location, StoredFormat, translate_damage
from feedline._support.hashing import json_digest
from feedline._support.markup import overview, tag
from feedline._support.messages import listed, warn
from feedline._table import BadValues, RowRange, Spelling, null_where
from feedline.engine import DataFrameEngine, on_threads
from feedline.errors import DataError, SourceNotFoundError
from feedline.preprocessing._census import Census
from feedline.preprocessing._display import features_in_words, features_table
from feedline.preprocessing._encoding import Encoder, tensor_column
from feedline.preprocessing._parser import Parser, has_column, warn_of_absence
from feedline.preprocessing.features import Feature
from feedline.preprocessing.features._base import FEATURES, Metadata, OutputOptions
from feedline.preprocessing.features._embedding import EmbeddedText
from feedline.preprocessing.features._vocabulary import UNKNOWN
from feedline.preprocessing.features._weight import weights_of
from feedline.preprocessing.steps import Steps, with_steps
from feedline.sources import (
    REMARKS_NOTE,
    TOTALS_NOTE,
    UNITS_NOTE,
    Chunk,
    Source,
    SourceOptions,
    open_source,
    value_in,
)

_FORMAT = StoredFormat("feedline-preprocessor", version=2)
"""Version 2 has steps. A preprocessor without any is written as version 1."""


@dataclass(frozen=True, eq=False, repr=False)
class Preprocessor:
    """The fitted steps and features. From `backend.preprocess(...).preprocessor` or `Preprocessor.load`.

    Args:
        inputs: The fitted input features.
        outputs: The fitted output features.
        source_options: The options that the user gave, not those that were detected: a later file may be saved another
            way.
        spellings: By column: how training's source wrote its numbers or dates.
        census: By part: what the report shows, and what prediction compares its rows with.
        preprocessing: The config's section of that name, by which rows that are prepared later are split as these were.
        label_categories: The `categories` and `ordered` of each output whose labels came as a pandas `Categorical`.
        weights: The row weights of the outputs that have a `weight_column`. Prediction needs none of them.
        steps: The joins, derived columns and filters that come before the features.
    """

    inputs: tuple[Feature, ...]
    outputs: tuple[Feature, ...]
    source_options: SourceOptions
    spellings: Mapping[str, Spelling]
    _label_types: Mapping[str, str]
    """The Arrow type in which each output's labels came, and so go back."""
    _storage_options: Mapping[str, Any] | None = None
    census: Mapping[str, Census] = field(default_factory=dict)
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    label_categories: Mapping[str, Any] = field(default_factory=dict)
    weights: tuple[Feature, ...] = field(default=(), kw_only=True)
    steps: Steps = field(default_factory=Steps, kw_only=True)

    def __post_init__(self) -> None:
        # Or else new data would be read at training's version, and a stranger's run could bring its own SQL.
        object.__setattr__(self, "source_options", self.source_options.for_other_sources())

    def __repr__(self) -> str:
        return f"<Preprocessor: {features_in_words(self)}>"

    def _repr_html_(self) -> str:
        steps = (
            tag("li", step.title, [": ", tag("code", step.sql)] if step.sql else None) for step in self.steps.steps
        )
        return overview("Preprocessor", ["digest ", tag("code", self.digest)], tag("ol", steps), features_table(self))

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.inputs + self.outputs + self.weights

    @property
    def input_columns(self) -> list[str]:
        """The columns that a table or a record must have for a prediction."""
        return self.steps.source_columns([feature.column for feature in self.inputs])

    @property
    def metadata(self) -> dict[str, Metadata]:
        """What was fitted, as JSON data by feature name."""
        return {feature.name: feature.metadata for feature in self.features}

    def transform(self, source: Any, **source_options: Any) -> pa.Table:
        """A column of tensors for each input, and for each output that the source has. No row is dropped.

        Args:
            source: A file, folder, glob or URL, a list of them, or a table in memory. docs/sources.md has every kind.
            **source_options: Source options that win over training's.
        """
        with on_threads() as engine:
            opened = self.open_source(source, engine, source_options)
            present = [feature for feature in self.outputs if has_column(opened, feature.column)]
            parser = self.parser(opened, engine, [*self.inputs, *present])
            parts = opened.map(partial(_parse_all, parser), engine, parser.source_columns, repetitive=parser.repetitive)
        tables = [table for part in parts for table in part]
        edges = np.cumsum([0, *map(len, tables)]).tolist()
        rows = RowRange(0, edges[-1], edges, tables)
        encoder = Encoder(rows, np.arange(len(rows)), np.zeros(len(rows), np.int8), {}, [0], [opened.name])
        return pa.table({each.name: tensor_column(each.load(encoder.encode(each))) for each in parser.features})

    def transform_record(self, record: Mapping[Any, Any]) -> dict[str, Any]:
        """`transform` for one row, as NumPy scalars and arrays.

        Args:
            record: A value for each of `input_columns`. An output is encoded too, if the record has its column.
        """
        outputs = [
            each for each in self.outputs if all(name in record for name in self.steps.source_columns([each.column]))
        ]
        return self.encode_record(record, [*self.inputs, *outputs])

    def save(self, url: str | os.PathLike[str] | Location, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write one JSON file, which holds the steps' look-up tables too.

        Args:
            url: The file, or a folder in which to write `preprocessor.json`.
            storage_options: What fsspec needs for a URL, such as credentials. By default the backend's.
        """
        _file_at(url, storage_options or self._storage_options).write_bytes(self.to_bytes())

    @classmethod
    def load(
        cls, url: str | os.PathLike[str] | Location, storage_options: Mapping[str, Any] | None = None
    ) -> Preprocessor:
        """Open what `save` wrote. That runs no code, and reads nothing else.

        Args:
            url: The file, or a folder that has a `preprocessor.json`, as a run does.
            storage_options: What fsspec needs for a URL, such as credentials.
        """
        file = _file_at(url, storage_options)
        try:
            return cls.from_bytes(file.read_bytes(), file, storage_options)
        except FileNotFoundError:
            raise SourceNotFoundError(f"There is no preprocessor at {file}.") from None

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        return _FORMAT.encode(self.to_json())

    @classmethod
    def from_bytes(cls, data: bytes, file: Location, storage_options: Mapping[str, Any] | None = None) -> Preprocessor:
        """The inverse of `to_bytes`.

        Args:
            data: A preprocessor file's content.
            file: Where it came from, for errors to name.
            storage_options: For features whose values are URLs: what fsspec needs to read them.
        """
        with translate_damage(file):
            return cls.from_json(_FORMAT.parse(data, file), storage_options)

    def to_json(self) -> dict[str, Any]:
        return _FORMAT.stamp(
            {
                "version": 2 if self.steps else 1,
                **({"steps": self.steps.to_json()} if self.steps else {}),
                "inputs": [_feature_to_json(feature) for feature in self.inputs],
                "outputs": [_feature_to_json(feature) for feature in self.outputs],
                **({"weights": {each.name: each.metadata for each in self.weights}} if self.weights else {}),
                "source": self.source_options.model_dump(mode="json", exclude_unset=True),
                "spellings": {column: asdict(spelling) for column, spelling in self.spellings.items()},
                "label_types": dict(self._label_types),
                "census": {part: asdict(census) for part, census in self.census.items()},
                **({"preprocessing": dict(self.preprocessing)} if self.preprocessing else {}),
                **({"label_categories": dict(self.label_categories)} if self.label_categories else {}),
            }
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], storage_options: Mapping[str, Any] | None) -> Preprocessor:
        """The inverse of `to_json`.

        Args:
            stored: The parsed document.
            storage_options: For features whose values are URLs: what fsspec needs to read them.
        """
        inputs, outputs = (
            tuple(_feature_from_json(entry, storage_options) for entry in stored[role])
            for role in ("inputs", "outputs")
        )
        spellings = {column: Spelling(**spelling) for column, spelling in stored["spellings"].items()}
        options = SourceOptions.parse(stored["source"], "source")
        census = {part: Census(**counts) for part, counts in stored.get("census", {}).items()}
        settings = stored.get("preprocessing", {})
        weights = weights_of(outputs, stored.get("weights"))
        steps = Steps.from_json(stored["steps"]) if "steps" in stored else Steps()
        labels, categories = stored["label_types"], stored.get("label_categories", {})
        return cls(
            inputs,
            outputs,
            options,
            spellings,
            labels,
            storage_options,
            census,
            settings,
            categories,
            weights=weights,
            steps=steps,
        )

    def portable_files(self) -> dict[str, bytes]:
        """What an exported run needs beside this preprocessor, by file name: its embedding models."""
        embedded = [each for each in self.inputs if isinstance(each, EmbeddedText)]
        return {name: data for each in embedded for name, data in each.portable_files().items()}

    def with_portable_files(self, folder: Location) -> Preprocessor:
        """The same, but that it reads its embedding models from an exported run and from nowhere else.

        Args:
            folder: Holds `portable_files`.
        """
        inputs = (replace(each, exported_to=folder) if isinstance(each, EmbeddedText) else each for each in self.inputs)
        return replace(self, inputs=tuple(inputs))

    @cached_property
    def digest(self) -> str:
        statistics = [[feature.name, feature.type, feature.statistics] for feature in self.features]
        # They change no tensor, but a run must not be resumed under others.
        class_weights = [[each.name, given] for each in self.outputs if (given := each.output_options.class_weights)]
        return json_digest(statistics + class_weights)

    @cached_property
    def _missing(self) -> frozenset[str]:
        return frozenset(self.source_options._missing)

    @property
    def _lenient(self) -> bool:
        return self.source_options.on_bad_rows == "drop"

    @cached_property
    def _knows_total(self) -> bool:
        """Whether training had a category called Total, which a last row may then be one of."""
        labels = [each.metadata.get("idx2str", []) for each in self.inputs if each.type == "category"]
        return any(not {"Total", "TOTAL", "total", "Sum"}.isdisjoint(each) for each in labels)

    def concerns(self) -> list[str]:
        """What is odd in the training rows, such as a constant column."""
        return [f"Column {each.column!r} {concern}." for each in self.features for concern in each.concerns()]

    def warn_of_concerns(self) -> None:
        """Give each of `concerns` as a warning."""
        for concern in self.concerns():
            warn(concern)

    def open_source(
        self,
        source: Any,
        engine: DataFrameEngine,
        overrides: Mapping[str, Any],
        storage_options: Any = None,
        *,
        filtered: bool = False,
    ) -> Source:
        """Open a later table as training's was, with the steps' columns.

        Args:
            source: Any source.
            engine: Reads it.
            overrides: Source options that win over training's.
            storage_options: What fsspec needs for its URL, such as credentials.
            filtered: Whether the steps' filters apply, as they do for evaluation.
        """
        # A row that the reader dropped would have no prediction.
        given = {"totals_row": False} if self._knows_total else {}
        given |= self.source_options.model_dump(exclude_unset=True)
        options = SourceOptions.parse({**given, "on_bad_rows": "error", "keep_empty_rows": True, **overrides}, "source")
        labels = [feature.column for feature in self.outputs + self.weights]
        if self.steps:
            labels = [name for name in (*labels, *self.steps.inputs) if name not in self.input_columns]
        opened = open_source(source, engine, options, storage_options or self._storage_options, optional=labels)
        for note, option in ((UNITS_NOTE, "units_row"), (TOTALS_NOTE, "totals_row"), (REMARKS_NOTE, "keep_remarks")):
            if option not in overrides:
                opened.warn_of(note)
        return with_steps(opened, self.steps, engine, filtered=filtered, lenient=self._lenient)

    def parser(self, source: Source, engine: DataFrameEngine, features: Sequence[Feature], **settings: Any) -> Parser:
        """What parses a later table's chunks, with training's spellings where its own rows do not decide.

        Args:
            source: What `open_source` gave.
            engine: Reads it, if its first rows leave a spelling open.
            features: Those of `features` to parse.
            **settings: The parser's other fields, such as `raw` and `required`.
        """
        return Parser.of(source, engine, features, known=self.spellings, lenient=self._lenient, **settings)

    def encode_record(self, record: Mapping[Any, Any], features: Sequence[Feature]) -> dict[str, Any]:
        """One row's tensors by feature name, after the steps that these features need.

        Args:
            record: The row's values, by column.
            features: Those of `features` to encode.
        """
        return self._encode(record, self._replay([record], features)[0], features)

    def encode_records(
        self, records: Sequence[Mapping[Any, Any]], features: Sequence[Feature]
    ) -> Iterator[dict[str, Any]]:
        """`encode_record` for each, with the steps run once for all. A bad record's error comes in its turn.

        Args:
            records: Each row's values, by column.
            features: Those of `features` to encode.
        """
        try:
            made = self._replay(records, features)
        except (ValueError, TypeError, OverflowError, pa.ArrowException):  # One by one, to find whose fault it is.
            return (self.encode_record(record, features) for record in records)
        return (self._encode(record, own, features) for record, own in zip(records, made, strict=True))

    def _replay(self, records: Sequence[Mapping[Any, Any]], features: Sequence[Feature]) -> list[dict[str, Any]]:
        if not self.steps:
            return [{}] * len(records)
        readers = [partial(self._value_in, record) for record in records]
        return self.steps.replay(readers, [feature.column for feature in features], lenient=self._lenient)

    def _encode(
        self, record: Mapping[Any, Any], made: Mapping[str, Any], features: Sequence[Feature]
    ) -> dict[str, Any]:
        encoded = {}
        for feature in features:
            column = feature.column
            value = made[column] if column in made else self._value_in(record, column, optional=feature.optional)
            spelling = self.spellings[feature.column]
            try:
                encoded[feature.name] = feature.encode_value(value, spelling)
            except BadValues as error:
                if not self._lenient:
                    raise DataError(f"The record's {feature.column!r}: {error}.") from None
                encoded[feature.name] = feature.encode_value(None, spelling)
        return encoded

    def _value_in(self, record: Mapping[Any, Any], column: str, *, optional: bool = False) -> Any:
        value = record[column] if column in record else _find(record, column, optional)
        if self._missing and isinstance(value, str | int | float | np.number) and str(value) in self._missing:
            return None
        return value

    def as_labels(self, output: str, text: pa.Array) -> pa.Array:
        """Predicted labels in the type that the training data had them in.

        Args:
            output: The output feature's name.
            text: Its predicted labels, as text.
        """
        kind = self._label_types.get(output)
        if kind is None:
            return text
        if kind != "string":
            text = null_where(text, pc.equal(text, UNKNOWN))
        return text.cast(kind)


def _file_at(url: str | os.PathLike[str] | Location, storage_options: Mapping[str, Any] | None) -> Location:
    location = Location.of(url, storage_options)
    is_folder = not location.name.endswith(".json") and location.is_folder()
    return location / "preprocessor.json" if is_folder else location


def _find(record: Mapping[Any, Any], column: str, optional: bool) -> Any:
    try:
        return value_in(record, column)
    except KeyError:
        if optional:
            warn_of_absence(column, "The record")
            return None
        raise DataError(f"The record has no key {column!r}. Its keys are: {listed(record)}.") from None


def _parse_all(parser: Parser, chunks: Iterator[Chunk]) -> list[pa.Table]:
    return [pa.table(parser.parse(chunk)[0]) for chunk in chunks if chunk.table.num_rows]


def _feature_to_json(feature: Feature) -> dict[str, Any]:
    output_options = feature.output_options.model_dump(exclude_none=True)
    return {
        "name": feature.name,
        "column": feature.column,
        "type": feature.type,
        "version": feature.version,
        "options": feature.options.model_dump(mode="json"),
        "metadata": feature.metadata,
        **({"output_options": output_options} if output_options else {}),
    }


def _feature_from_json(entry: Mapping[str, Any], storage_options: Mapping[str, Any] | None) -> Feature:
    cls = FEATURES[entry["type"]]
    options = cls.Options.parse(entry["options"], f"Feature {entry['name']!r}: preprocessing")
    own = OutputOptions.parse(entry.get("output_options"), f"Feature {entry['name']!r}")
    return cls._class_for(options)(
        entry["name"], entry["column"], entry["type"], options, entry["metadata"], storage_options, output_options=own
    )
