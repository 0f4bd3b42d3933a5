"""Files and folders on any URL, the documents that Feedline stores in them, and who may write where."""

from feedline._storage._claims import Claim
from feedline._storage._documents import (
    BLANK_SEAL,
    SEAL,
    StoredFormat,
    checksum,
    is_intact,
    seal,
    translate_damage,
)
from feedline._storage._failures import is_failing_storage
from feedline._storage._folders import (
    COMMIT_RECORD,
    checked_name,
    committed_files,
    draft_home,
    finish_replacing,
    probe_file,
    replacing_folder,
    write_folder,
    writing_parts,
)
from feedline._storage._leases import Lease, hold, is_live
from feedline._storage._location import PARTIAL_NAME, Location, unique_name
from feedline._storage._versions import local_version, version_of
from feedline._support.secrets import is_secret_name, redact, without_secrets

__all__ = [
    "BLANK_SEAL",
    "COMMIT_RECORD",
    "PARTIAL_NAME",
    "SEAL",
    "Claim",
    "Lease",
    "Location",
    "StoredFormat",
    "checked_name",
    "checksum",
    "committed_files",
    "draft_home",
    "finish_replacing",
    "hold",
    "is_failing_storage",
    "is_intact",
    "is_live",
    "is_secret_name",
    "local_version",
    "probe_file",
    "redact",
    "replacing_folder",
    "seal",
    "translate_damage",
    "unique_name",
    "version_of",
    "without_secrets",
    "write_folder",
    "writing_parts",
]
