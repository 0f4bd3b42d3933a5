"""From a source's chunks to each feature's own Arrow type, with errors that say where."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._support.messages import warn
from feedline._table import KEY, BadValues, Spelling, contiguous
from feedline.errors import DataError
from feedline.preprocessing.features import Feature
from feedline.preprocessing.steps import PASSES, SteppedSource
from feedline.sources import Chunk, Source, Workers
from feedline.split import Splitter, keys_of

KEEP = "__keep__"
"""The column that says which rows stay."""


def raw_name(column: str) -> str:
    """The name under which a source's column is carried along untouched."""
    return f"__raw__{column}"


def has_column(source: Source, name: str) -> bool:
    try:
        source.match(name)
    except DataError:
        return False
    return True


def warn_of_absence(column: str, where: str) -> None:
    message = f"{where} has no {column!r}, which the model learned from, so its values count as missing."
    warn(message)


@dataclass(frozen=True)
class Parser:
    features: tuple[Feature, ...]
    columns: Mapping[str, str]
    """The source's column for each name that features, the splitter and `raw` ask for."""
    spellings: Mapping[str, Spelling]
    """By the same names."""
    raw: tuple[str, ...] = ()
    required: frozenset[str] = frozenset()
    """The features that a row must have, or be dropped."""
    lenient: bool = False
    """Whether a value that cannot be read is no error."""
    drops_unreadable: bool = False
    """Whether its row is then dropped. If not, it counts as missing."""
    splitter: Splitter | None = field(default=None, repr=False)
    part: int | None = None
    """The part of every row, for data that came split."""
    filtered: bool = False
    """Whether the source has a filter. Its rows are dropped only here, so that the others keep their places."""

    @classmethod
    def of(
        cls,
        source: Source,
        workers: Workers,
        features: Sequence[Feature],
        *,
        raw: Sequence[str] = (),
        splitter: Splitter | None = None,
        known: Mapping[str, Spelling] | None = None,
        **settings: Any,
    ) -> Parser:
        """Find the columns, and settle how each is spelled. `known` spellings decide where no row does."""
        key_columns = splitter.required_columns if splitter else []
        asked = [*(each.column for each in features), *key_columns, *raw]
        source.look_for(workers, asked)
        absent = {each.column for each in features if each.optional and not has_column(source, each.column)}
        for column in absent:
            warn_of_absence(column, source.name)
        columns = {name: source.match(name) for name in asked if name not in absent}
        numbers, dates = (
            [columns[each.column] for each in features if each.spelled_as == kind and each.column not in absent]
            for kind in ("number", "date")
        )
        if splitter and splitter.reads_dates:
            dates += [columns[name] for name in key_columns]
        fallback = {columns[name]: spelling for name, spelling in (known or {}).items() if name in columns}
        settled = source.spellings(workers, numbers=numbers, dates=dates, fallback=fallback) if numbers or dates else {}
        plain = Spelling(untyped=source.untyped, decimal=source.options.decimal or ".")
        if isinstance(source, SteppedSource):
            settings["filtered"] = source.filtered
            settled = dict.fromkeys(source.steps.made, replace(plain, untyped=False)) | settled
        return cls(
            tuple(replace(feature, folder=source.folder) for feature in features),
            columns,
            {name: settled.get(column, plain) for name, column in columns.items()} | dict.fromkeys(absent, plain),
            raw=tuple(raw),
            splitter=splitter,
            **settings,
        )

    @property
    def source_columns(self) -> list[str]:
        return [*dict.fromkeys(self.columns.values()), *([PASSES] if self.filtered else [])]

    @property
    def repetitive(self) -> set[str]:
        """The source's columns that everything which reads them would rather have dictionary-encoded."""
        others = [*self.raw, *(self.splitter.required_columns if self.splitter else [])]
        others += [feature.column for feature in self.features if not feature.repetitive]
        return set(self.columns.values()) - {self.columns.get(name) for name in others}

    def numbers_among(self, parsed: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        """Of what `parse` gave, the numbers, by the source's names for their columns."""
        numbers = (each for each in self.features if each.type == "number" and each.column in self.columns)
        return {self.columns[each.column]: parsed[each.name] for each in numbers}

    def parse(self, chunk: Chunk) -> tuple[dict[str, pa.Array], Counter[str]]:
        """The parsed columns by feature name, and how many rows are dropped for each reason."""
        keep = np.ones(chunk.table.num_rows, bool)
        dropped = Counter(malformed=chunk.malformed)

        def drop(reason: str, positions: np.ndarray) -> None:
            dropped[reason] += int(keep[positions].sum())
            keep[positions] = False

        passes = np.asarray(contiguous(chunk.table[PASSES])) if self.filtered else None
        if passes is not None:
            drop("filtered", ~passes)
        problems: list[tuple[int, str]] = []

        def attempt(parse: Callable[[Any], pa.Array | None], values: Any, column: str, blank: bool) -> pa.Array | None:
            while True:
                try:
                    return parse(values) if passes is None else _parse_passing(parse, values, passes)
                except BadValues as error:
                    if not (self.lenient and blank):
                        problems.append((int(error.positions[0]), f"column {column!r}: {error}"))
                        return None
                    if self.drops_unreadable:
                        drop(f"unreadable {column}", error.positions)
                    values = _blanked(values, error)

        parsed = {}
        for feature in self.features:
            column = self.columns.get(feature.column)
            given = pa.nulls(len(keep), pa.string()) if column is None else contiguous(chunk.table[column])
            parse = partial(_parse_feature, feature, self.spellings[feature.column])
            parsed[feature.name] = values = attempt(parse, given, column or feature.column, blank=True)
            if values is not None and feature.name in self.required and values.null_count:
                drop(f"missing {feature.name}", np.flatnonzero(values.is_null()))
        if self.splitter is not None:
            names = self.splitter.required_columns
            rows = chunk.table.select([self.columns[name] for name in names]).rename_columns(names)
            read = partial(keys_of, self.splitter, spellings=self.spellings)
            keys = attempt(read, rows, ", ".join(names), blank=False)
            parsed |= {} if keys is None else {KEY: contiguous(keys)}
        if problems:
            row, problem = min(problems, key=lambda found: found[0])
            hint = "" if self.lenient else " The source option `on_bad_rows: drop` leaves such rows out."
            raise DataError(f"{chunk.locate(row)}, {problem}.{hint if self.drops_unreadable else ''}")
        if self.part is not None:
            parsed[KEY] = pa.array(np.full(len(keep), self.part, np.int8))
        parsed |= {raw_name(name): contiguous(chunk.table[self.columns[name]]) for name in self.raw}
        return parsed | {KEEP: pa.array(keep)}, +dropped


def _parse_feature(feature: Feature, spelling: Spelling, values: pa.Array) -> pa.Array:
    return contiguous(feature.parse(values, spelling))


def _parse_passing(parse: Callable[[Any], pa.Array | None], values: Any, passes: np.ndarray) -> pa.Array | None:
    """`parse`, where what the rows that do not pass hold is no error, and what they get is of no account."""
    rows = np.flatnonzero(passes)
    if 2 * len(rows) > len(passes):  # then parsing the others too costs less than taking them out
        with contextlib.suppress(BadValues):
            return parse(values)
    try:
        parsed = parse(values.take(rows))
    except BadValues as error:
        raise BadValues(rows[error.positions], error.value, error.cause) from None
    return None if parsed is None else parsed.take(pa.array(np.cumsum(passes) - 1, mask=~passes))


def _blanked(values: pa.Array, error: BadValues) -> pa.Array:
    bad = np.zeros(len(values), bool)
    bad[error.positions] = True
    blanked = values.take(pa.array(np.arange(len(values)), mask=bad))
    if blanked.null_count == values.null_count:
        raise error  # the feature refuses missing values too, so trying again would never end
    return blanked
