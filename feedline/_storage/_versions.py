"""What tells one content of a file from another, without reading it."""

import os
from collections.abc import Mapping
from typing import Any

_VERSION_KEYS = ("ETag", "etag", "VersionId", "version_id", "generation", "md5Hash", "Content-MD5")


def version_of(details: Mapping[str, Any]) -> str | None:
    """What changes whenever a remote file's bytes do, from fsspec's details of it. None if the store has none."""
    # A weak ETag does not promise the same bytes.
    versions = [str(details[key]) for key in _VERSION_KEYS if details.get(key) and str(details[key])[:2] != "W/"]
    return "/".join([str(details.get("size") or 0), *versions]) if versions else None


def local_version(status: os.stat_result) -> str:
    """`version_of` for a local file. Its change time moves even when a program puts the modification time back."""
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}/{status.st_ino}"
