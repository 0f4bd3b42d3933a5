"""Every stored JSON document says what it is and which version of its format it has, and holds its own checksum."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import xxhash

from feedline._storage._location import Location
from feedline.errors import CacheError, FeedlineError

SEAL = "integrity"
"""The key of a document's own checksum. Release 0.1.0 wrote none, and ignores it."""
_ALGORITHM = "xxh3-128:"
BLANK_SEAL = _ALGORITHM + "0" * 32


def checksum(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def seal(data: bytes) -> bytes:
    """`data` with its checksum in the place of its first `BLANK_SEAL`."""
    return data.replace(BLANK_SEAL.encode(), (_ALGORITHM + checksum(data)).encode(), 1)


def is_intact(data: bytes, fields: Mapping[str, Any]) -> bool:
    """Whether `data`, of which `fields` are the outermost, is as `seal` left it, or was never sealed."""
    if SEAL not in fields:  # Damage to the key leaves the value.
        return not any(isinstance(value, str) and value.startswith(_ALGORITHM) for value in fields.values())
    found = ascii(fields[SEAL]).strip("'")
    return found == _ALGORITHM + checksum(data.replace(found.encode(), BLANK_SEAL.encode(), 1))


@contextlib.contextmanager
def translate_damage(file: Location) -> Iterator[None]:
    """For the code that takes a document apart: one without a checksum may hold anything."""
    try:
        yield
    except FeedlineError:
        raise
    except KeyError as error:
        raise CacheError(f"{file} is damaged: it lacks {error}.") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise CacheError(f"{file} is damaged: {str(error).rstrip('.')}.") from None


@dataclass(frozen=True)
class StoredFormat:
    name: str
    version: int
    """The highest that this release reads, and the one that it writes unless the content has its own `version`."""

    def stamp(self, content: Mapping[str, Any]) -> dict[str, Any]:
        """The document without a checksum, to go inside another."""
        return {"format": self.name, "version": self.version, **content}

    def encode(self, content: Mapping[str, Any], *, indent: int | None = None) -> bytes:
        fields = self.stamp({SEAL: None, **content}) | {SEAL: BLANK_SEAL}
        return seal(json.dumps(fields, indent=indent).encode())

    def write(self, file: Location, content: Mapping[str, Any]) -> None:
        file.write_bytes(self.encode(content))

    def read(self, file: Location) -> dict[str, Any]:
        """The document in `file`, if it has this format and is whole. A missing file is a `FileNotFoundError`."""
        return self.parse(file.read_bytes(), file)

    def parse(self, data: bytes, file: Location) -> dict[str, Any]:
        try:
            content = json.loads(data)
        except (ValueError, RecursionError):
            raise CacheError(f"{file} is damaged: it is not JSON.") from None
        fields = content if isinstance(content, dict) else {}
        intact = is_intact(data.rstrip(), fields)
        is_ours = fields.get("format") == self.name and type(fields.get("version")) is int
        if is_ours and fields["version"] > self.version:
            raise CacheError(
                f"{file} {'' if intact else 'is damaged, or '}was written by a newer Feedline: its format has version "
                f"{fields['version']}, and this release reads up to {self.version}. Upgrade Feedline to open it."
            )
        if not intact:
            raise CacheError(f"{file} is damaged: its checksum does not match.")
        if not is_ours:
            raise CacheError(f"{file} is damaged, or is not a {self.name} file.")
        fields.pop(SEAL, None)
        return fields
