"""Checkpoints: encoded on a worker, and written by the driver, so that their folder need not be shared."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from feedline._storage import Location, StoredFormat, checksum, committed_files, translate_damage, write_folder
from feedline.errors import CacheError
from feedline.runs._state import decode_state, encode_state

_FORMAT = StoredFormat("feedline-checkpoint", 1)
MANIFEST = "checkpoint.json"
STATE = "state.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    data: bytes = field(repr=False)
    info: Mapping[str, Any]
    """Plain JSON facts, which the driver can read without any training framework."""
    origin: str = "The checkpoint"

    @classmethod
    def of(cls, state: Any, info: Mapping[str, Any] | None = None, *, allow_pickle: bool = False) -> Checkpoint:
        """A snapshot: later changes to `state` do not reach it.

        Args:
            state: Nested tensors, arrays and plain values.
            info: Plain JSON facts to store beside it.
            allow_pickle: Whether to pickle any other object, rather than refuse it.
        """
        return cls(encode_state(state, allow_pickle=allow_pickle), dict(info or {}))

    def state(self, *, allow_pickle: bool = False) -> Any:
        return decode_state(self.data, self.origin, allow_pickle=allow_pickle)

    @classmethod
    def read(cls, folder: Location) -> Checkpoint:
        origin = f"The checkpoint {folder}"
        moved = committed_files(folder) or {}
        try:
            manifest = _FORMAT.read(moved.get(MANIFEST, folder / MANIFEST))
            data = moved.get(STATE, folder / STATE).read_bytes()
        except FileNotFoundError as error:
            raise CacheError(f"{origin} is missing, incomplete or damaged.") from error
        with translate_damage(folder / MANIFEST):
            if checksum(data) != manifest["checksum"]:
                raise CacheError(f"{origin} is damaged: the checksum of {STATE} does not match.")
            return cls(data, dict(manifest["info"]), origin)

    def write(self, folder: Location) -> None:
        manifest = _FORMAT.encode({"checksum": checksum(self.data), "info": self.info})
        write_folder(folder, {STATE: self.data, MANIFEST: manifest})
