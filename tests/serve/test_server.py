"""`feedline serve` as a process."""

import http.client
import json
import signal
import socket
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

import feedline
from feedline.errors import ConfigError
from feedline.serve import serve


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with feedline.LocalBackend() as backend:
        table = pd.DataFrame({"x": [row / 100 for row in range(300)]}).eval("big = x > 1.5")
        data = backend.preprocess(table, {"output_features": [{"name": "big"}]})
        backend.create_trainer(model="gbm").train(data.train, data.validation, save_path=folder)
    return folder


def begun(port, length):
    """A request that the server has taken up, and whose body is yet to be sent."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", "/health")
    connection.getresponse().read()
    connection.request("POST", "/predict", headers={"Content-Length": str(length), "Expect": "100-continue"})
    assert connection.sock.recv(1, socket.MSG_PEEK)
    return connection


@pytest.mark.distributed
def test_it_listens_on_loopback_and_answers_what_is_in_flight_before_it_stops(run):
    command = [sys.executable, "-m", "feedline", "serve", str(run), "--port", "0"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stderr.readline().removeprefix("Serving on http://127.0.0.1:"))
            assert [each.laddr for each in server.net_connections()] == [("127.0.0.1", port)]
            assert begun(port, 1 << 40).getresponse().status == 413
            begun(port, 100).close()

            body = b'{"x": 2.9}'
            connection = begun(port, len(body))
            server.send_signal(signal.SIGTERM)
            while any(each.status == psutil.CONN_LISTEN for each in server.net_connections()):
                time.sleep(0.02)
            connection.send(body)
            assert json.load(connection.getresponse()) == feedline.load(run).predict_record({"x": 2.9})
            assert server.wait(60) == 0
            assert server.stderr.read() == ""
        finally:
            if server.poll() is None:
                server.kill()


@pytest.mark.distributed
def test_a_port_that_is_taken_is_named(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"Cannot listen on 127.0.0.1, port {port}"):
            serve(run, port=port)
