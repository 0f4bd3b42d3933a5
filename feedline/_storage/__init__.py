"""Files and folders on any URL, and the versioned documents that Feedline stores in them."""

from feedline._storage._documents import StoredFormat
from feedline._storage._location import (
    PARTIAL_NAME,
    Location,
    is_failing_storage,
    local_version,
    redact,
    unique_name,
    version_of,
)

__all__ = [
    "PARTIAL_NAME",
    "Location",
    "StoredFormat",
    "is_failing_storage",
    "local_version",
    "redact",
    "unique_name",
    "version_of",
]
