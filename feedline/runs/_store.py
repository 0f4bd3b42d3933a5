"""The one store of checkpoints, and its one policy: keep the best few, which without a merit are the newest."""

from __future__ import annotations

import re
from collections.abc import Collection

from feedline._storage import COMMIT_RECORD, Location
from feedline._support.messages import warn
from feedline.errors import CacheError
from feedline.runs._checkpoints import MANIFEST, STATE, Checkpoint

_COMPLETE = (COMMIT_RECORD, MANIFEST)
"""Either file makes a checkpoint count."""


class CheckpointStore:
    """Numbered checkpoints in one folder, with one writer. The last and the best that it added stay in memory.

    Args:
        folder: Where they go, each in a folder of its own. With None, nothing is written.
        keep: How many stay in the folder. By default, all.
        prefix: What a checkpoint's name begins with.
        digits: The least number of digits that follow.
    """

    def __init__(
        self, folder: Location | None, *, keep: int | None = None, prefix: str = "step-", digits: int = 1
    ) -> None:
        self.folder, self.keep = folder, keep
        self.last: Checkpoint | None = None
        self.best: Checkpoint | None = None
        """Of those that were written."""
        self.best_location: Location | None = None
        self._prefix, self._digits = prefix, digits
        self._merits: dict[int, float] = {}
        self._number = 0

    def add(self, checkpoint: Checkpoint, *, number: int | None = None, merit: float | None = None) -> None:
        """Write it if it is among the `keep` of highest merit, and only then remove those that no longer are.

        Args:
            checkpoint: It becomes `last`, whether or not it is written.
            number: By default, the next.
            merit: By default, its number. The earlier wins a tie.
        """
        self.last = checkpoint
        if self.folder is None or self.keep == 0:
            return
        self._number = number = self._number + 1 if number is None else number
        merits: dict[int, float] = self._merits | {number: number if merit is None else merit}
        # Any with a higher number are of a course that training has gone back from.
        rivals = [*(each for each in self._begun() if each < number and self._counts(each)), number]
        kept = sorted(rivals, key=lambda each: -merits.get(each, float(each)))[: self.keep]
        if number in kept:
            location = self.save(number, checkpoint)
            self._merits = merits  # Only now: one that could not be written must never displace another.
            if number == kept[0]:
                self.best, self.best_location = checkpoint, location
        self.keep_only(kept)

    def location(self, number: int) -> Location:
        assert self.folder
        return self.folder / f"{self._prefix}{number:0{self._digits}d}"

    def numbers(self) -> list[int]:
        """Of the complete checkpoints, oldest first."""
        return [number for number in self._begun() if self._is_complete(number)]

    def save(self, number: int, checkpoint: Checkpoint) -> Location:
        checkpoint.write(self.location(number))
        return self.location(number)

    def latest(self) -> Checkpoint | None:
        """The newest sound checkpoint in the folder, or None if there never was one."""
        numbers = self.numbers()
        for number in reversed(numbers):
            try:
                return Checkpoint.read(self.location(number))
            except CacheError as error:
                if number == numbers[0]:
                    raise
                warn(f"{error} Using an earlier one.")
        return None

    def keep_only(self, numbers: Collection[int]) -> None:
        """Remove every other checkpoint, and whatever a killed writer left."""
        assert self.folder
        for number in set(self._begun()).difference(numbers):
            self.location(number).remove_files(_COMPLETE)  # From here on, the rest does not count.
            self.location(number).remove()
            self._merits.pop(number, None)
        for name in self.folder.listing():
            if name.startswith(f".{self._prefix}") and name.endswith(".partial"):
                (self.folder / name).remove()

    def foreign_files(self) -> list[Location]:
        """What lies in a checkpoint's folder, and is no part of one."""
        folders = [self.location(number) for number in self._begun()]
        found = [(folder, name) for folder in folders for name in folder.listing()]
        return [folder / name for folder, name in found if name not in (MANIFEST, STATE) and name[0] != "."]

    def _counts(self, number: int) -> bool:
        return number in self._merits or self._is_complete(number)

    def _is_complete(self, number: int) -> bool:
        return not self.location(number).listing().keys().isdisjoint(_COMPLETE)

    def _begun(self) -> list[int]:
        names = self.folder.listing() if self.folder else ()
        found = (re.fullmatch(rf"{re.escape(self._prefix)}(\d+)", name) for name in names)
        return sorted(int(match[1]) for match in found if match)
