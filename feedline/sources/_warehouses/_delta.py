"""Delta Lake. `deltalake` replays the log, and the workers read the Parquet files that it names.

The library's own scan runs in one process and promises no order of rows.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from feedline._storage import Location
from feedline._support.extras import require
from feedline._support.messages import listed
from feedline._table import bare_rows, contiguous
from feedline.errors import ConfigError, DataError
from feedline.sources._file import File
from feedline.sources._options import SourceOptions
from feedline.sources._readers._parquet import ParquetReader
from feedline.sources._readers._reader import Piece, Request, explaining_damage
from feedline.sources._source import Chunk, Source
from feedline.sources._warehouses._folders import beside
from feedline.sources._warehouses._snapshot import SnapshotSource, translate_library_errors

_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
_S3_NAMES = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
    "requester_pays": "aws_request_payer",
}
"""What `deltalake` calls fsspec's options."""


def open_at(root: Location, options: SourceOptions, storage_options: Mapping[str, Any] | None) -> Source:
    deltalake = require("deltalake", "delta")
    url = f"file://{quote(root.path)}" if root.is_local else root.fs.unstrip_protocol(root.path)
    if isinstance(options.version, str):
        raise ConfigError(f"The `version` of a Delta Lake table is a whole number, not {options.version!r}.")
    at_version = "" if options.version is None else f" at version {options.version}"
    with translate_library_errors(f"{root} is a Delta Lake table that cannot be read{at_version}"):
        settings = None if root.is_local else _store_settings(url, storage_options or {})
        table = deltalake.DeltaTable(url, version=options.version, storage_options=settings)
        if unknown := set(table.protocol().reader_features or ()) - _READER_FEATURES:
            raise DataError(
                f"{root} uses the Delta Lake feature {listed(sorted(unknown))}, which Feedline cannot read. "
                "Open it with Spark, and pass the frame."
            )
        schema, metadata = pa.schema(table.schema().to_arrow()), table.metadata()
        files = _files(table, root, schema)
    reader = DeltaReader(options, schema, metadata.configuration.get("delta.columnMapping.mode", "none").lower())
    identity = [metadata.id, table.version(), table.schema().to_json()]
    return SnapshotSource(f"{root} (version {table.version()})", files, reader, identity)


def _store_settings(url: str, storage_options: Mapping[str, Any]) -> dict[str, str]:
    given = {**storage_options, **storage_options.get("client_kwargs", {})}
    settings = {name: str(value) for name, value in given.items() if isinstance(value, str | int)}
    if not url.startswith(("s3://", "s3a://")):
        return settings
    settings = {_S3_NAMES.get(name, name): value for name, value in settings.items()}
    if endpoint := settings.get("aws_endpoint_url") or os.environ.get("AWS_ENDPOINT_URL"):
        settings.setdefault("aws_allow_http", str(endpoint.startswith("http://")))
        # With no region, the library would ask the cloud's metadata address for one.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        settings.setdefault("aws_region", region)
    return settings


@dataclass(frozen=True)
class _DataFile(File):
    deleted: np.ndarray | None = field(default=None, repr=False, compare=False)
    """The positions that its deletion vector marks, in ascending order."""


def _files(table: Any, root: Location, schema: pa.Schema) -> list[File]:
    """Oldest first, so that appended rows come last. The times are those in the log, which a copy keeps."""
    actions = pa.table(table.get_add_actions())
    if not len(actions):
        return []
    used = {"path", "size_bytes", "modification_time", "partition", "deletion_vector"}
    actions = actions.select(used.intersection(actions.column_names))
    base = unquote(table.table_uri).rstrip("/") + "/"
    vectors = _deleted_positions(table) if "deletion_vector" in actions.column_names else {}
    files: list[File] = []
    for action in actions.sort_by([("modification_time", "ascending"), ("path", "ascending")]).to_pylist():
        path = unquote(action["path"])
        location = beside(root, path) if action["path"].startswith(("/", "file:")) or "://" in path else root / path
        deleted = vectors.get(base + path, vectors.get(path))
        marked = (action.get("deletion_vector") or {}).get("cardinality") or 0
        if marked != (0 if deleted is None else len(deleted)):
            raise DataError(f"{location}: the table's log deletes {marked:,} of its rows, but does not say which.")
        constants = {
            name: pa.scalar(value, schema.field(name).type) for name, value in (action.get("partition") or {}).items()
        }
        files.append(_DataFile(location, action["size_bytes"], None, ".parquet", partition=constants, deleted=deleted))
    return files


