"""Horovod's limits, and the internals that Feedline leans on. When one of these fails, read _horovod_internals.py."""

import inspect
from pathlib import Path

import pytest

from feedline._workers import Executor, Scaling, _horovod, current, join_collectives

pytestmark = pytest.mark.distributed


def test_the_rendezvous_server_still_takes_its_socket_from_find_port():
    from horovod.ray.runner import Coordinator
    from horovod.runner.http.http_server import RendezvousServer

    assert "self._httpd, port = find_port(" in inspect.getsource(RendezvousServer.start)
    assert "self.rendezvous.start()" in inspect.getsource(Coordinator.establish_rendezvous)


def test_the_library_still_asks_for_the_host_s_name():
    import horovod.torch

    assert b"\0gethostname\0" in Path(horovod.torch.mpi_lib_v2.__file__).read_bytes()


def test_what_is_too_large_for_one_exchange_goes_in_several(ray_session):
    def gather():
        _horovod._ROUND_BYTES, collectives = 20, join_collectives()
        return [collectives.gather_bytes(bytes(range(sizes[current().rank]))) for sizes in ((95, 0), (10, 20), (0, 0))]

    with Executor(Scaling(strategy="horovod", num_workers=2)) as executor:
        first, second = executor.group.execute(gather)
    assert first == second == [[bytes(range(95)), b""], [bytes(range(10)), bytes(range(20))], [b"", b""]]
