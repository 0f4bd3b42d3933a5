"""The commands `cache list`, `cache verify` and `cache prune`."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option, Typer

from feedline.cli._console import print_json, print_table, say, working
from feedline.cli._flags import Json, Running
from feedline.errors import ConfigError

if TYPE_CHECKING:
    from feedline.cache import Cache, CacheEntry

CacheDir = Annotated[str | None, Option(help="The folder or URL of the cache.")]
StorageOption = Annotated[list[str] | None, Option(help="KEY=VALUE for fsspec. Repeatable.")]
CacheFormat = Annotated[str | None, Option(help="Show only the entries in this format: parquet or tfrecord.")]
OlderThan = Annotated[str | None, Option(metavar="AGE", help="Also delete entries unused for this long, such as 7d.")]
MaxSize = Annotated[str | None, Option(metavar="SIZE", help="Also delete the least recently used, down to, say, 10GB.")]

DAMAGE_FOUND = 1

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_DECIMAL_BYTES = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_BYTES = _DECIMAL_BYTES | {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}

app = Typer(help="Show, check and clear the cache of prepared data.", no_args_is_help=True)


@app.command("list")
def list_entries(
    cache_dir: CacheDir = None,
    cache_format: CacheFormat = None,
    storage_option: StorageOption = None,
    as_json: Json = False,
) -> None:
    """Show each entry, the most recently used first."""
    with working():
        cache = _open(cache_dir, storage_option, cache_format)
        entries = [entry for entry in cache.list() if cache_format in (None, entry.cache_format)]
    _show(cache, entries, as_json)


@app.command()
def verify(
    cache_dir: CacheDir = None,
    cache_format: CacheFormat = None,
    storage_option: StorageOption = None,
    as_json: Json = False,
) -> None:
    """Check every row against its checksum. The exit status is 1 if an entry is damaged."""
    with working():
        cache = _open(cache_dir, storage_option, cache_format)
        entries = [entry for entry in cache.verify() if cache_format in (None, entry.cache_format)]
    _show(cache, entries, as_json)
    if any(entry.state == "damaged" for entry in entries):
        say("A damaged entry is rebuilt when it is next needed. `feedline cache prune` deletes it.")
        raise Exit(DAMAGE_FOUND)


@app.command()
def prune(
    older_than: OlderThan = None,
    max_size: MaxSize = None,
    cache_dir: CacheDir = None,
    storage_option: StorageOption = None,
    as_json: Json = False,
) -> None:
    """Delete damaged entries and what killed jobs left. Nothing that a running job needs is touched."""
    seconds, size = _amount("--older-than", older_than, _SECONDS), _amount("--max-size", max_size, _BYTES)
    with working():
        cache = _open(cache_dir, storage_option)
        pruned = cache.prune(older_than=seconds, max_bytes=None if size is None else int(size))
    if as_json:
        entries = {"removed": list(map(_plain, pruned.removed)), "kept": list(map(_plain, pruned.kept))}
        print_json({"cache_dir": cache.cache_dir, "freed": pruned.freed, **entries})
        return
    busy = sum(entry.in_use for entry in pruned.kept)
    print(f"Removed {_count(pruned.removed)} and freed {_size(pruned.freed)}.")
    print(_summary(cache, pruned.kept) + (f", {busy:,} in use." if busy else "."))


def _open(cache_dir: str | None, storage_option: list[str] | None, cache_format: str | None = None) -> "Cache":
    from feedline.cache import Cache

    return Cache(cache_dir, cache_format or "parquet", Running(storage_option=storage_option).storage_options)


def _show(cache: "Cache", entries: Sequence["CacheEntry"], as_json: bool) -> None:
    if as_json:
        print_json({"cache_dir": cache.cache_dir, "entries": list(map(_plain, entries))})
    else:
        if entries:
            print_table(("key", "state", "format", "rows", "size", "last used", "source"), map(_cells, entries))
        print(f"{_summary(cache, entries)}.")
    for problem in (problem for entry in entries for problem in entry.problems):
        say(problem)


def _cells(entry: "CacheEntry") -> tuple[Any, ...]:
    return (
        entry.key[:12],
        entry.state + (", in use" if entry.in_use else ""),
        entry.cache_format,
        entry.rows and sum(entry.rows.values()),
        _size(entry.size),
        entry.last_used and f"{entry.last_used.astimezone():%Y-%m-%d %H:%M}",
        entry.source,
    )


def _plain(entry: "CacheEntry") -> dict[str, Any]:
    plain = {name: value for name, value in vars(entry).items() if name != "shares" or value}
    return plain | {"last_used": entry.last_used and entry.last_used.isoformat()}


def _summary(cache: "Cache", entries: Sequence["CacheEntry"]) -> str:
    return f"{cache.cache_dir} holds {_count(entries)} ({_size(sum(entry.size for entry in entries))})"


def _count(entries: Sequence["CacheEntry"]) -> str:
    return "1 entry" if len(entries) == 1 else f"{len(entries):,} entries"


def _size(size: int) -> str:
    unit = [name for name, factor in _DECIMAL_BYTES.items() if factor <= max(size, 1)][-1]
    return f"{size} B" if unit == "B" else f"{size / _DECIMAL_BYTES[unit]:,.1f} {unit}"


def _amount(flag: str, text: str | None, units: Mapping[str, int]) -> float | None:
    """Only zero needs no unit: `--older-than 7`, taken for seconds, would empty the cache."""
    if text is None:
        return None
    factors = {name.lower(): factor for name, factor in units.items()}
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if not match or (match[2] not in factors and (match[2] or float(match[1]))):
        raise ConfigError(f"{flag} takes a number and one of the units {', '.join(units)}, not {text!r}.")
    return float(match[1]) * factors.get(match[2], 0)
