"""Real tables, and a real PostgreSQL server on loopback."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pytest

from feedline.sources import SourceOptions, open_source
from tests.sources.conftest import Remote

TARGET = {"output_features": [{"name": "y"}]}


def sales(start, stop):
    ids = range(start, stop)
    return pa.table({"id": ids, "shop": [f"shop {i % 3}" for i in ids], "y": [i * 7 % 11 + 0.5 for i in ids]})


def opened(source, **options):
    return open_source(source, None, SourceOptions(**options))


def read(source, parallelism=3, **options):
    return opened(source, **options).read(Remote(parallelism)).to_pydict()


@pytest.fixture
def catalog(tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    with SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}") as catalog:
        catalog.create_namespace("shop")
        yield catalog


@dataclass(frozen=True)
class Server:
    port: int
    password: str = "hunter2/@x"

    @property
    def url(self):
        return f"postgresql://ann:hunter2%2F%40x@127.0.0.1:{self.port}/postgres"

    def run(self, *statements):
        from adbc_driver_postgresql import dbapi

        with dbapi.connect(self.url, autocommit=True) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)


@pytest.fixture(scope="session")
def postgres():
    initdb = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None) or shutil.which("initdb")
    if initdb is None:
        pytest.skip("PostgreSQL is not installed; `make test` installs it")
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1])
    # It refuses to run as root, and no other user may enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "password").write_text(server.password)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        login = "--username=ann", "--pwfile=password", "--auth=scram-sha-256"
        run("initdb", *login, "--no-sync", "--no-locale", "--encoding=UTF8")
        settings = f"-p {server.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        run("pg_ctl", "--log=log", "--options", settings, "start")
        try:
            yield server
        finally:
            run("pg_ctl", "--mode=immediate", "stop")
