"""What to fit next, and for how long. It reads no clock, so every worker comes to the same answer."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from feedline.models.best._members import Fit, Member
from feedline.models.best._slots import Key

_FITTING_SHARE = 0.94
"""Of a task's time. Then come its last validation, scoring and packing."""
_WORTH_BEGINNING = 0.7
"""A fit that is cut to less than this share of its usual time would spoil the bag."""
_WORTH_FINISHING = 0.5
"""The same, for a member that is lost unless it has all its folds."""
_SHORTEST_FIT = 0.5
_SHORTEST_FIRST_FIT = 3.0
"""Of a type. It imports its library, which nothing can cut short."""
_SCORING_PASSES = 2
"""To load the members and score the test rows takes about this many times as long as scoring the folds did."""


class Plan:
    """The first member of each type advances fold by fold, so that a blend can be had at any time.

    The others follow member by member, each only if there is time for all its folds.
    """

    def __init__(self, members: Sequence[Member], folds: int, fits: dict[Key, Fit]) -> None:
        self.members, self.folds, self.fits = members, folds, fits
        self.running: dict[Key, float] = {}
        """With the seconds that were left when each began."""
        types = [member.type for member in members]
        self._first_of_type = [types.index(each) for each in types]
        self.leading = sorted(set(self._first_of_type))

    @property
    def reserve(self) -> float:
        """The seconds that it takes to finish, once the fitting is over."""
        return _SCORING_PASSES * sum(fit.scoring_seconds for fit in self.fits.values())

    @property
    def seconds_of_work(self) -> float:
        """Of the tasks that have not begun, as far as it is known."""
        return sum(self._usual_seconds(member) or 0 for member, _ in self._waiting())

    def begin(self, left: float, slots: int) -> tuple[Key, float] | None:
        """The next task and its seconds, if any is worth beginning with `left` seconds on `slots` slots in all."""
        for key in self._waiting():
            if not (self.fits or self.running) or left == math.inf or self._has_time(key, left, slots):
                self.running[key] = left
                untried = [each for each in self.leading if (each, 0) not in self.fits and each >= key[0]]
                # Time is kept for the other type's first fit, or for the folds without which this one is of no use.
                later = len(untried) * (key[1] == 0) if key[0] in self.leading else 1 + self._folds_waiting(key[0])
                return key, _FITTING_SHARE * left / max(math.ceil(later / slots), 1)
        return None

    def dealing(self, member: int) -> int:
        """The leading members share their folds. Each of the others has its own, which makes it differ the more."""
        return 0 if member in self.leading else member

    def result(self) -> tuple[list[int], list[int]]:
        """The members to blend, and the folds that all of them have."""
        done = [{fold for each, fold in self.fits if each == member} for member in range(len(self.members))]
        leading = [member for member in self.leading if 0 in done[member]]
        others = [each for each, folds in enumerate(done) if each not in leading and len(folds) == self.folds]
        common = sorted(set.intersection(*(done[member] for member in leading))) if leading else []
        return leading + (others if len(common) == self.folds else []), common

    def _waiting(self) -> Iterator[Key]:
        keys = [(member, fold) for fold in range(self.folds) for member in self.leading]
        others = [member for member in range(len(self.members)) if member not in self.leading]
        keys += [(member, fold) for member in others for fold in range(self.folds)]
        return (key for key in keys if key not in self.fits and key not in self.running)

    def _has_time(self, key: Key, left: float, slots: int) -> bool:
        member, usual = key[0], self._usual_seconds(key[0])
        if member in self.leading:
            so_far = max((began - left for (each, _), began in self.running.items() if each == member), default=0)
            return left > max(_WORTH_BEGINNING * usual if usual else _SHORTEST_FIRST_FIT, so_far, _SHORTEST_FIT)
        if usual is None or next(self._waiting())[0] in self.leading:
            return False
        if (folds := self._folds_waiting(member)) == self.folds:
            return left > math.ceil((folds + len(self.running) / 2) / slots) * usual
        # Its cost was a guess. If it has proved too slow, the time is better spent on a cheaper member.
        return left > math.ceil(folds / slots) * usual * _WORTH_FINISHING

    def _folds_waiting(self, member: int) -> int:
        return sum(each == member for each, _ in self._waiting())

    def _usual_seconds(self, member: int) -> float | None:
        if own := [fit.seconds for (each, _), fit in self.fits.items() if each == member]:
            return fmean(own)
        first = None if member in self.leading else self._usual_seconds(self._first_of_type[member])
        return first and first * self.members[member].cost
