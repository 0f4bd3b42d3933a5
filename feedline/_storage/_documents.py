"""Every stored JSON document says what it is and which version of its format it has."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from feedline._storage._location import Location
from feedline.errors import CacheError


@dataclass(frozen=True)
class StoredFormat:
    name: str
    version: int

    def stamp(self, content: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **content}

    def read(self, file: Location) -> dict[str, Any]:
        """The document in `file`, if it has this format. A missing file is a `FileNotFoundError`."""
        return self.parse(file.read_bytes(), file)

    def parse(self, data: bytes, file: Location) -> dict[str, Any]:
        try:
            content = json.loads(data)
        except ValueError:
            raise CacheError(f"{file} is damaged: it is not JSON.") from None
        if not (
            isinstance(content, dict) and content.get("format") == self.name and type(content.get("version")) is int
        ):
            raise CacheError(f"{file} is not a {self.name} file.")
        if content["version"] > self.version:
            raise CacheError(
                f"{file} was written by a newer Feedline: its format has version {content['version']}, and this "
                f"release reads up to {self.version}. Upgrade Feedline to open it."
            )
        return content
