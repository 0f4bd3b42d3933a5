"""The log in which Spark's streaming writer lists the files that it has committed to a folder."""

import json
import re
from collections.abc import Collection
from urllib.parse import unquote

from feedline._storage import Location
from feedline.errors import DataError

_LOG = "_spark_metadata"


def committed_paths(folder: Location, paths: Collection[str], *, whole: bool) -> list[str] | None:
    """Those of `paths`, all below `folder`, that were committed; None if there is no log.

    `whole` says that they are all of the folder's files.
    """
    while not (folder / _LOG).exists():
        if "=" not in folder.name:
            return None
        folder, whole = folder.parent, False
    # The log has the URLs at which the files were written, and the folder may have moved. Their names are unique.
    names: set[str] = set()
    for batch in _batches(folder / _LOG):
        try:
            for entry in map(json.loads, batch.read_bytes().splitlines()[1:]):
                name = unquote(entry["path"].rpartition("/")[2])
                (names.discard if entry.get("action") == "delete" else names.add)(name)
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{batch} is damaged, so it is not known which files Spark committed.") from None
    found = [path for path in paths if path.rpartition("/")[2] in names]
    if whole and (lost := names.difference(path.rpartition("/")[2] for path in found)):
        raise DataError(f"{folder} lacks {min(lost)}, which Spark committed to it according to {_LOG}.")
    return found


def _batches(log: Location) -> list[Location]:
    """The last compacted batch, which sums up those before it, and the later ones."""
    names = [name for name in log.listing() if re.fullmatch(r"\d+(\.compact)?", name)]
    names.sort(key=lambda name: int(name.partition(".")[0]))
    first = max((place for place, name in enumerate(names) if name.endswith(".compact")), default=0)
    return [log / name for name in names[first:]]
