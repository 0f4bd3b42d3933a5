"""A real S3 server and a real web server, both on loopback."""

import functools
import http.server
import io
import logging
import re
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path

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
class Site:
    folder: Path
    url: str = ""
    ranges: bool = True
    """Whether to honour `Range`, which Python's own server does not."""
    token: str | None = None
    """If set, the `Authorization` header that requests need."""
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
