"""Checkpoints: encoded on a worker, and written by the driver, so that their folder need not be shared."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import xxhash

from feedline._storage import Location, StoredFormat, unique_name
from feedline.errors import CacheError, FeedlineWarning
from feedline.runs._state import decode_state, encode_state

_FORMAT = StoredFormat("feedline-checkpoint", 1)
_MANIFEST = "checkpoint.json"
_STATE = "state.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    data: bytes = field(repr=False)
    info: Mapping[str, Any]
    """Plain JSON facts, which the driver can read without any training framework."""
    origin: str = "The checkpoint"

    @classmethod
    def of(cls, state: Any, info: Mapping[str, Any] | None = None, *, allow_pickle: bool = False) -> Checkpoint:
        """A snapshot: later changes to `state` do not reach it."""
        return cls(encode_state(state, allow_pickle=allow_pickle), dict(info or {}))

    def state(self, *, allow_pickle: bool = False) -> Any:
        return decode_state(self.data, self.origin, allow_pickle=allow_pickle)

    @classmethod
    def read(cls, folder: Location) -> Checkpoint:
        origin = f"The checkpoint {folder}"
        try:
            manifest = _FORMAT.read(folder / _MANIFEST)
            data = (folder / _STATE).read_bytes()
            if xxhash.xxh3_128_hexdigest(data) == manifest["checksum"]:
                return cls(data, manifest["info"], origin)
        except (FileNotFoundError, KeyError) as error:
            raise CacheError(f"{origin} is missing, incomplete or damaged.") from error
        raise CacheError(f"{origin} is damaged: its checksum does not match.")

    def write(self, folder: Location) -> None:
        """A local folder appears by one rename. Elsewhere the manifest, without which nothing counts, goes last."""
        manifest = _FORMAT.stamp({"checksum": xxhash.xxh3_128_hexdigest(self.data), "info": self.info})
        target = folder.parent / f".{folder.name}.{unique_name()}.partial" if folder.is_local else folder
        try:
            (target / _STATE).write_bytes(self.data)
            (target / _MANIFEST).write_json(manifest)
            if folder.is_local:
                folder.remove()
                with folder.explaining("write"):
                    os.rename(target.path, folder.path)
        finally:
            if folder.is_local:
                target.remove()


class CheckpointStore:
    """Numbered checkpoints in one folder, with one writer."""

    def __init__(self, folder: Location, *, prefix: str = "step-", digits: int = 1) -> None:
        self.folder = folder
        self._prefix = prefix
        self._digits = digits

    def location(self, number: int) -> Location:
        return self.folder / f"{self._prefix}{number:0{self._digits}d}"

    def numbers(self) -> list[int]:
        """Of the complete checkpoints, oldest first."""
        return [number for number in self._begun() if (self.location(number) / _MANIFEST).exists()]

    def save(self, number: int, checkpoint: Checkpoint) -> Location:
        checkpoint.write(self.location(number))
        return self.location(number)

    def latest(self) -> Checkpoint | None:
        """The newest sound checkpoint, or None if there never was one."""
        numbers = self.numbers()
        for number in reversed(numbers):
            try:
                return Checkpoint.read(self.location(number))
            except CacheError as error:
                if number == numbers[0]:
                    raise
                warnings.warn(f"{error} Using an earlier one.", FeedlineWarning, stacklevel=2)
        return None

    def remove(self, number: int) -> None:
        (self.location(number) / _MANIFEST).remove()
        self.location(number).remove()

    def keep_only(self, numbers: list[int]) -> None:
        """Remove every other checkpoint, and whatever a killed writer left."""
        for number in self._begun():
            if number not in numbers:
                self.remove(number)
        for name in self.folder.listing():
            if name.startswith(f".{self._prefix}") and name.endswith(".partial"):
                (self.folder / name).remove()

    def strangers_files(self) -> list[Location]:
        """What lies in a checkpoint's folder, and is no part of one."""
        folders = [self.location(number) for number in self._begun()]
        found = [(folder, name) for folder in folders for name in folder.listing()]
        return [folder / name for folder, name in found if name not in (_MANIFEST, _STATE) and name[0] != "."]

    def _begun(self) -> list[int]:
        found = (re.fullmatch(rf"{re.escape(self._prefix)}(\d+)", name) for name in self.folder.listing())
        return sorted(int(match[1]) for match in found if match)