def _deleted_positions(table: Any) -> dict[str, np.ndarray]:
    return {
        unquote(url.as_py()): pc.indices_nonzero(pc.invert(kept.values)).to_numpy().astype(np.int64)
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for url, kept in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


class DeltaReader(ParquetReader):
    """Gives a file's rows that are not deleted, in the table's schema, whichever one the file was written in."""

    _int96_unit = "us"

    def __init__(self, options: SourceOptions, schema: pa.Schema, column_mapping: str) -> None:
        self.options = options
        self.notes = []
        self._schema = schema
        self._column_mapping = column_mapping

    def columns(self, file: File) -> list[str]:
        return self._schema.names

    def read(self, piece: Piece, request: Request) -> Iterator[Chunk]:
        file = piece.file
        assert isinstance(file, _DataFile)
        with file.random_access() as source, explaining_damage(file, "Parquet"):
            own = pq.read_schema(source)
        names_by_id = dict(_ids_and_names(own)) if self._column_mapping == "id" else None
        if names_by_id == {}:
            raise DataError(f"{file} has no field ids, by which its table finds columns.")
        wanted = [self._schema.field(name) for name in request.columns]
        stored = [self._as_stored(each, names_by_id) for each in wanted]
        present = set(map(str.lower, own.names))  # Delta Lake ignores case
        asked = [each.name for each in stored if each.name.lower() in present]
        start = piece.start
        for chunk in super().read(piece, replace(request, columns=asked or own.names[:1], repetitive=())):
            rows = len(chunk.table)
            columns = [
                _converted(file, chunk.table[old.name], old, new) if old.name in asked else pa.nulls(rows, new.type)
                for old, new in zip(stored, wanted, strict=True)
            ]
            table = pa.table(columns, names=list(request.columns)) if columns else bare_rows(rows)
            if file.deleted is None:
                yield Chunk(table, chunk.locate)
            elif len(kept := _kept(file.deleted, start, rows)):
                yield Chunk(table.take(kept) if columns else bare_rows(len(kept)), partial(_locate, chunk.locate, kept))
            start += rows

    def _as_stored(self, field: pa.Field, names_by_id: Mapping[bytes, str] | None) -> pa.Field:
        """The field with the names that files use, which a renaming leaves as they are."""
        kind, inner = field.type, partial(self._as_stored, names_by_id=names_by_id)
        if pa.types.is_struct(kind):
            kind = pa.struct(map(inner, kind))
        elif pa.types.is_map(kind):
            kind = pa.map_(inner(kind.key_field), inner(kind.item_field))
        elif pa.types.is_list(kind):
            kind = pa.list_(inner(kind.value_field))
        mapping = (field.metadata or {}) if self._column_mapping != "none" else {}
        name = mapping.get(b"delta.columnMapping.physicalName", field.name.encode()).decode()
        if names_by_id and (number := mapping.get(b"delta.columnMapping.id")):
            name = names_by_id.get(number, f"absent field {number.decode()}")
        return pa.field(name, kind, field.nullable)


def _ids_and_names(fields: Any) -> Iterator[tuple[bytes, str]]:
    for each in fields:
        if number := (each.metadata or {}).get(b"PARQUET:field_id"):
            yield number, each.name
        yield from _ids_and_names(map(each.type.field, range(each.type.num_fields)))


def _converted(file: File, column: pa.ChunkedArray, stored: pa.Field, wanted: pa.Field) -> pa.Array:
    try:
        return contiguous(column).cast(stored.type).view(wanted.type)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise DataError(f"{file}: column {wanted.name!r} is not of its table's type, {wanted.type}: {error}") from None


def _kept(deleted: np.ndarray, start: int, rows: int) -> np.ndarray:
    first, stop = np.searchsorted(deleted, [start, start + rows])
    return np.delete(np.arange(rows), deleted[first:stop] - start)


def _locate(locate: Any, kept: np.ndarray, row: int) -> str:
    return locate(kept[row])
