"""A real S3 server and a real web server, both on loopback."""

import contextlib
import functools
import gzip
import http.client
import http.server
import io
import logging
import re
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import fsspec
import pytest


@dataclass(frozen=True)
class Bucket:
    url: str
    storage_options: dict

    @property
    def fs(self):
        return fsspec.filesystem("s3", **self.storage_options)


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(s3_endpoint):
    """A new, empty bucket. Only its `storage_options` say where the server is."""
    options = {"key": "test-key", "secret": "test-secret-value", "endpoint_url": s3_endpoint}
    bucket = Bucket(f"s3://bucket-{uuid.uuid4().hex[:12]}", options)
    bucket.fs.call_s3("create_bucket", Bucket=bucket.url.removeprefix("s3://"))
    return bucket


@dataclass
class Proxy:
    """Stands before the S3 server. `fault(method, path)` may give a status and error code, or "hang up"."""

    storage_options: dict
    fault: object = lambda method, path: None
    requests: list = field(default_factory=list)


@pytest.fixture
def proxy(s3):
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def relay(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            state.requests.append((self.command, self.path))
            fault = state.fault(self.command, self.path)
            if isinstance(fault, tuple):
                data = f"<Error><Code>{fault[1]}</Code><Message>{fault[1]}</Message></Error>".encode()
                if fault[0] == 200:  # S3's answer to a request to delete many files
                    data = b"<DeleteResult>%s</DeleteResult>" % data
                return self.reply(fault[0], [("Content-Length", len(data))], data)
            with contextlib.closing(http.client.HTTPConnection(upstream)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                data = reply.read()
            self.close_connection = bool(fault)
            return self.reply(reply.status, reply.getheaders(), data[: len(data) // 2] if fault else data)

        def reply(self, status, headers, data):
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    upstream = urlsplit(s3.storage_options["endpoint_url"]).netloc
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state = Proxy(s3.storage_options | {"endpoint_url": f"http://127.0.0.1:{server.server_port}"})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        server.shutdown()


@dataclass
class Site:
    folder: Path
    url: str = ""
    ranges: bool = True
    """Whether to honour `Range`, which Python's own server does not."""
    token: str | None = None
    """If set, the `Authorization` header that requests need."""
    gzips: bool = False
    """Whether to send files with `Content-Encoding: gzip`, whatever the client accepts."""
    served: list = field(default_factory=list)
    """The size of each ranged reply."""


class _Handler(http.server.SimpleHTTPRequestHandler):
    def __init__(self, site, *args):
        self.site = site
        super().__init__(*args, directory=site.folder)

    def send_head(self):
        if self.site.token and self.headers["Authorization"] != self.site.token:
            return self.send_error(403)
        path = Path(self.translate_path(self.path))
        if self.site.gzips and path.is_file():
            data = path.read_bytes() if path.suffix == ".gz" else gzip.compress(path.read_bytes(), mtime=0)
            self.send_response(200)
            self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            return io.BytesIO(data)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if not (asked and self.site.ranges and path.is_file()):
            return super().send_head()
        data, start = path.read_bytes(), int(asked[1])
        part = data[start : int(asked[2] or len(data)) + 1]
        self.site.served.append(len(part))
        self.send_response(206 if part else 416)
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return io.BytesIO(part)

    def log_message(self, *args):
        pass


class _Server(http.server.ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        """A client may hang up once it has read enough."""


@pytest.fixture
def site(tmp_path_factory):
    """A web server for the files in `site.folder`."""
    site = Site(tmp_path_factory.mktemp("site"))
    with _Server(("127.0.0.1", 0), functools.partial(_Handler, site)) as server:
        site.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        server.shutdown()
