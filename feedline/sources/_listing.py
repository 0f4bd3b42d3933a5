"""Which files a path, folder, glob or URL names, in the order in which they are read."""

import glob
import os
import re
import stat
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

from feedline._storage import COMMIT_RECORD, Location, committed_files, local_version, version_of
from feedline.errors import DataError, SourceNotFoundError
from feedline.sources._file import COMPRESSIONS, File, check_expansion, open_zip
from feedline.sources._spark_log import committed_paths

_COMPRESSION_MAGIC = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d1AY": "bz2",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\xfd7zXZ": "xz",
    rb"PK\x03\x04": "zip",
}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ASKED_ONE_BY_ONE = 4
_TABLE_LOGS = {
    "_delta_log": "a Delta Lake table, whose files may hold deleted rows. Give its folder alone as the source",
    ".hoodie": "a Hudi table, whose files may hold deleted rows. Open it with Spark, and pass the frame",
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def list_files(location: Location, suffixes: Collection[str], notes: list[str]) -> list[File]:
    """The files at `location`. Among a folder's files, those with one of the known `suffixes` are preferred."""
    with location.explaining("read"):
        entries, root = _entries(location)
    if not entries:
        raise SourceNotFoundError(f"There is no file at {location}.")
    if root is None:
        files = [_file(location, entries[location.path])]
    elif f"{root}/{COMMIT_RECORD}" in entries and (committed := committed_files(Location(location.fs, root))):
        # The writer was stopped while it replaced the folder's parts.
        files = [_file(file, entries[file.path]) for name, file in committed.items() if not _is_hidden(name)]
    else:
        _refuse_table_formats(location, entries, root)
        paths = [path for path in sorted(entries, key=natural_key) if not _is_hidden(path[len(root) :], location.name)]
        files = [
            replace(_file(Location(location.fs, path), entries[path]), partition=_partition(path[len(root) :]))
            for path in _committed(location, root, paths, notes)
        ]
        if not glob.has_magic(location.path[len(root) :]):
            files = _tables_among(files, suffixes, notes)
        if not files:
            raise SourceNotFoundError(f"There is no data file in {location}.")
    # A download is often called .csv whatever it holds.
    doubtful = files[0].suffix not in suffixes or (files[0].suffix == ".csv" and len(files) == 1)
    if doubtful and not files[0].compression:
        files = [replace(file, compression=_compression_of(file)) for file in files]
    elif files[0].compression == "gzip" and _is_http(location):
        # A server may call the file's own compression an encoding, which the client then undoes.
        files = [replace(file, compression=_compression_of(replace(file, compression=None))) for file in files]
    return [inner for file in files for inner in _members(file, suffixes, notes)]


def first_changed(files: Sequence[File]) -> File | None:
    """A file that is no longer as it was listed, among those that have a stamp."""
    stamped = list({file.location.path: file for file in files if file.stamp}.values())
    folders: dict[str, Mapping[str, Any]] = {}
    for file in stamped:
        location = file.location
        try:
            if location.is_local:
                if local_version(os.stat(location.path)) != file.stamp:
                    return file
                continue
            if len(stamped) > _ASKED_ONE_BY_ONE and not _is_http(location):
                if (parent := location.parent).path not in folders:
                    folders[parent.path] = parent.listing()
                if version_of(folders[parent.path].get(location.name, {})) == file.stamp:
                    continue
            location.fs.invalidate_cache(location.path)
            with location.explaining("read"):
                now = version_of(location.fs.info(location.path))
        except (FileNotFoundError, NotADirectoryError):
            return file
        # A listing may give fewer of a file's marks than a request for the file does.
        if now and not set(str(file.stamp).split("/")) <= set(now.split("/")):
            return file
    return None


def natural_key(path: str) -> tuple[list[Any], str]:
    """Puts part-2 before part-10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split("([0-9]+)", path))], path


def with_typed_partitions(files: Sequence[File]) -> list[File]:
    """Make integers of the folder values that are all spelled as integers are, so that `month=07` stays text."""
    textual = {
        name
        for file in files
        for name, value in file.partition.items()
        if value is not None and not re.fullmatch("0|-?[1-9][0-9]{0,17}", value)
    }
    return [
        replace(file, partition={k: v if k in textual or v is None else int(v) for k, v in file.partition.items()})
        if file.partition
        else file
        for file in files
    ]


def _entries(location: Location) -> tuple[Mapping[str, Mapping[str, Any]], str | None]:
    """fsspec's details by path, and the folder that they were found under, if it was not one file."""
    fs, path = location.fs, location.path
    fs.invalidate_cache()
    if _is_http(location):
        return _http_entries(location)
    try:
        details = fs.info(path)
    except (FileNotFoundError, NotADirectoryError):
        # Only now is it a pattern: real names have brackets too.
        if not glob.has_magic(path):
            return {}, None
        root = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        found = fs.glob(path, detail=True)
        folders = [name for name, entry in found.items() if entry["type"] == "directory"]
        for folder in folders:
            found |= fs.find(folder, detail=True)
        return {name: entry for name, entry in found.items() if entry["type"] != "directory"}, root
    if details["type"] != "directory":
        return {path: details}, None
    found = fs.find(path, detail=True)
    return {name: entry for name, entry in found.items() if entry["type"] != "directory"}, path.rstrip("/")


def _refuse_table_formats(location: Location, paths: Collection[str], root: str) -> None:
    """These keep the files of deleted and rewritten rows, and only their log knows which."""
    logs = {path[len(root) + 1 :].partition("/")[0] for path in paths} & _TABLE_LOGS.keys()
    if logs and not glob.has_magic(location.path[len(root) :]):
        raise DataError(f"{location} is {_TABLE_LOGS[logs.pop()]}.")


def _committed(location: Location, root: str, paths: list[str], notes: list[str]) -> list[str]:
    """A streaming job that fails leaves files behind, and writes their rows again."""
    if not root or _is_http(location):
        return paths
    found = committed_paths(Location(location.fs, root), paths, whole=not glob.has_magic(location.path[len(root) :]))
    if found is not None and len(found) < len(paths):
        notes.append(f"{len(paths) - len(found):,} file(s) that Spark has not committed to {location} are not read.")
    return paths if found is None else found


def _is_http(location: Location) -> bool:
    return location.path.startswith(("http://", "https://"))


def _http_entries(location: Location) -> tuple[Mapping[str, Mapping[str, Any]], str | None]:
    fs, url = location.fs, location.path
    path = urlsplit(url).path
    pattern = url + "*" if path.endswith("/") and url.endswith("/") else url
    many = "*" in urlsplit(pattern).path
    try:
        entries = {name: fs.info(name) for name in (fs.glob(pattern) if many else [url]) if name[-1] != "/" or not many}
    except FileNotFoundError as error:
        # fsspec reports a refusal or a dead server as a missing file.
        if error.__cause__ is None or getattr(error.__cause__, "status", None) == 404:
            return {}, None
        raise error.__cause__ from None
    for name, details in entries.items():
        details["ranged"] = False
        if (details.get("size") or 0) > 1:
            headers = {**fs.kwargs.get("headers", {}), "Range": "bytes=0-0"}
            with fs.open(name, "rb", block_size=0, size=details["size"], headers=headers) as probe:
                details["ranged"] = probe.r.status == 206
                if probe.r.headers.get("Content-Encoding", "identity") != "identity":
                    details["ranged"] = False
    return entries, pattern.partition("*")[0].rpartition("/")[0] if many else None


def _file(location: Location, details: Mapping[str, Any]) -> File:
    name = unquote(urlsplit(location.path).path) if _is_http(location) else location.path
    suffix, compression = _suffixes(name)
    if location.is_local:
        try:
            status = os.stat(location.path)
        except FileNotFoundError:
            raise SourceNotFoundError(f"{location} is a link to a file that is not there.") from None
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{location} is not a regular file. Save its contents to one first.")
        return File(location, status.st_size, local_version(status), suffix, compression)
    size = details.get("size") or 0
    return File(location, size, version_of(details), suffix, compression, ranged=details.get("ranged", True))


def _suffixes(name: str) -> tuple[str, str | None]:
    stem, suffix = os.path.splitext(name.lower())
    return (os.path.splitext(stem)[1], COMPRESSIONS[suffix]) if suffix in COMPRESSIONS else (suffix, None)


def _compression_of(file: File) -> str | None:
    with file.stream() as stream:
        magic = stream.read(8)
    return next((name for pattern, name in _COMPRESSION_MAGIC.items() if re.match(pattern, magic)), None)


def _is_hidden(relative: str, pattern: str = "") -> bool:
    """Whether a path is a writer's bookkeeping (`_SUCCESS`, `.crc`, Excel's lock) that `pattern` does not ask for."""
    *folders, name = relative.split("/")
    if any(folder.startswith((".", "_")) and "=" not in folder for folder in folders):
        return True
    return not name or (name.startswith((".", "_", "~$")) and not (glob.has_magic(pattern) and pattern[0] == name[0]))


def _partition(relative: str) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in relative.split("/")[:-1] if "=" in folder]
    return {unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}


