"""A source as it is after the steps. Its tasks run them on each chunk that they read."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from feedline._support.hashing import json_digest
from feedline._table import Spelling, bare_rows, contiguous, is_text, unify
from feedline.errors import DataError
from feedline.preprocessing.steps._lookup import Meaning, spelled
from feedline.preprocessing.steps._steps import Plan, Steps, explain
from feedline.preprocessing.steps._values import BadRow, Scope
from feedline.sources import HEAD_BYTES, Chunk, Source, Workers

T = TypeVar("T")

PASSES = "__passes__"
"""Whoever asks for this column gets every row, and in it whether the row passes the filters."""

_LOOK_AHEAD = 16
"""How many times the rows that are wanted of the head may be read, to make up for those that a filter takes."""
_FEWEST_HEAD_ROWS = 1000


def with_steps(
    source: Source, steps: Steps, workers: Workers, *, filtered: bool, lenient: bool | None = None
) -> Source:
    """`lenient` takes unreadable values as missing. By default that is what `on_bad_rows: drop` asks for."""
    lenient = source.options.on_bad_rows == "drop" if lenient is None else lenient
    return SteppedSource(source, steps, workers, filtered, lenient) if steps else source


def without_steps(source: Source) -> Source:
    return source.base if isinstance(source, SteppedSource) else source


class SteppedSource(Source):
    """It runs only the steps that the columns asked for need, so the source may lack what the others read."""

    def __init__(self, base: Source, steps: Steps, workers: Workers, filtered: bool, lenient: bool) -> None:
        self.base = base
        self.steps = steps
        self.filtered = filtered and any(step.is_filter for step in steps.steps)
        self.folder = base.folder
        self.time_index = base.time_index
        self._workers = workers
        self._lenient = lenient
        self._meanings: dict[str, Meaning] = {}
        self._head: tuple[int, pa.Table] | None = None
        self._list_columns()

    def __getattr__(self, name: str) -> Any:
        """Its name, options and notes are those of the base, which may change them as it is read."""
        if name not in Source.__annotations__:
            raise AttributeError(name)
        return getattr(self.base, name)

    def fingerprint(self) -> str:
        return json_digest([self.base.fingerprint(), self.steps.digest, self.filtered])

    def look_for(self, workers: Workers, names: Iterable[str] | None = None) -> None:
        if names is not None:
            asked = list(names)
            names = [*self.steps.source_columns(asked), *self.steps.plan(asked, filtered=self.filtered).inputs]
        self.base.look_for(workers, names)
        self._list_columns()

    @property
    def fields(self) -> list[str]:
        return [name for name in self.base.fields if self.steps.made_as(name) is None]

    def find_fields(self, workers: Workers, columns: Sequence[str]) -> dict[str, list[str]]:
        found = self.base.find_fields(workers, [name for name in columns if name not in self.steps.made])
        return {column: [self.steps.made_as(name) or name for name in names] for column, names in found.items()}

    def match(self, name: str) -> str:
        if (made := self.steps.made_as(name)) is not None:
            self._locate(self.steps.plan([made]))
            return made
        try:
            return self.base.match(name)
        except DataError:
            return super().match(name)  # whose message lists the steps' columns too

    def map(
        self,
        fn: Callable[[Iterator[Chunk]], T],
        workers: Workers,
        columns: Sequence[str],
        *,
        repetitive: Collection[str] = (),
        stage: str | None = None,
    ) -> list[T]:
        shape, needed = self._shaper(columns, self._lenient)
        own = [name for name in repetitive if name in needed and name not in self.steps.made]
        return self.base.map(partial(_map_shaped, fn, shape), workers, needed, repetitive=own, stage=stage)

    def head(self, rows: int) -> pa.Table:
        if self._head is None or self._head[0] < rows or set(self.fields).difference(self._head[1].column_names):
            self._head = rows, self._read_head(rows)
        return self._head[1].slice(0, rows)

    def spellings(
        self,
        workers: Workers,
        *,
        numbers: Sequence[str] = (),
        dates: Sequence[str] = (),
        fallback: Mapping[str, Spelling] | None = None,
    ) -> dict[str, Spelling]:
        def among(names: Collection[str]) -> dict[str, Any]:
            chosen = {"numbers": numbers, "dates": dates}
            return {role: [name for name in each if name in names] for role, each in chosen.items()}

        made = [name for name in dict.fromkeys([*numbers, *dates]) if name in self.steps.made]
        spellings = self.base.spellings(workers, **among({*numbers, *dates}.difference(made)), fallback=fallback)
        if made:
            shape, _ = self._shaper([*made, PASSES], lenient=True)
            schema = shape(Chunk(self.base.head(1), str)).table.schema
            narrow = copy.copy(self)
            narrow.columns, narrow._head = [name for name in made if is_text(schema.field(name).type)], None
            spellings |= dict.fromkeys(made, Spelling())
            spellings |= Source.spellings(narrow, workers, **among(narrow.columns), fallback=fallback)
        return spellings

    def _list_columns(self) -> None:
        """A column that a step replaces keeps its place. One that cannot be made is not there."""
        made = [name for name in self.steps.made if all(map(self._has, self.steps.plan([name]).inputs))]
        own = (self.steps.made_as(name) or name for name in self.base.columns)
        columns = [name for name in dict.fromkeys([*own, *made]) if name in made or name not in self.steps.made]
        if columns != vars(self).get("columns"):
            self.columns, self._head = columns, None

    def _has(self, name: str) -> bool:
        try:
            self.base.match(name)
        except DataError:
            return False
        return True

    def _locate(self, plan: Plan) -> dict[str, str]:
        """The base's column for each of the plan's inputs."""
        located = {}
        for name in plan.inputs:
            try:
                located[name] = self.base.match(name)
            except DataError as error:
                step = next(step for step in plan.steps if name in step.reads.values())
                raise DataError(f"{error} It is needed by {step.title}.") from None
        return located

    def _shaper(self, columns: Sequence[str], lenient: bool) -> tuple[Callable[[Chunk], Chunk], list[str]]:
        """What turns a chunk of the base into one with these columns, and the columns that it must have."""
        plan = self.steps.plan(columns, filtered=self.filtered)
        located = self._locate(plan)
        if unsettled := {column: plan.inputs[name] for name, column in located.items() if column not in self._meanings}:
            kinds = {column: meaning.kind for column, meaning in unsettled.items()}
            known = {column: meaning.spelling for column, meaning in unsettled.items()}
            self._meanings |= spelled(self.base, self._workers, kinds, known)
        plan = replace(plan, inputs={name: self._meanings[column] for name, column in located.items()})
        own = [name for name in columns if name != PASSES and name not in plan.outputs]
        # With no column at all, there would be no rows to count.
        needed = list(dict.fromkeys([*own, *located.values()])) or self.base.columns[:1]
        return partial(_shape, plan, located, list(dict.fromkeys(columns)), lenient), needed

    def _read_head(self, rows: int) -> pa.Table:
        # A value that cannot be read is left for `map` to report, in its place among the other errors.
        shape, _ = self._shaper([*self.columns, *self.fields], lenient=True)
        asked = rows
        while True:
            top = self.base.head(asked)
            head = shape(Chunk(top, str)).table
            if len(head) >= rows or (len(top) < asked and top.nbytes < HEAD_BYTES // 2):
                return head
            if len(top) < asked or asked >= rows * _LOOK_AHEAD:
                break
            asked *= 2
        # The rows that pass may all lie further down.
        enough = min(rows, _FEWEST_HEAD_ROWS, max(len(top) // _LOOK_AHEAD, 1))
        if len(head) >= enough:
            return head
        tables = first_rows(self, self._workers, [*self.columns, *self.fields], enough)
        return unify(tables).slice(0, enough) if tables else head


def first_rows(
    source: Source, workers: Workers, columns: Sequence[str], rows: int, choose: Callable[..., Any] | None = None
) -> list[pa.Table]:
    """Of each partition, in order, the first `rows` rows that `choose` leaves. This reads the whole source."""
    found = source.map(partial(_first_rows, rows, choose), workers, columns, stage="Sampling")
    return [table for tables in found for table in tables]


def _first_rows(rows: int, choose: Callable[..., Any] | None, chunks: Iterator[Chunk]) -> list[pa.Table]:
    tables = []
    for chunk in chunks:
        if rows and len(table := choose(chunk.table) if choose else chunk.table):
            tables.append(table.take(np.arange(min(rows, len(table)))))  # a slice would hold on to the whole chunk
            rows -= len(tables[-1])
    return tables


def _map_shaped(fn: Callable[[Iterator[Chunk]], T], shape: Callable[[Chunk], Chunk], chunks: Iterator[Chunk]) -> T:
    return fn(map(shape, chunks))


def _shape(plan: Plan, located: Mapping[str, str], columns: Sequence[str], lenient: bool, chunk: Chunk) -> Chunk:
    table, size = chunk.table, chunk.table.num_rows
    try:
        cells = {name: contiguous(table[column]) for name, column in located.items()}
        made, passes = plan.run(cells, Scope(size, lenient))
    except BadRow as error:
        raise explain(chunk.locate(error.row), error) from None
    if PASSES in columns:
        made[PASSES], passes = pa.array(np.ones(size, bool) if passes is None else passes), None
    fields = [pa.field(name, made[name].type) if name in made else table.field(name) for name in columns]
    arrays = [made[name] if name in made else table[name] for name in columns]
    shaped = pa.table(arrays, schema=pa.schema(fields)) if columns else bare_rows(size)
    if passes is None or passes.all():
        return replace(chunk, table=shaped)
    rows = np.flatnonzero(passes)
    return replace(chunk, table=shaped.take(rows), locate=lambda row: chunk.locate(int(rows[row])))
