"""Iceberg. `pyiceberg` plans the scan, and reads each file with its deletes on a worker."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import fsspec
import pyarrow as pa

from feedline._storage import Location, redact
from feedline._support.extras import require
from feedline._support.messages import listed
from feedline._table import bare_rows
from feedline.errors import ConfigError, DataError
from feedline.sources._file import File
from feedline.sources._options import SourceOptions
from feedline.sources._readers._reader import Piece, Reader, Request, shifted
from feedline.sources._source import Chunk, Source
from feedline.sources._warehouses._folders import ICEBERG_METADATA, beside
from feedline.sources._warehouses._snapshot import SnapshotSource, translate_library_errors

_ASK_THE_CATALOG = "Give the current *.metadata.json file, or the table that your catalog loads, as the source."
_USE_SPARK = "which pyiceberg cannot read. Compact the table, or open it with Spark and pass the frame."


def open_at(location: Location, options: SourceOptions) -> Source:
    """From the table's folder, or from one of its metadata files."""
    tables, catalogs = _module("table"), _module("catalog.noop")
    is_file = bool(ICEBERG_METADATA.fullmatch(location.name))
    root = location.parent.parent if is_file else location
    with translate_library_errors(f"{root} is an Iceberg table that cannot be read"):
        file, notes = (location, []) if is_file else _current_metadata(root / "metadata")
        metadata = _read_metadata(file)
        io = _FileIO(root, metadata.location.rstrip("/") + "/")
        table = tables.StaticTable((root.name,), metadata, str(file), io, catalogs.NoopCatalog(root.name))
        source = _snapshot_of(table, str(root), options)
    source.notes += notes
    return source


def open_loaded(table: Any, options: SourceOptions) -> Source:
    """From a `pyiceberg` table as it was loaded, with its catalog's credentials."""
    name = ".".join(map(redact, table.name()))
    with translate_library_errors(f"{name} is an Iceberg table that cannot be read"):
        return _snapshot_of(table, name, options)


def _module(name: str) -> Any:
    require("pyiceberg", "iceberg")
    return require(f"pyiceberg.{name}", "iceberg")


def _read_metadata(file: Location) -> Any:
    serializers = _module("serializers")
    compression = serializers.Compressor.get_compressor(file.name.replace(".metadata.json.gz", ".gz.metadata.json"))
    with file.open() as stream:
        return serializers.FromByteStream.table_metadata(stream, compression=compression)


def _current_metadata(folder: Location) -> tuple[Location, list[str]]:
    listing = folder.listing()
    found = [match for name in listing if (match := ICEBERG_METADATA.fullmatch(name))]
    if renamed := {int(match["renamed"]): match[0] for match in found if match["renamed"]}:
        if len(renamed) < len(found):
            raise DataError(f"{folder} was written both with a catalog and without one. {_ASK_THE_CATALOG}")
        return folder / renamed[max(renamed)], []
    if "version-hint.text" in listing:
        hint = (folder / "version-hint.text").read_bytes().decode().strip().removesuffix(".metadata.json")
        if f"{hint}.metadata.json" in listing:
            return folder / f"{hint}.metadata.json", [f"{hint}.metadata.json is read, as version-hint.text says."]
    numbers = {match[0]: int(match["numbered"] or -1) for match in found}
    latest, counts = max(numbers, key=numbers.__getitem__), Counter(numbers.values())
    # A number is used twice by a commit that lost a race, and by a table that was dropped and made again.
    rivals = [name for name, number in numbers.items() if counts[number] > 1]
    if latest in rivals or len({_read_metadata(folder / name).table_uuid for name in rivals}) > 1:
        raise DataError(f"{folder} does not show which of its files was committed last. {_ASK_THE_CATALOG}")
    note = f"The newest metadata file, {latest}, is read. Only the table's catalog knows that it was committed."
    return folder / latest, [note]


def _snapshot_of(table: Any, name: str, options: SourceOptions) -> Source:
    snapshot = _chosen_snapshot(table, name, options.version)
    # As in Spark, a branch has the table's schema, and a tag or an id that of its time.
    reference = table.metadata.refs.get(str(options.version))
    follows_table = options.version is None or (reference and reference.snapshot_ref_type.value == "branch")
    scan = table.scan(snapshot_id=snapshot.snapshot_id)
    schema = table.schema() if follows_table else scan.projection()
    ages = _ages(table, snapshot, name)
    tasks = sorted(scan.plan_files(), key=lambda task: (ages[task.file.file_path], task.file.file_path))
    files = [_DataFile.of(task) for task in tasks]
    # The history can be long, and would travel with every task.
    metadata = table.metadata.model_copy(update={"snapshots": [], "snapshot_log": [], "metadata_log": []})
    identity = [str(metadata.table_uuid), snapshot.snapshot_id, schema.model_dump_json(), str(table.name_mapping())]
    reader = IcebergReader(options, metadata, table.io, schema)
    return SnapshotSource(f"{name} (snapshot {snapshot.snapshot_id})", files, reader, identity)


