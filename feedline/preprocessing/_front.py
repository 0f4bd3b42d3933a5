"""Looking at a source without preparing it."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from feedline.engine import on_threads
from feedline.preprocessing._config import Config
from feedline.preprocessing._inference import resolve
from feedline.sources import SourceOptions, open_source

logger = logging.getLogger("feedline")


def read(source: Any, *, storage_options: Mapping[str, Any] | None = None, **source_options: Any) -> pa.Table:
    """The source as the Arrow table that preprocessing sees. Delimited text comes as text.

    Args:
        source: A file, folder, glob or URL, a list of them, or a table in memory. docs/sources.md has every kind.
        storage_options: What fsspec needs for a URL, such as credentials.
        **source_options: Any key of the config's `source` section, such as `delimiter` or `na_values`.

    Example:
        >>> import feedline, pathlib
        >>> _ = pathlib.Path("homes.csv").write_text("rooms;price\\n2;120\\n3;?\\n")
        >>> feedline.read("homes.csv", na_values=["?"]).to_pydict()
        {'rooms': ['2', '3'], 'price': ['120', None]}
    """
    with on_threads() as engine:
        opened = open_source(source, engine, SourceOptions.parse(source_options, "source"), storage_options)
        table = opened.read(engine)
    for note in opened.notes:
        logger.info("%s", note)
    return table


def infer_config(
    source: Any,
    target: str | Sequence[str] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    **source_options: Any,
) -> Config:
    """A config that predicts `target` from every other useful column.

    Args:
        source: A file, folder, glob or URL, a list of them, or a table in memory. docs/sources.md has every kind.
        target: The column to predict, or several. By default the config has only inputs.
        storage_options: What fsspec needs for a URL, such as credentials.
        **source_options: Any key of the config's `source` section, such as `delimiter` or `na_values`. The config keeps
            them.

    Example:
        >>> import feedline, pandas
        >>> table = pandas.DataFrame({"town": ["Ayr", "Ely", "Rye"] * 9, "rooms": [2, 3, 5] * 9, "sold": [0, 1, 1] * 9})
        >>> config = feedline.infer_config(table, target="sold")
        >>> [(feature.name, feature.type) for feature in config.input_features + config.output_features]
        [('town', 'category'), ('rooms', 'number'), ('sold', 'binary')]
    """
    config = config_for(target, source_options)
    with on_threads() as engine:
        opened = open_source(source, engine, config.source, storage_options)
        resolved, notes = resolve(config, opened, engine)
    for note in (*opened.notes, *notes):
        logger.info("%s", note)
    return resolved


def config_for(target: str | Sequence[str] | None, source_options: Mapping[str, Any]) -> Config:
    """The config that says no more than what to predict."""
    targets = [] if target is None else target if isinstance(target, list | tuple) else [target]
    source = {"source": source_options} if source_options else {}
    return Config.load({"output_features": [{"name": name} for name in targets], **source})