def _tables_among(files: list[File], suffixes: Collection[str], notes: list[str]) -> list[File]:
    """Leave out what lies beside the data, such as a README."""
    candidates = [file for file in files if not re.match("(?i)readme|licen[cs]e", _base_name(file))] or files
    known = [file for file in candidates if file.suffix in suffixes or file.compression == "zip"]
    tables = [file for file in known if file.suffix != ".txt"] or known or candidates
    if len(tables) < len(files):
        kept = set(map(id, tables))
        others = [_base_name(file) for file in files if id(file) not in kept]
        notes.append(f"{len(others)} file(s) of another kind, such as {others[0]}, are not read.")
    return tables


def _base_name(file: File) -> str:
    return (file.member or file.location.name).rpartition("/")[2]


def _members(file: File, suffixes: Collection[str], notes: list[str]) -> list[File]:
    """A zip archive's files; any other file itself."""
    if file.compression != "zip":
        return [file]
    try:
        with replace(file, compression=None).random_access() as stored, open_zip(stored, ranged=True) as archive:
            entries = {entry.filename: entry for entry in archive.infolist() if not _is_hidden(entry.filename)}
    except (zipfile.BadZipFile, OSError) as error:
        raise file.damaged("zip", error) from None
    if "xl/workbook.xml" in entries:
        return [replace(file, suffix=".xlsx", compression=None)]
    if not entries:
        raise DataError(f"{file} is an empty archive.")
    if any(entry.flag_bits & 1 for entry in entries.values()):
        raise DataError(f"{file} needs a password. Unpack it first.")
    if any(entry.compress_type not in _ZIP_METHODS for entry in entries.values()):
        raise DataError(f"{file} uses a compression method that Python cannot read. Unpack it first.")
    check_expansion(file, sum(entry.file_size for entry in entries.values()))
    members = [
        replace(
            file,
            member=name,
            size=entries[name].compress_size,
            suffix=os.path.splitext(name.lower())[1] or file.suffix,
            partition={**file.partition, **_partition(name)},
        )
        for name in sorted(entries, key=natural_key)
    ]
    return _tables_among(members, suffixes, notes)
