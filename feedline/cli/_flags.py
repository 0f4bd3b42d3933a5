"""The flags that several commands share, as groups that a command takes as one argument."""

import csv
import dataclasses
import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from feedline.errors import ConfigError

if TYPE_CHECKING:
    from feedline.backends import Backend
    from feedline.preprocessing import Config

Data = Annotated[str, Argument(metavar="DATA", help="A file, folder, glob or URL.", show_default=False)]
Run = Annotated[str, Argument(metavar="RUN", help="The folder that `feedline train` wrote.", show_default=False)]
Creator = Annotated[
    str | None, Option("--model", metavar="MODULE:FUNCTION", help="The creator of a run's model, if it is your own.")
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a dataclass argument as a flag, and call the command with the dataclass."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if dataclasses.is_dataclass(each.annotation)
    }
    flags = [each for name, each in parameters.items() if name not in groups]
    flags += [each for group in groups.values() for each in inspect.signature(group).parameters.values()]

    @functools.wraps(command)
    def call(**given: Any) -> None:
        built = {
            name: group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**given, **built)

    flags = [each.replace(kind=each.KEYWORD_ONLY) for each in flags]
    call.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in flags}
    return call


def _reading(help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Reading (each overrides what is detected)", **settings)


def _running(help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Where to run", **settings)


@dataclass(frozen=True)
class Reading:
    """One flag for each option in the config's `source` section."""

    names: Annotated[list[str] | None, _reading("Names for the columns, with commas between.")] = None
    delimiter: Annotated[str | None, _reading("The character between fields, or `tab`.")] = None
    encoding: Annotated[str | None, _reading("The text encoding: UTF-8 unless this is given.")] = None
    na_values: Annotated[list[str] | None, _reading("A value that means missing in every column. Repeatable.")] = None
    decimal: Annotated[str | None, _reading("The decimal mark: a point or a comma.")] = None
    thousands: Annotated[str | None, _reading("The mark between groups of digits.")] = None
    date_order: Annotated[str | None, _reading("dmy or mdy: how to read 03/04/2021.")] = None
    on_bad_rows: Annotated[str | None, _reading("error, or drop to leave out and count unreadable rows.")] = None
    format: Annotated[str | None, _reading("The file format, where the name does not tell it.")] = None
    header: Annotated[bool | None, _reading("Whether a row names the columns.")] = None
    skip_rows: Annotated[int | None, _reading("How many rows lie above the table.")] = None
    totals_row: Annotated[bool | None, _reading("Whether the last row is a total, to be left out.")] = None
    units_row: Annotated[bool | None, _reading("Whether the row below the header holds units, to be left out.")] = None
    keep_empty_rows: Annotated[bool | None, _reading("Read a row of bare delimiters as missing values.")] = None
    keep_remarks: Annotated[bool | None, _reading("Read comments, footers and repeated headers as rows.")] = None
    quote: Annotated[str | None, _reading("The character around fields; empty for none.")] = None
    escape: Annotated[str | None, _reading("The character before a literal quote; empty for none.")] = None
    skip_spaces: Annotated[bool | None, _reading("Whether to ignore spaces after a delimiter.")] = None
    sheet: Annotated[str | None, _reading("A workbook's sheet or a page's table: name, or index from 0.")] = None
    widths: Annotated[list[str] | None, _reading("Field widths of fixed-width text, with commas between.")] = None
    query: Annotated[str | None, _reading("The SELECT to read from a sqlite:/// or postgresql:// URL.")] = None
    version: Annotated[str | None, _reading("A Delta table's version; an Iceberg snapshot id, branch or tag.")] = None

    def options(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value not in (None, [])}
        for name in given.keys() & {"names", "widths"}:
            given[name] = [item for row in csv.reader(given[name], skipinitialspace=True) for item in row]
        return given


@dataclass(frozen=True)
class Running:
    backend: Annotated[str | None, _running("local, dask or ray. By default, the least that the flags need.")] = None
    engine: Annotated[str | None, _running("pandas, dask or modin.")] = None
    address: Annotated[str | None, _running("A Ray cluster's host:port, or a Dask scheduler's tcp://host:port.")] = None
    parallelism: Annotated[int | None, _running("Into how many partitions work is divided.")] = None
    cache_dir: Annotated[str | None, _running("A folder or URL for prepared data.")] = None
    cache_format: Annotated[str | None, _running("parquet or tfrecord.")] = None
    storage_option: Annotated[list[str] | None, _running("KEY=VALUE for fsspec. Repeatable.")] = None

    @property
    def storage_options(self) -> dict[str, Any] | None:
        return dict(map(_key_and_value, self.storage_option)) if self.storage_option else None

    def make_backend(self, section: dict[str, Any] | str | None = None, **trainer: Any) -> "Backend":
        """The backend of a config's `backend` section, with these flags and Ray's `trainer` settings on top."""
        from feedline.backends import create_backend

        settings: dict[str, Any] = {"type": section} if isinstance(section, str) else dict(section or {})
        trainer = {name: value for name, value in trainer.items() if value is not None}
        kind = self.backend or settings.get("type") or self._implied_backend(bool(trainer))
        if kind != settings.pop("type", kind):  # the section's other backend keeps only what all of them take
            settings = {key: settings[key] for key in settings.keys() - {"trainer", "horovod_kwargs", "address"}}
        if kind != "ray" and trainer == {"num_workers": 1}:
            trainer = {}
        if kind != "ray" and trainer:
            raise ConfigError(f"--workers and --strategy need the ray backend, not {kind}.")
        if kind == "local" and self.address:
            raise ConfigError("--address needs the ray or dask backend.")
        if trainer:
            settings["trainer"] = {**(settings.get("trainer") or {}), **trainer}

        processor = settings.pop("processor", None) or settings.pop("engine", None) or {}
        processor = dict(processor) if isinstance(processor, dict) else {"type": str(processor)}
        processor |= _given(type=self.engine, parallelism=self.parallelism)
        if self.cache_format:
            settings.pop("data_format", None)
        settings |= _given(address=self.address, cache_dir=self.cache_dir, cache_format=self.cache_format)
        return create_backend(kind, processor=processor, **settings | _given(storage_options=self.storage_options))

    def _implied_backend(self, wants_workers: bool) -> str:
        if self.address and self.address.startswith(("tcp://", "tls://")):
            return "dask"
        if wants_workers or self.address or self.engine == "modin":
            return "ray"
        return "dask" if self.engine == "dask" else "local"


@dataclass(frozen=True)
class Task:
    """What to predict, and from what."""

    target: Annotated[list[str] | None, Option(metavar="COL", help="The column to predict. Repeatable.")] = None
    config: Annotated[str | None, Option(metavar="FILE", help="A YAML config.")] = None
    exclude: Annotated[list[str] | None, Option(metavar="COL", help="A column that is no input. Repeatable.")] = None
    type: Annotated[
        list[str] | None, Option(metavar="COL=TYPE", help="A column's feature type, such as category. Repeatable.")
    ] = None
    split: Annotated[
        str | None, Option(metavar="HOW", help="random, stratify:COL, datetime:COL, hash:COL or fixed:COL.")
    ] = None
    weight: Annotated[str | None, Option(metavar="COL", help="The column that says how much each row counts.")] = None
    threshold: Annotated[
        str | None, Option(metavar="P", help="The probability from which a binary target is true, or best_f1.")
    ] = None

    def load(self, reading: Reading, running: Running, *, required: bool = True) -> "Config":
        from feedline.preprocessing import Config

        if required and not self.target and not self.config:
            raise ConfigError("Say what to predict: give --target COL, or --config FILE.")
        settings = Config.load(self.config, running.storage_options).to_dict() if self.config else {}
        if self.target and settings.get("output_features"):
            raise ConfigError(f"{self.config} has `output_features` already, so leave --target out.")
        if self.target:
            settings["output_features"] = [{"name": name} for name in self.target]
        for key, value in (("weight_column", self.weight), ("threshold", self.threshold)):
            if value is not None:
                settings["output_features"] = [each | {key: value} for each in settings.get("output_features", [])]
        if source := settings.get("source", {}) | reading.options():
            settings["source"] = source
        if self.exclude or self.type:
            columns = settings.setdefault("columns", {})
            columns["exclude"] = [*columns.get("exclude", []), *(self.exclude or [])]
            columns["types"] = columns.get("types", {}) | dict(map(_column_and_type, self.type or []))
        if self.split is not None:
            section = settings.setdefault("preprocessing", {})
            section["split"] = _split_section(self.split, section.get("split", {}))
        return Config.load(settings)


@dataclass(frozen=True)
class HeldOut:
    """Data that is already split."""

    validation_set: Annotated[
        str | None, Option(metavar="DATA", help="The validation rows. DATA is then the training rows alone.")
    ] = None
    test_set: Annotated[
        str | None, Option(metavar="DATA", help="The test rows. DATA is then the training rows alone.")
    ] = None

    def sources(self, data: str, task: Task) -> dict[str, Any]:
        """The arguments of `preprocess` that say where the rows are."""
        sets = _given(validation_set=self.validation_set, test_set=self.test_set)
        if sets and task.split:
            raise ConfigError("--validation-set and --test-set are for data that is already split: leave --split out.")
        return {"training_set": data, **sets} if sets else {"source": data}


def _column_and_type(pair: str) -> tuple[str, str]:
    column, _, kind = pair.rpartition("=")
    if not column:
        raise ConfigError(f"--type takes COL=TYPE, such as store=category, not {pair!r}.")
    return column, kind.strip()


def _split_section(flag: str, configured: dict[str, Any]) -> dict[str, Any]:
    """The split that the flag names, with those of the config's options that still apply."""
    from feedline.split import SPLITTERS

    kind, _, column = flag.partition(":")
    options = SPLITTERS[kind].Options.model_fields
    if column and "column" not in options:
        raise ConfigError(f"--split {kind} takes no column.")
    if not column and "column" in options and options["column"].is_required():
        raise ConfigError(f"--split {kind} needs a column: give {kind}:COL.")
    section = {"type": kind, **_given(column=column or None)}
    if all(configured.get(key) == value for key, value in section.items()):
        return configured
    return section | {key: configured[key] for key in configured.keys() & options.keys() & {"probabilities"}}


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _key_and_value(pair: str) -> tuple[str, Any]:
    key, equals, text = pair.partition("=")
    if not equals:
        raise ConfigError("--storage-option takes KEY=VALUE.")  # without echoing what may be a secret
    try:
        return key, json.loads(text) if text in ("true", "false") or text.startswith("{") else text
    except ValueError:
        raise ConfigError(f"--storage-option {key} starts with a brace, but is not JSON.") from None
