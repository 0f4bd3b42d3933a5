"""An fsspec store with the habits of gcsfs and adlfs, whose servers cannot be run here."""

import io
import os
import threading

import fsspec
import pytest

from feedline._storage import Lease, Location, write_folder
from feedline.cache import Cache
from feedline.errors import StorageError
from tests.train.processes import wait_until


class HttpError(Exception):
    """No `OSError`."""


class Upload(io.BytesIO):
    def __init__(self, store, path):
        self.store, self.path = store, path

    def close(self):
        pass

    def commit(self):
        self.store.check()
        self.store.files[self.path] = self.getvalue()
        self.store.folders.add(os.path.dirname(self.path))


class Lake(fsspec.AbstractFileSystem):
    protocol, async_impl, cachable = "lake", True, False

    def __init__(self):
        super().__init__()
        self.files, self.folders, self.down, self.refused = {}, set(), False, threading.Event()

    def check(self):
        if self.down:
            self.refused.set()
            raise HttpError("503 from https://account.example/a?sig=hunter2")

    def ls(self, path, detail=True, **options):
        self.check()
        files = [{"name": name, "type": "file", "size": len(data)} for name, data in list(self.files.items())]
        entries = files + [{"name": name, "type": "directory", "size": 0} for name in list(self.folders)]
        found = [each for each in entries if os.path.dirname(each["name"]) == path]
        if not found and path not in self.folders:
            raise FileNotFoundError(path)
        return found

    def _open(self, path, mode="rb", **options):
        self.check()
        if mode == "wb":
            return Upload(self, path)
        return io.BytesIO(self.cat_file(path))

    def cat_file(self, path, start=None, end=None):
        self.check()
        if path not in self.files:
            raise FileNotFoundError(path)
        return self.files[path][start:end]

    def cp_file(self, source, target):
        self.files[target] = b""  # The copy is still under way.

    def rm_file(self, path):
        self.check()
        self.files.pop(path, None)
        self.folders.discard(path)  # only when asked, as in a Data Lake

    def rm(self, paths):
        for path in paths:
            self.rm_file(path)


@pytest.fixture
def folder():
    return Location(Lake(), "account/folder")


@pytest.mark.parametrize(
    "action",
    [
        Location.listing,
        Location.read_bytes,
        Location.remove,
        Location.exists,
        lambda folder: folder.write_bytes(b""),
        lambda folder: Cache(folder).list(),
    ],
)
def test_a_clients_own_error_becomes_ours(action, folder):
    folder.fs.down = True
    with pytest.raises(StorageError, match=r"lake://account/folder: 503 from https://account.example/a$"):
        action(folder)


def test_a_lease_is_renewed_again_after_an_outage(folder):
    lease = Lease(folder / "attempt", renewal_seconds=0.01)
    folder.fs.down = True
    assert folder.fs.refused.wait(60)
    before = folder.fs.files[lease.file.path]
    folder.fs.down = False
    wait_until(lambda: lease.file.read_bytes() != before, "the lease is renewed")
    lease.release()
    assert not folder.listing()


def test_a_replaced_folder_waits_for_no_copy_and_keeps_no_empty_draft(folder):
    write_folder(folder, {"a": b"old", "b": b"old"})
    write_folder(folder, {"a": b"new"})
    assert (list(folder.listing()), (folder / "a").read_bytes()) == (["a"], b"new")


@pytest.mark.distributed
def test_what_another_client_wrote_is_seen_at_once(s3):
    folder = Location.of(f"{s3.url}/folder", s3.storage_options)
    (folder / "a").write_bytes(b"a")
    assert list(folder.listing()) == ["a"]
    s3.fs.pipe({f"{s3.url}/folder/a": b"longer", f"{s3.url}/folder/b": b"b"})
    with (folder / "a").open() as file:
        assert file.read() == b"longer"
    assert list(folder.listing()) == ["a", "b"]
