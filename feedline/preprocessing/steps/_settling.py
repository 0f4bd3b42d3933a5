"""From a config's steps to `Steps`: finds their columns in the training data, and reads the look-up tables."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from feedline._support.messages import listed, unknown, warn
from feedline._table import contiguous, is_text, plain_text, tidy, unify
from feedline.engine import DataFrameEngine
from feedline.errors import ConfigError, DataError, FeedlineError
from feedline.preprocessing.steps._config import JoinConfig, StepConfig
from feedline.preprocessing.steps._lookup import LookUp, as_declared, spelled
from feedline.preprocessing.steps._source import first_rows
from feedline.preprocessing.steps._steps import Step, Steps, check_expression
from feedline.preprocessing.steps._values import Kind, Scope, Value, kind_of
from feedline.sources import FileSource, InProcess, Source, normalize_name, open_source

_SAMPLE_ROWS = 10_000
_RESERVED = re.compile(r"__\w+__.*|\s*")


def check_steps(configs: Sequence[StepConfig]) -> None:
    """Refuse whatever is wrong with the steps, as far as that can be known without any data."""
    for index, config in enumerate(configs):
        for title, name, sql in config.expressions(index):
            if name is not None and _RESERVED.fullmatch(name):
                raise ConfigError(f"{title}: that name is reserved.")
            check_expression(title, sql)


def settle_steps(
    configs: Sequence[StepConfig],
    source: Source,
    engine: DataFrameEngine,
    labels: Collection[str],
    storage_options: Mapping[str, Any] | None,
) -> Steps:
    """`labels` are the columns that are declared to be categories or text. Notes are added to the source's."""
    if not configs:
        return Steps()
    names, steps = _Names(source, engine), []
    labels = set(map(normalize_name, labels))
    for index, config in enumerate(configs):
        if config.join is not None:
            with _naming(title := f"steps[{index}] (join)"):
                steps.append(_join(title, config.join, names, labels, storage_options))
            names.add(steps[-1].makes)
        for title, name, sql in config.expressions(index):
            written = check_expression(title, sql)
            with _naming(title):
                reads = {each: names.read(each) for each in written}
            steps.append(Step(title, reads, sql, name and (names.existing(name) or name)))
            names.add(steps[-1].makes)

    head = source.head(_SAMPLE_ROWS)
    kinds = {name: as_declared(_kind(source, engine, head, name), name, labels) for name in names.inputs}
    settled = Steps(steps, spelled(source, engine, kinds))
    _rehearse(settled, head, source)
    return settled


@contextlib.contextmanager
def _naming(title: str) -> Iterator[None]:
    try:
        yield
    except FeedlineError as error:
        error.args = (f"{title}: {error}",)
        raise


class _Names:
    """The columns that there are at some step."""

    def __init__(self, source: Source, engine: DataFrameEngine) -> None:
        self.source = source
        self.engine = engine
        self.inputs: dict[str, None] = {}
        """The source's columns that have been read."""
        self._made: dict[str, str] = {}

    def add(self, names: Sequence[str]) -> None:
        self._made |= {normalize_name(name): name for name in names}

    def existing(self, name: str) -> str | None:
        with contextlib.suppress(DataError):
            return self._made.get(normalize_name(name)) or self.source.match(name)
        return None

    def read(self, name: str) -> str:
        if made := self._made.get(normalize_name(name)):
            return made
        self.source.look_for(self.engine, [name])
        if (column := self.existing(name)) is None:
            known = dict.fromkeys([*self.source.columns, *self._made.values()])
            raise DataError(f"{unknown('column', name, known)} Text goes in single quotes.")
        self.inputs[column] = None
        return column


def _join(
    title: str, config: JoinConfig, names: _Names, labels: Collection[str], storage_options: Mapping[str, Any] | None
) -> Step:
    reads = {name: names.read(name) for name in config.keys}
    table = open_source(config.table, names.engine, config.source, storage_options)
    table.look_for(InProcess(), config.columns and [*config.keys.values(), *config.columns])
    keys = [table.match(name) for name in config.keys.values()]
    others = [name for name in table.columns if name not in keys]
    notes, added = [], {}
    for column in others if config.columns is None else map(table.match, config.columns):
        added[column] = name = config.prefix + column
        if names.existing(name):
            added[column] = f"{_stem(table)}_{name}"
            notes.append(f"the data has a column {name!r}, so that of the look-up table is named {added[column]!r}.")
    if taken := [name for name in added.values() if names.existing(name) or _RESERVED.fullmatch(name)]:
        raise ConfigError(f"the data has {listed(taken)} already. Give the join a `prefix`.")

    look_up = LookUp.read(table, keys, added, labels)
    notes += [f"{name!r} is not joined: it holds objects." for name in added.values() if name not in look_up.columns]
    names.source.notes += [f"{title}: {note}" for note in (*table.notes, *notes)]
    return Step(title, reads, table=look_up)


def _stem(table: Source) -> str:
    """Of a lone file's name."""
    is_file = isinstance(table, FileSource) and len(table.files) == 1
    return re.sub(r"\W", "_", table.files[0].location.name.partition(".")[0]) if is_file else "joined"  # type: ignore[attr-defined]


def _kind(source: Source, engine: DataFrameEngine, head: pa.Table, name: str) -> Kind:
    kind = kind_of(contiguous(head[name]))
    if kind == "unknown" and (later := first_rows(source, engine, [name], 1000, _with_values)):
        return kind_of(contiguous(unify(later).column(0)[:1000]))
    return kind


def _with_values(table: pa.Table) -> pa.Table:
    cells = contiguous(table.column(0))
    return table.filter((tidy(plain_text(cells)) if is_text(cells.type) else cells).is_valid())


def _rehearse(steps: Steps, head: pa.Table, source: Source) -> None:
    """Run the steps on the first rows: that finds a date taken for a number, or a join by the wrong column."""
    scope = Scope(len(head), lenient=True)
    values: dict[str, Value] = {
        name: meaning.value(name, contiguous(head[name]), scope) for name, meaning in steps.inputs.items()
    }
    for step in steps.steps:
        if step.table is not None and len(head):
            keys = [values[column] for column in step.reads.values()]
            asked = keys[0].keys().drop_null()
            if len(asked) and step.table.rows_for(keys).null_count == len(head):
                warn(
                    f"{step.title}: none of the first {len(head):,} rows of {source.name} has a key that the look-up "
                    f"table has. The first is {asked[0].as_py()!r}."
                )
        step.run(values, scope)
