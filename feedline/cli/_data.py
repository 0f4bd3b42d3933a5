"""The commands `inspect` and `preprocess`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from feedline.cli._console import print_json, print_table, working
from feedline.cli._flags import Data, Json, Reading, Running, Task

if TYPE_CHECKING:
    from feedline.loader import PreparedData

Seed = Annotated[int | None, Option(help="Decides the split, and in `train` the weights and the order of rows.")]

_EXAMPLES = 3
_EXAMPLE_LENGTH = 30


def inspect(data: Data, as_json: Json = False, *, task: Task, running: Running, reading: Reading) -> None:
    """Show how the data is read, and the config that is inferred from it."""
    from feedline.preprocessing import Parser, build_features, resolve
    from feedline.sources import open_source

    with working():
        given = task.load(reading, running, required=False)
        with running.make_backend(given.backend) as backend:
            engine = backend.df_engine
            source = open_source(data, engine, given.source, backend._storage_options)
            config, notes = resolve(given, source, engine)
            inputs, outputs = build_features(config)
            spellings = Parser.of(source, engine, inputs + outputs).spellings
            rows = sum(source.map(_count_rows, engine, source.columns[:1], stage="Counting"))
    options = source.options.model_dump(exclude_none=True)
    notes = [*source.notes, *notes]
    if as_json:
        spelled = {column: vars(spelling) for column, spelling in spellings.items()}
        found = {"source": options, "spellings": spelled, "notes": notes, "config": config.to_dict()}
        print_json({"rows": rows, "columns": source.columns, **found})
        return

    print(f"{source.name}: {rows:,} rows, {len(source.columns):,} columns")
    print(
        "Read with " + ", ".join(f"{name} {value!r}" for name, value in options.items() if name != "names"), end="\n\n"
    )
    roles = {source.match(each.column): each.type for each in inputs}
    roles |= {source.match(each.column): f"{each.type} (target)" for each in outputs}
    head = source.head(200)
    print_table(
        ("column", "type", "values"), ((name, roles.get(name), _examples(head[name])) for name in source.columns)
    )
    print("".join(f"\n{note}" for note in notes), end="\n\n" if notes else "\n")
    print("# The config. Save it, edit it, and pass it with --config.")
    print(config.to_yaml(), end="")


def preprocess(
    data: Data, seed: Seed = None, as_json: Json = False, *, task: Task, running: Running, reading: Reading
) -> None:
    """Split the data, fit the features, and write the tensors to the cache."""
    with working():
        config = task.load(reading, running)
        with running.make_backend(config.backend) as backend:
            prepared = backend.preprocess(data, config, **seeded(seed))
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


def _count_rows(chunks: Any) -> int:
    return sum(chunk.table.num_rows for chunk in chunks)


def _examples(column: Any) -> str:
    texts = dict.fromkeys(" ".join(str(value).split()) for value in column.drop_null().to_pylist())
    shown = [text if len(text) <= _EXAMPLE_LENGTH else text[: _EXAMPLE_LENGTH - 3] + "..." for text in texts]
    return ", ".join(text if text.isprintable() else ascii(text) for text in shown[:_EXAMPLES])
