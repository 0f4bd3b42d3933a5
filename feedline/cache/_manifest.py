"""What a cache entry holds. The manifest is written last, so an entry is complete or invisible."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from feedline._storage import Location, StoredFormat, checksum, translate_damage
from feedline._support.messages import listed
from feedline.errors import CacheError
from feedline.split import PART_NAMES

FORMAT = StoredFormat("feedline-cache", version=2)
"""Version 2 names files in other entries. An entry that has only its own is written as version 1."""
MANIFEST = "manifest.json"
KEY_NAME = re.compile(r"[0-9a-f]{32}")
ATTEMPT_NAME = re.compile(r"[0-9a-f]{16}")
FILE_NAME = re.compile(r"(train|validation|test)-[0-9-]+\.(parquet|tfrecord)")
_SHARED_FOLDER = re.compile(f"{KEY_NAME.pattern}/{ATTEMPT_NAME.pattern}")
_CONTENT = b', "content": '
_LATER_KEYS = ("source_rows", "concerns")


@dataclass(frozen=True)
class StoredFile:
    name: str
    size: int
    rows: Sequence[int]
    """Of each group."""
    checksums: Sequence[str]
    index: Sequence[int]
    """What the file format needs to find the groups."""
    folder: str | None = None
    """`<key>/<attempt>`, if the file is an earlier segment's and so lies in another entry."""

    def locate(self, attempt: Location) -> Location:
        """Where it lies, as a file of the entry whose own files are in `attempt`."""
        return (attempt.parent.parent / self.folder if self.folder else attempt) / self.name


@dataclass(frozen=True)
class StoredPart:
    """Train, validation or test: its groups, file after file, hold its rows in source order."""

    files: Sequence[StoredFile]
    lanes: int
    """The epoch order's one setting. It is stored so that a later default changes no order."""

    @property
    def rows(self) -> int:
        return sum(sum(file.rows) for file in self.files)

    @property
    def checksum(self) -> str:
        return checksum("".join(each for file in self.files for each in file.checksums).encode())


@dataclass(frozen=True)
class Manifest:
    attempt: str
    """The folder, beside the manifest, that holds the files."""
    cache_format: str
    source: str
    dependencies: str
    """A digest of what the tensors depend on besides the key: plug-ins' versions, tokenizers, media files."""
    config: Mapping[str, Any]
    """With every type inferred, and without the sections that do not shape the data."""
    preprocessor: Mapping[str, Any]
    parts: Mapping[str, StoredPart]
    dropped: Mapping[str, int]
    notes: Sequence[str]
    source_rows: int | None = None
    """How many rows the newest segment's source has, dropped ones included. Release 0.1.0 did not say."""
    concerns: Sequence[str] | None = None
    """The warnings of a new fit, so that a hit repeats them without reading rows."""

    @property
    def files(self) -> list[StoredFile]:
        return [file for part in self.parts.values() for file in part.files]

    @property
    def shared_folders(self) -> list[str]:
        """The attempts of other entries in which some of its files lie, as `<key>/<attempt>`."""
        return sorted({file.folder for file in self.files if file.folder})

    def write(self, entry: Location) -> None:
        content = vars(self) | {"parts": {name: asdict(part, dict_factory=_given) for name, part in self.parts.items()}}
        # A reader of version 1 refuses a key that it does not know, anywhere but here.
        content["preprocessor"] = {**self.preprocessor, **{key: content.pop(key) for key in _LATER_KEYS}}
        (entry / MANIFEST).write_bytes(sealed(content, FORMAT.version if self.shared_folders else 1))

    @classmethod
    def read(cls, entry: Location) -> Manifest:
        data = (entry / MANIFEST).read_bytes()
        document = FORMAT.parse(data, entry / MANIFEST)
        if checksum(memoryview(data)[data.find(_CONTENT) + len(_CONTENT) : -1]) != document.get("checksum"):
            raise CacheError(f"{entry / MANIFEST} is damaged: its checksum does not match.")
        with translate_damage(entry / MANIFEST):
            return cls._parse(document["content"])

    @classmethod
    def _parse(cls, content: Any) -> Manifest:
        parts = {
            name: StoredPart(**part | {"files": [StoredFile(**file) for file in part["files"]]})
            for name, part in content["parts"].items()
        }
        if tuple(parts) != tuple(PART_NAMES):
            raise ValueError(f"its parts are {listed(parts)}")
        if not isinstance(content["config"], dict):  # Text would be taken for a file's path.
            raise ValueError("its config is no mapping")
        # Anyone can compute the checksum, and a name such as `../x` would lead out of the entry.
        names = [(FILE_NAME, file.name) for part in parts.values() for file in part.files]
        names += [(_SHARED_FOLDER, file.folder) for part in parts.values() for file in part.files if file.folder]
        for pattern, name in [(ATTEMPT_NAME, content["attempt"]), *names]:
            if not pattern.fullmatch(name):
                raise ValueError(f"it names {name!r}, which is no file of a cache")
        later = {key: content["preprocessor"].pop(key, None) for key in _LATER_KEYS}
        return cls(**content | {"parts": parts}, **later)


def _given(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if value is not None}


def sealed(content: Mapping[str, Any], version: int = 1) -> bytes:
    """The document, with its checksum where release 0.1.0 looks for it, since releases may share a cache.

    `StoredFormat.encode` would add a second checksum, and serialise large vocabularies twice.
    """
    text = json.dumps(content).encode()
    head = json.dumps(replace(FORMAT, version=version).stamp({"checksum": checksum(text)})).encode()
    return b"".join([head.removesuffix(b"}"), _CONTENT, text, b"}"])
