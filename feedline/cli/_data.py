"""The commands `inspect` and `preprocess`."""

import contextlib
import io
import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from feedline.cli._console import print_json, print_table, working
from feedline.cli._flags import Data, HeldOut, Json, Reading, Running, Task
from feedline.errors import ConfigError

if TYPE_CHECKING:
    from feedline._storage import Location
    from feedline.loader import PreparedData

Seed = Annotated[int | None, Option(help="Decides the split, and in `train` the weights and the order of rows.")]

_EXAMPLES = 3
_EXAMPLE_LENGTH = 30


def inspect(
    data: Data,
    out: Annotated[str | None, Option(metavar="FILE", help="Write the inferred config here, for --config.")] = None,
    as_json: Json = False,
    *,
    task: Task,
    running: Running,
    reading: Reading,
) -> None:
    """Show how the data is read, and the config that is inferred from it. What it prints is YAML."""
    from feedline.preprocessing import Parser, build_features, resolve, steps_for, with_steps
    from feedline.sources import open_source

    with working():
        given = task.load(reading, running, required=False)
        file = None if out is None else _config_file(out, running)
        with running.make_backend(given.backend) as backend:
            engine = backend.df_engine
            source = open_source(data, engine, given.source, backend.storage_options)
            steps = steps_for(given, source, engine, backend.storage_options)
            source = with_steps(source, steps, engine, filtered=True)
            config, notes = resolve(given, source, engine)
            inputs, outputs = build_features(config)
            spellings = Parser.of(source, engine, inputs + outputs).spellings
            rows = sum(source.map(_count_rows, engine, source.columns[:1], stage="Counting"))
            head = source.head(200)
    if file is not None:
        text = json.dumps(config.to_shown_dict(), indent=2) if file.name.lower().endswith(".json") else config.to_yaml()
        file.write_bytes(text.encode())
    options = source.options.model_dump(exclude_none=True)
    notes = [*source.notes, *notes]
    if as_json:
        spelled = {column: vars(spelling) for column, spelling in spellings.items()}
        found = {"source": options, "spellings": spelled, "notes": notes, "config": config.to_shown_dict()}
        print_json({"rows": rows, "columns": source.columns, **found})
        return

    roles = {source.match(each.column): each.type for each in inputs}
    roles |= {source.match(each.column): f"{each.type} (target)" for each in outputs}
    with contextlib.redirect_stdout(io.StringIO()) as survey:
        print(f"{source.name}: {rows:,} rows, {len(source.columns):,} columns")
        print("Read with " + ", ".join(f"{name} {value!r}" for name, value in options.items() if name != "names"))
        print()
        names = dict.fromkeys([*source.columns, *source.fields])
        cells = ((name, roles.get(name), _examples(head[name])) for name in names)
        print_table(("column", "type", "values"), cells)
        print("".join(f"\n{note}" for note in notes), end="\n" if notes else "")
    print(_as_comments(survey.getvalue()))
    if file is None:
        print("# The config. Save it with --out FILE, edit it, and pass it with --config.")
        print(config.to_yaml(), end="")
    else:
        print(_as_comments(f"The config is in {file}"), end="")


def preprocess(
    data: Data,
    seed: Seed = None,
    as_json: Json = False,
    *,
    task: Task,
    held_out: HeldOut,
    running: Running,
    reading: Reading,
) -> None:
    """Split the data, fit the features, and write the tensors to the cache."""
    with working():
        config = task.load(reading, running)
        with running.make_backend(config.backend) as backend:
            prepared = backend.preprocess(config=config, **held_out.sources(data, task), **seeded(seed))
    if as_json:
        print_json(summary(prepared))
    else:
        print(described(prepared))
        print(f"{'Found in' if prepared.from_cache else 'Written to'} {backend.cache.cache_dir}")


def seeded(seed: int | None) -> dict[str, Any]:
    return {} if seed is None else {"random_seed": seed}


def summary(prepared: "PreparedData") -> dict[str, Any]:
    facts = {"rows": prepared.rows, "digest": prepared.digest, "from_cache": prepared.from_cache}
    return facts | {"dropped": dict(prepared.dropped), "notes": list(prepared.notes)}


def described(prepared: "PreparedData") -> str:
    sizes = ", ".join(f"{rows:,} {name}" for name, rows in prepared.rows.items())
    return f"Rows: {sizes}\nDigest: {prepared.digest}"


def _config_file(out: str, running: Running) -> "Location":
    from feedline._storage import Location

    file = Location.of(out, running.storage_options)
    if not file.name.lower().endswith((".yaml", ".yml", ".json")) and file.exists():
        raise ConfigError(f"{file} exists and is no config. Give --out a name that ends in .yaml.")
    return file


def _as_comments(text: str) -> str:
    """YAML allows no control character, even in a comment."""
    lines = (line.rstrip() if line.isprintable() else ascii(line.rstrip()) for line in text.splitlines())
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)


def _count_rows(chunks: Any) -> int:
    return sum(chunk.table.num_rows for chunk in chunks)


def _examples(column: Any) -> str:
    texts = dict.fromkeys(" ".join(str(value).split()) for value in column.drop_null().to_pylist())
    shown = [text if len(text) <= _EXAMPLE_LENGTH else text[: _EXAMPLE_LENGTH - 3] + "..." for text in texts]
    return ", ".join(text if text.isprintable() else ascii(text) for text in shown[:_EXAMPLES])
