"""A claim is a lease that only one process can hold, for a folder that must have one writer."""

import random
import re
import time

from feedline._storage._leases import LAPSE_SECONDS, Lease, holder_state
from feedline._storage._location import Location
from feedline.errors import StorageError

RENEWAL_SECONDS = 5.0
SILENCE_SECONDS = 30.0
"""A holder on another machine that is not heard from for this long is taken for dead."""

_CLAIM_NAME = re.compile(r"\.writer\.[0-9a-f]{16}\.lease")
_TRIES = 5


class Claim:
    """The sole right to write in `folder`. A killed holder's claim ends with it. `holder` names a rival to the user."""

    def __init__(self, folder: Location, holder: str) -> None:
        self._folder, self._holder = folder, holder
        self._lease = self._take()

    def assert_held(self) -> None:
        """A holder that was suspended for long may have been taken for dead."""
        if not self._lease.file.exists():
            self.release()
            self._lease = self._take()

    def release(self) -> None:
        self._lease.release(SILENCE_SECONDS)

    def _take(self) -> Lease:
        # Each writes its own file and then looks for others, so at most one finds itself alone. That needs no
        # locks, which object stores lack.
        for _ in range(_TRIES):
            rivals = self._claims()
            if any(_is_running(self._folder / name) for name in rivals):
                break
            self._folder.remove_files(rivals)
            lease = Lease(self._folder / ".writer", renewal_seconds=RENEWAL_SECONDS, revocable=True)
            if lease.failure:
                raise lease.failure
            try:
                if self._claims() <= {lease.file.name}:
                    return lease
            except BaseException:
                lease.release(SILENCE_SECONDS)
                raise
            lease.release(SILENCE_SECONDS)
            time.sleep(random.SystemRandom().uniform(0, 0.5))  # Not the user's generator, which may be seeded alike.
        raise StorageError(
            f"Another {self._holder} is writing to {self._folder}. Wait until it has ended, or choose another folder."
        )

    def _claims(self) -> set[str]:
        return set(filter(_CLAIM_NAME.fullmatch, self._folder.listing()))


def _is_running(file: Location) -> bool:
    """Another machine's clock may be minutes off, so a recent claim from there is watched for its next renewal."""
    first = state = holder_state(file)
    deadline = time.monotonic() + SILENCE_SECONDS
    while not isinstance(state, bool):
        if state != first:
            return True
        if time.monotonic() > deadline or time.time() - state > LAPSE_SECONDS:
            return False
        time.sleep(RENEWAL_SECONDS / 5)
        state = holder_state(file)
    return state
