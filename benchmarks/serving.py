"""An exported network on the clicks over HTTP, beside an empty FastAPI route and one around scikit-learn."""

import asyncio
import contextlib
import itertools
import json
import math
import socket
import statistics
import subprocess
import sys
import time

import pandas as pd
import psutil

from benchmarks.clicks import CATEGORIES, NUMBERS, config_of, source_of

_CATEGORIES = CATEGORIES[:5]
"""The small ones. With the others, scikit-learn's encoder takes tens of milliseconds a record."""
_TRAINING_ROWS = 20_000
_RECORDS = 2_000
_CLIENTS = 32


def _frame():
    return pd.read_parquet(source_of(rows=200_000))[:_TRAINING_ROWS]


def _records():
    return json.loads(_frame()[NUMBERS + _CATEGORIES][:_RECORDS].to_json(orient="records"))


def _exported(folder):
    import feedline

    with feedline.LocalBackend(cache_dir=folder / "cache") as backend:
        data = backend.preprocess(_frame(), config_of(NUMBERS + _CATEGORIES))
        backend.create_trainer(epochs=1).train(data.train, save_path=folder / "run")
    feedline.export(folder / "run", folder / "exported")
    return feedline.load(folder / "exported")


def feedline(folder, requests=100_000):
    """One client; then 32; then 32 whose every tenth record is bad, with each answer checked."""
    records = _records()
    expected = _exported(folder).predict_records(records)

    def every_tenth_bad(number):
        record = records[number % _RECORDS]
        return record if number % 10 else record | {"n3": f"wrong {number}"}

    def check(number, status, answer):
        if number % 10 == 0:
            assert (status, answer["detail"][0]["loc"]) == (422, ["body", "n3"])
        else:
            probability = expected[number % _RECORDS]["label_probability"]
            assert status == 200
            assert math.isclose(answer["label_probability"], probability, abs_tol=1e-5)

    with _running("feedline", "serve", folder / "exported") as (server, port):
        yield
        figures = {"record": _latency(port, records), "under_load": _seconds_a_record(port, records, requests // 10)}
        _ask(port, _CLIENTS, range(requests // 10), every_tenth_bad, check)
        before = server.memory_info().rss
        _ask(port, _CLIENTS, range(requests // 10, requests), every_tenth_bad, check)
        yield figures | {"memory_growth": server.memory_info().rss / before}


def empty_route(folder):
    """The least that one record could take: a route that does nothing, plus `predict_record`."""
    from benchmarks.prediction import median_seconds

    predictor, records = _exported(folder), _records()
    with _running("uvicorn", "--factory", "benchmarks.serving:empty_app", "--no-access-log") as (_, port):
        yield
        empty, bare = _latency(port, records), median_seconds(predictor.predict_record, records)
        yield {"record": empty + bare, "empty_route": empty, "predict_record": bare}


def sklearn_route(folder, requests=2_000):
    with _running("uvicorn", "--factory", "benchmarks.serving:sklearn_app", "--no-access-log") as (_, port):
        records = _records()
        yield
        yield {"under_load": _seconds_a_record(port, records, requests)}


def empty_app():
    from fastapi import FastAPI

    app = FastAPI()

    @app.post("/predict")
    async def predict():
        return {}

    return app


def sklearn_app():
    from fastapi import FastAPI

    from benchmarks.prediction import fitted_pipeline

    app, pipeline = FastAPI(), fitted_pipeline(_frame(), _CATEGORIES)

    @app.post("/predict")
    async def predict(record: dict):  # On the event loop, which is quicker here than FastAPI's threads.
        return {"label_probability": pipeline.predict_proba(pd.DataFrame([record]))[0, 1]}

    return app


@contextlib.contextmanager
def _running(*module_and_arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with psutil.Popen([sys.executable, "-m", *map(str, module_and_arguments), "--port", str(port)]) as server:
        try:
            while not any(each.status == psutil.CONN_LISTEN for each in server.net_connections()):
                if server.poll() is not None:
                    raise subprocess.CalledProcessError(server.returncode, server.args)
                time.sleep(0.1)
            yield server, port
        finally:
            server.terminate()


def _latency(port, records):
    return statistics.median(_ask(port, 1, range(len(records)), records.__getitem__))


def _seconds_a_record(port, records, count):
    began = time.perf_counter()
    _ask(port, _CLIENTS, range(count), lambda number: records[number % len(records)])
    return (time.perf_counter() - began) / count


def _assert_answered(number, status, answer):
    assert status == 200, answer


def _ask(port, clients, numbers, record_for, check=_assert_answered):
    """The seconds of each request. An HTTP library would take longer than the servers that it is to measure."""
    numbers = iter(numbers)

    async def client():
        (reader, writer), seconds = await asyncio.open_connection("127.0.0.1", port), []
        for number in numbers:
            body = json.dumps(record_for(number)).encode()
            head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            began = time.perf_counter()
            writer.write(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
            words = (await reader.readuntil(b"\r\n\r\n")).lower().split()
            answer = await reader.readexactly(int(words[words.index(b"content-length:") + 1]))
            seconds.append(time.perf_counter() - began)
            check(number, int(words[1]), json.loads(answer))
        writer.close()
        return seconds

    async def all_clients():
        return await asyncio.gather(*(client() for _ in range(clients)))

    return list(itertools.chain(*asyncio.run(all_clients())))
