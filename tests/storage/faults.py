"""Makes each change to a disk or to the S3 server fail in turn."""

import contextlib
import errno
import io
import itertools
import os
from dataclasses import dataclass, field

import pytest

from feedline._storage import Location, _folders, _location
from feedline.errors import StorageError


def stores(*names):
    """Values for the `failing_store` fixture: `disk`, `nfs` or `s3`, and then `once` or `for good`."""
    return [pytest.param(name, marks=[pytest.mark.distributed] if "s3" in name else []) for name in names]


@dataclass
class Store:
    """A folder whose changes can fail. If `for_good`, all after the first failure do too, as after a kill."""

    url: str
    storage_options: dict | None
    for_good: bool
    failing: int | None = None
    changes: list = field(default_factory=list)
    failed: set = field(default_factory=set)
    """The kinds of change that have been the first to fail."""

    @property
    def folder(self):
        return Location.of(self.url, self.storage_options)

    def fails(self, kind):
        if self.failing is None:
            return False
        self.changes.append(kind)
        return len(self.changes) == self.failing or (self.for_good and len(self.changes) > self.failing)

    def each_fault(self, restore, change):
        """Call `change` with its first change failing, then its second, and so on. Yields whether it ended well."""
        for number in itertools.count(1):
            restore()
            self.failing, self.changes = number, []
            try:
                change()
                succeeded = True
            except StorageError as error:
                assert self.url in str(error)  # noqa: PT017
                succeeded = False
            finally:
                self.failing = None
            yield succeeded
            if len(self.changes) < number:
                assert succeeded
                return
            self.failed.add(self.changes[number - 1])


@pytest.fixture
def failing_store(request, tmp_path, monkeypatch):
    kind, for_good = request.param.split()[0], request.param.endswith("for good")
    if kind == "s3":
        proxy = request.getfixturevalue("proxy")
        store = Store(request.getfixturevalue("s3").url, proxy.storage_options, for_good)

        def fault(method, path):
            change = "delete" if method == "DELETE" or path.endswith("?delete") else "write"
            return (403, "AccessDenied") if method not in ("GET", "HEAD") and store.fails(change) else None

        proxy.fault = fault
        return store
    store = Store(str(tmp_path / "disk"), None, for_good)
    os.mkdir(store.url)
    if kind == "nfs":  # which cannot swap two folders
        monkeypatch.setattr(_folders, "_swap", lambda *_: False)
    _fail_on_disk(store, monkeypatch)
    return store


def _fail_on_disk(store, monkeypatch):
    def check(kind, path):
        if store.fails(kind):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    def failing(kind, function):
        def call(path, *args, **options):
            # `rmtree` names files by their folder's descriptor.
            if str(path).startswith(store.url) or options.get("dir_fd") is not None:
                check(kind, path)
            return function(path, *args, **options)

        return call

    class FillingFile(io.FileIO):
        def write(self, data):
            if self.name.startswith(store.url):
                with contextlib.ExitStack() as failure:
                    failure.callback(super().write, bytes(data)[: len(data) // 2])
                    check("write", self.name)
                    failure.pop_all()
            return super().write(data)

    kinds = {"mkdir": "create", "rename": "rename", "replace": "rename"}
    for name, kind in (kinds | dict.fromkeys(("remove", "unlink", "rmdir"), "delete")).items():
        monkeypatch.setattr(os, name, failing(kind, getattr(os, name)))
    monkeypatch.setattr(_folders, "_swap", failing("rename", _folders._swap))
    monkeypatch.setattr(_location, "open", failing("create", FillingFile), raising=False)
