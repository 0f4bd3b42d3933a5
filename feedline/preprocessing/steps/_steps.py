"""The steps as the preprocessor keeps them, and the plan that runs only those which some columns need."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from feedline._support.hashing import json_digest
from feedline._table import one_value
from feedline.errors import ConfigError, DataError
from feedline.preprocessing.steps._config import StepConfig
from feedline.preprocessing.steps._expression import Node, columns_in, evaluate
from feedline.preprocessing.steps._lookup import LookUp, Meaning
from feedline.preprocessing.steps._values import ONE_ROW, BadRow, Scope, Value
from feedline.sources import normalize_name

_HINT = "TRY_CAST(... AS DOUBLE), or the source option `na_values`, takes such a value as missing."


@lru_cache(maxsize=1024)
def _parse(sql: str) -> Node:
    from feedline.preprocessing.steps._sql import translate  # sqlglot takes a tenth of a second to import

    return translate(sql)


def check_expression(title: str, sql: str) -> list[str]:
    """The names in an expression, once it is known to be allowed and, as far as that needs no data, right."""
    with _naming(title, sql):
        try:
            tree = _parse(sql)
            names = list(dict.fromkeys(columns_in(tree)))
            evaluate({name: Value(pa.nulls(1), "unknown", column=name) for name in names}, tree, ONE_ROW)
        except BadRow as error:
            raise ConfigError(str(error)) from None
    return names


@contextlib.contextmanager
def _naming(title: str, sql: str | None) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        shown = "" if sql is None else f", {sql if len(sql) <= 120 else sql[:117] + '...'!r}"
        raise ConfigError(f"{title}{shown}: {error}{'' if str(error).endswith(('?', '.')) else '.'}") from None
    except BadRow as error:
        raise BadRow(error.row, f"{title}, {error}") from None


@dataclass(frozen=True, eq=False)
class Step:
    """A filter; or, with a `name`, a derived column; or, with a `table`, a join."""

    title: str
    """What messages call it."""
    reads: Mapping[str, str]
    """The column that each name in the expression, or each key, stands for."""
    sql: str | None = None
    name: str | None = None
    table: LookUp | None = None

    @property
    def makes(self) -> list[str]:
        return list(self.table.columns) if self.table else [] if self.name is None else [self.name]

    @property
    def is_filter(self) -> bool:
        return self.table is None and self.name is None

    def run(self, values: dict[str, Value], scope: Scope) -> Scope:
        """Add its columns to `values`, and give the rows that are left."""
        given = {name: values[column].within(scope) for name, column in self.reads.items()}
        with _naming(self.title, self.sql):
            if self.table is not None:
                rows = self.table.rows_for(list(given.values()))
                for name, cells in self.table.columns.items():
                    values[name] = self.table.meanings[name].value(name, cells.take(rows), scope)
                return scope
            result = evaluate(given, _parse(self.sql), scope)
            if self.name is None:
                return scope.where(result.truths())
            result.as_column()  # so that a cell which cannot be read is blamed on this step
            values[self.name] = result
            return scope

    def to_json(self) -> dict[str, Any]:
        fields = vars(self) | {"reads": [list(pair) for pair in self.reads.items()]}
        return fields | {"table": self.table and self.table.to_json()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Step:
        table = None if stored["table"] is None else LookUp.from_json(stored["table"])
        step = cls(stored["title"], dict(stored["reads"]), stored["sql"], stored["name"], table)
        # The run may be a stranger's, so its expressions are checked like a config's.
        if table is None and check_expression(step.title, stored["sql"]) != list(step.reads):
            raise ValueError(f"{step.title} does not list its columns")
        return step


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    inputs: Mapping[str, Meaning]
    """The source's columns that these steps read."""
    outputs: Sequence[str]

    def run(self, cells: Mapping[str, pa.Array], scope: Scope) -> tuple[dict[str, pa.Array], np.ndarray | None]:
        """The outputs in every row; and, if there is a filter, which rows pass."""
        values = {name: meaning.value(name, cells[name], scope) for name, meaning in self.inputs.items()}
        for step in self.steps:
            scope = step.run(values, scope)
        return {name: values[name].as_column() for name in self.outputs}, scope.active


def _joined_by_type(cells: Mapping[str, list[pa.Array]], size: int) -> Iterator[tuple[list[int], dict[str, pa.Array]]]:
    """The rows whose values have the same types, and their columns. No value is converted to suit another row's."""
    if size == 1:
        yield [0], {name: column[0] for name, column in cells.items()}
        return
    typed = {name: _with_typed_nulls(column) for name, column in cells.items()}
    alike = defaultdict(list)
    for row in range(size):
        alike[tuple(column[row].type for column in typed.values())].append(row)
    for rows in alike.values():
        yield rows, {name: pa.concat_arrays([column[row] for row in rows]) for name, column in typed.items()}