def _chosen_snapshot(table: Any, name: str, version: int | str | None) -> Any:
    if version is None:
        if snapshot := table.current_snapshot():
            return snapshot
        raise DataError(f"{name} has no rows.")
    if snapshot := table.snapshot_by_name(str(version)) or table.snapshot_by_id(version):
        return snapshot
    ids = [str(each.snapshot_id) for each in sorted(table.snapshots(), key=lambda each: -each.timestamp_ms)]
    raise ConfigError(
        f"{name} has no version {version!r}. Give a branch, a tag or a snapshot's id (newest first): "
        f"{listed([*table.metadata.refs, *ids])}."
    )


def _ages(table: Any, snapshot: Any, name: str) -> Mapping[str, tuple[int, int]]:
    """When each file was added, so that appended rows come last. Format 1 has no sequence numbers, only times."""
    times = {each.snapshot_id: each.timestamp_ms for each in table.snapshots()}
    kinds, ages = _module("manifest"), {}
    for manifest in snapshot.manifests(table.io):
        for entry in manifest.fetch_manifest_entry(table.io):
            if entry.data_file.content == kinds.DataFileContent.EQUALITY_DELETES:
                raise DataError(f"{name} has equality deletes, {_USE_SPARK}")
            if entry.data_file.file_format == kinds.FileFormat.AVRO:
                raise DataError(f"{name} has data in Avro files, {_USE_SPARK}")
            number = entry.sequence_number or 0
            ages[entry.data_file.file_path] = number, 0 if number else times.get(entry.snapshot_id, 0)
    return ages


@dataclass(frozen=True)
class _DataFile(File):
    """Only the table's `FileIO` can open it."""

    task: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, task: Any) -> File:
        location = Location(fsspec.AbstractFileSystem(), task.file.file_path)
        return cls(location, task.file.file_size_in_bytes, None, "", task=task)

    def __str__(self) -> str:
        return redact(self.location.path)

    def in_memory(self) -> File:
        return self


class IcebergReader(Reader):
    def __init__(self, options: SourceOptions, metadata: Any, io: Any, schema: Any) -> None:
        self.options = options
        self.notes = []
        self._metadata = metadata
        self._io = io
        self._schema = schema

    def columns(self, file: File) -> list[str]:
        return [each.name for each in self._schema.fields]

    def read(self, piece: Piece, request: Request) -> Iterator[Chunk]:
        file = piece.file
        assert isinstance(file, _DataFile)
        fields = {each.name: each for each in self._schema.fields}
        schema = _module("schema").Schema(*([fields[name] for name in request.columns] or self._schema.fields[:1]))
        every_row = _module("expressions").AlwaysTrue()
        scan = _module("io.pyarrow").ArrowScan(self._metadata, self._io, schema, every_row, limit=request.rows)
        start = 0
        with translate_library_errors(f"{file} cannot be read"):
            for batch in filter(len, scan.to_record_batches([file.task])):
                table = pa.table(batch.columns, list(request.columns)) if request.columns else bare_rows(len(batch))
                yield Chunk(table, partial(shifted, partial(_locate, str(file), bool(file.task.delete_files)), start))
                start += len(batch)


def _locate(file: str, has_deletes: bool, row: int) -> str:
    return f"{file}, row {row + 1}" + " of those that are not deleted" * has_deletes


@dataclass(frozen=True)
class _FileIO:
    """What `pyiceberg` reads through, so that `storage_options` mean what they do for any other URL."""

    root: Location
    written_at: str
    """Every path in the metadata is absolute. In a table that was copied, they are still those of the original."""
    properties: Mapping[str, str] = field(default_factory=dict)

    def new_input(self, location: str) -> "_InputFile":
        if location.startswith(self.written_at):
            return _InputFile(location, self.root / location.removeprefix(self.written_at))
        return _InputFile(location, beside(self.root, location))


@dataclass(frozen=True)
class _InputFile:
    location: str
    file: Location

    def open(self, seekable: bool = True) -> IO[bytes]:
        return self.file.open()
