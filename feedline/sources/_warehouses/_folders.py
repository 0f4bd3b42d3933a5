"""Telling a table's folder from a folder of files."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from feedline._storage import Location, redact
from feedline._support.messages import warn
from feedline.errors import DataError, StorageError
from feedline.sources._file import File

ICEBERG_METADATA = re.compile(r"(?:v(?P<renamed>\d+)|(?P<numbered>\d+)-.*?|.*?)(\.gz)?\.metadata\.json(\.gz)?")
"""A catalog writes 00003-<uuid>.metadata.json and then points to it. Without one, a rename to v3 is the commit."""

_MOST_FOLDERS = 8
"""That are checked for a table's log, each of which costs an object store some requests."""


def table_format_at(location: Location) -> Literal["Delta Lake", "Iceberg"] | None:
    if ICEBERG_METADATA.fullmatch(location.name):
        return "Iceberg"
    if is_on_the_web(location) or not location.is_folder():
        return None
    if (location / "_delta_log").is_folder():
        return "Delta Lake"
    metadata = location / "metadata"
    return "Iceberg" if metadata.is_folder() and any(map(ICEBERG_METADATA.fullmatch, metadata.listing())) else None


def is_on_the_web(location: Location) -> bool:
    return location.path.startswith(("http://", "https://"))


def beside(root: Location, url: str) -> Location:
    """A table's file that lies outside its folder, as one of a clone or of a converted table does."""
    protocols = [root.fs.protocol] if isinstance(root.fs.protocol, str) else root.fs.protocol
    protocol, _, path = ("file", "", url) if url.startswith("/") else url.partition(":")
    if protocol not in protocols or is_on_the_web(root):
        raise DataError(f"{root} names {redact(url)}, which lies on another store than the one that was given.")
    return Location(root.fs, "/" * root.is_local + path.lstrip("/"))


def warn_of_files_of_tables(files: Iterable[File]) -> None:
    """A table keeps the files of deleted, rewritten and uncommitted rows, and only its log knows which those are."""
    stored = (file for file in files if file.suffix in (".parquet", ".orc") and not is_on_the_web(file.location))
    folders = dict.fromkeys(file.location.parent for file in stored)
    candidates = dict.fromkeys(table for folder in folders for table in _possible_tables(folder))
    for folder in itertools.islice(candidates, _MOST_FOLDERS):
        with contextlib.suppress(StorageError):  # the user may be allowed to read the files and no more
            if kind := table_format_at(folder):
                message = (
                    f"These files belong to the {kind} table {folder}, and may hold deleted or uncommitted rows. "
                    "Give the table's own folder as the source."
                )
                warn(message)
                return


def _possible_tables(folder: Location) -> Iterator[Location]:
    """Between a table and its files lie partitions, folders with short random names, and Iceberg's `data`."""
    while re.fullmatch(r".+=.*|[0-9A-Za-z]{2}|[01]{4}|[01]{8}|data", folder.name) and "/" in folder.path.strip("/"):
        if "=" not in folder.name:
            yield folder
        folder = folder.parent
    yield folder
