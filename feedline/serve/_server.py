"""Starting and stopping the server."""

from __future__ import annotations

import contextlib
import ipaddress
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from feedline._support.extras import require
from feedline._support.options import check_whole
from feedline.errors import ConfigError
from feedline.predict import Predictor, load

if TYPE_CHECKING:
    from fastapi import FastAPI

MAX_BODY_BYTES = 16 << 20
MAX_ROWS = 10_000
_MOST_CONNECTIONS = 1024
_SECONDS_TO_FINISH = 30

logger = logging.getLogger(__name__)


def create_app(
    run: str | os.PathLike[str] | Predictor, *, max_body_bytes: int = MAX_BODY_BYTES, max_rows: int = MAX_ROWS
) -> FastAPI:
    """The FastAPI application of a run, to mount in one of your own or to give to any ASGI server.

    Args:
        run: A run's folder or URL, exported or not, or a predictor from `feedline.load`.
        max_body_bytes: A larger body is refused with status 413. By default, 16 MiB.
        max_rows: So is a longer list of records. By default, 10,000.
    """
    require("fastapi", "serve")
    from feedline.serve._routes import build_app

    check_whole("max_body_bytes", max_body_bytes, least=1)
    check_whole("max_rows", max_rows, least=1)
    predictor = run if isinstance(run, Predictor) else load(run)
    return build_app(predictor, max_body_bytes=max_body_bytes, max_rows=max_rows)


def serve(
    run: str | os.PathLike[str] | Predictor,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_body_bytes: int = MAX_BODY_BYTES,
    max_rows: int = MAX_ROWS,
) -> None:
    """Answer requests until SIGTERM or Ctrl-C, and then those that are in flight.

    Args:
        run: As for `create_app`.
        host: The address to listen on. The server has no authentication and no TLS.
        port: With 0, any that is free. The address is logged.
        max_body_bytes: As for `create_app`.
        max_rows: As for `create_app`.
    """
    uvicorn = require("uvicorn", "serve")
    config = uvicorn.Config(
        create_app(run, max_body_bytes=max_body_bytes, max_rows=max_rows),
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    server = uvicorn.Server(config)
    with _listen(host, port) as listener, _stopping_on_signals(server):
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            logger.warning("Anyone who can reach %s can use this model: there is no authentication or TLS.", host)
        logger.info("Serving on http://%s:%d", f"[{address}]" if ":" in address else address, port)
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error}.") from None
    # Connections inherit it. Without it, a body may wait 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.contextmanager
def _stopping_on_signals(server: Any) -> Iterator[None]:
    """Once it has stopped, uvicorn raises the signal again for these handlers, and the default ones would kill."""
    with contextlib.ExitStack() as afterwards:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                afterwards.callback(signal.signal, number, signal.signal(number, server.handle_exit))
        yield
