import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from feedline._storage import Claim, Location, _claims
from feedline.errors import StorageError


@pytest.mark.parametrize("where", ["disk", pytest.param("s3", marks=pytest.mark.distributed)])
def test_of_rivals_that_start_together_one_gets_the_folder(where, tmp_path, request):
    s3 = request.getfixturevalue("s3") if where == "s3" else None
    folder = Location.of(f"{s3.url}/run", s3.storage_options) if s3 else Location.of(tmp_path)
    together = threading.Barrier(3)

    def claim(_):
        together.wait()
        with contextlib.suppress(StorageError):
            return Claim(folder, "trainer")

    with ThreadPoolExecutor(3) as pool:
        (winner,) = filter(None, list(pool.map(claim, range(3))))
    winner.release()
    assert not folder.listing()


def test_a_claim_from_another_machine_holds_while_it_is_renewed(tmp_path, monkeypatch):
    folder = Location.of(tmp_path)

    def renew(_=None):
        (folder / f".writer.{'0' * 16}.lease").write_json({"machine": "another", "renewed": time.time()})

    renew()
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="Another trainer"):  # noqa: PT012
        patch.setattr(_claims.time, "sleep", renew)
        Claim(folder, "trainer")
    monkeypatch.setattr(_claims, "SILENCE_SECONDS", 0)
    claim = Claim(folder, "trainer")
    assert len(folder.listing()) == 1
    claim.release()