def _with_typed_nulls(column: list[pa.Array]) -> list[pa.Array]:
    """So that rows with gaps stay with the others."""
    null = pa.nulls(1, next((cell.type for cell in column if not cell.null_count), pa.null()))
    return [null if cell.null_count else cell for cell in column]


def explain(where: str, error: BadRow) -> DataError:
    return DataError(f"{where}, {error}.{f' {_HINT}' if 'is not a number' in str(error) else ''}")


@dataclass(frozen=True, eq=False)
class Steps:
    """A config's steps, with all that they need to give the same columns for any later row."""

    steps: Sequence[Step] = ()
    inputs: Mapping[str, Meaning] = field(default_factory=dict)
    """The source's columns that the steps read, as they were in training."""
    _plans: dict[tuple[Any, ...], Plan] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        return bool(self.steps)

    def __reduce__(self) -> tuple[Any, ...]:
        return Steps, (self.steps, self.inputs)

    @cached_property
    def made(self) -> list[str]:
        """The columns that the steps add or replace."""
        return list(dict.fromkeys(name for step in self.steps for name in step.makes))

    @cached_property
    def digest(self) -> str:
        return json_digest(self.to_json())

    def agree_with(self, configs: Sequence[StepConfig]) -> bool:
        """Whether these have the same expressions and keys. No table is read, so its rows may differ."""
        given: list[Any] = []
        for index, config in enumerate(configs):
            given += (
                [list(config.join.keys)]
                if config.join
                else [[title, sql] for title, _, sql in config.expressions(index)]
            )
        return given == [list(step.reads) if step.table else [step.title, step.sql] for step in self.steps]

    def made_as(self, column: str) -> str | None:
        """The column among `made` that this name means."""
        return self._made_by_plain_name.get(normalize_name(column)) if self.steps else None

    def plan(self, columns: Iterable[str], *, filtered: bool = False) -> Plan:
        """What makes those of `columns` that steps make."""
        outputs = tuple(dict.fromkeys(filter(None, map(self.made_as, columns))))
        if (outputs, filtered) not in self._plans:
            needed, steps = set(outputs), []
            for step in reversed(self.steps):
                if (made := needed.intersection(step.makes)) or (filtered and step.is_filter):
                    steps.append(replace(step, table=step.table.only(made)) if step.table else step)
                    needed = needed - made | set(step.reads.values())
            inputs = {name: meaning for name, meaning in self.inputs.items() if name in needed}
            self._plans[outputs, filtered] = Plan(steps[::-1], inputs, outputs)
        return self._plans[outputs, filtered]

    def source_columns(self, columns: Sequence[str]) -> list[str]:
        """What a source or a record must have, for these columns to be read or made."""
        own = [name for name in columns if self.made_as(name) is None]
        return list(dict.fromkeys([*own, *self.plan(columns).inputs]))

    def replay(
        self, records: Sequence[Callable[[str], Any]], columns: Sequence[str], *, lenient: bool
    ) -> list[dict[str, Any]]:
        """Each record's values for those of `columns` that steps make. A record gives its value of a named column."""
        plan, names = self.plan(columns), {column: name for column in columns if (name := self.made_as(column))}
        cells = {name: [one_value(value_of(name)) for value_of in records] for name in plan.inputs}
        found: list[dict[str, Any]] = [{} for _ in records]
        for rows, joined in _joined_by_type(cells, len(records)):
            try:
                made, _ = plan.run(joined, Scope(len(rows), lenient))
            except BadRow as error:
                raise explain("The record", error) from None
            for column, name in names.items():
                for row, value in zip(rows, made[name].to_pylist(), strict=True):
                    found[row][column] = value
        return found

    def to_json(self) -> dict[str, Any]:
        inputs = {name: asdict(meaning) for name, meaning in self.inputs.items()}
        return {"inputs": inputs, "steps": [step.to_json() for step in self.steps]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Steps:
        inputs = {name: Meaning.from_json(meaning) for name, meaning in stored["inputs"].items()}
        steps, known = [Step.from_json(each) for each in stored["steps"]], set(inputs)
        for step in steps:
            if not known.issuperset(step.reads.values()):
                raise ValueError(f"{step.title} reads a column that nothing gives")
            known.update(step.makes)
        return cls(steps, inputs)

    @cached_property
    def _made_by_plain_name(self) -> dict[str, str]:
        return {normalize_name(name): name for name in self.made}
