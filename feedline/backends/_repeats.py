"""Notices new rows that are old held-out rows again, as when one export overlaps the last."""

from collections.abc import Iterable

import numpy as np

from feedline._support.messages import warn
from feedline.backends._results import files_of
from feedline.cache import StoredRows
from feedline.errors import DataError
from feedline.loader import PreparedData
from feedline.preprocessing import ROW
from feedline.sources import Source

_MOST_GROUPS = 256
_LEAST_SHARE = 0.01
_BEYOND_CHANCE = 3


def warn_of_files_seen(old: PreparedData, source: Source) -> None:
    seen = {file.key: file for segment in old.lineage.segments for file in segment.files}
    for file in files_of(source):
        if file.key in seen and file.fingerprint() == seen[file.key].fingerprint():
            message = f"{file} is in the data already, so its held-out rows may now train. Append only the new files."
            warn(message)
            return


def refuse_repeated_rows(old: PreparedData, grown: PreparedData, source: str) -> None:
    """Rows can be equal by chance. How often held-out rows equal old training rows shows how often that is."""
    held_out = np.concatenate([_hashes(part.stored, _spread(part.stored)) for part in (old.validation, old.test)])
    first_new, groups = len(old.train.stored.group_rows), len(grown.train.stored.group_rows)
    again = _found(held_out, grown.train.stored, range(first_new, groups))
    if again.sum() <= _LEAST_SHARE * len(held_out):
        return
    before = _found(held_out, old.train.stored, range(first_new))
    by_chance = (before.sum() + 1) * (len(grown.train) - len(old.train)) / len(old.train)
    if (repeated := int((again & ~before).sum())) > _BEYOND_CHANCE * (by_chance + 1):
        raise DataError(
            f"The new rows of {source} repeat rows that the run has seen: at least {repeated:,} of its validation and "
            "test rows would train. Keep each row in the source once, or train afresh without --from."
        )


def _spread(stored: StoredRows) -> range:
    count = len(stored.group_rows)
    return range(0, count, count // _MOST_GROUPS + 1)


def _found(wanted: np.ndarray, stored: StoredRows, groups: range) -> np.ndarray:
    found = np.zeros(len(wanted), bool)
    for start in range(0, len(groups), _MOST_GROUPS):
        found |= np.isin(wanted, _hashes(stored, groups[start : start + _MOST_GROUPS]))
    return found


def _hashes(stored: StoredRows, groups: Iterable[int]) -> np.ndarray:
    """Of each row's tensors."""
    reader, hashes = stored.reader(), [np.empty(0, np.uint64)]
    weights = np.random.default_rng(0).integers(0, 2**64, stored.layout.row_bytes, np.uint64)
    for group in map(reader.read, groups):
        columns = [np.ascontiguousarray(group[name]) for name in stored.layout.stored if name != ROW]
        rows = np.hstack([each.reshape(len(each), -1).view(np.uint8) for each in columns])
        hashes.append(rows @ weights[: rows.shape[1]])
    return np.concatenate(hashes)
