"""What the server answers, asked in this process."""

import asyncio
import base64
import json

import httpx2
import jsonschema
import numpy as np
import pandas as pd
import pytest

import feedline
from feedline.errors import ConfigError
from feedline.serve import create_app
from tests.every_type import every_type
from tests.linear_model import Linear

pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")

ODD_VALUES = [{"a": [1]}, [[1], "a"], 10**400, -1e308, True, "\0" * 5000]


class Fragile(Linear):
    def score(self, batch):
        if (batch["number"] > 1000).any():
            raise RuntimeError("the model's own fault")
        scores = super().score(batch)
        return scores | {"amount": np.where(batch["number"] < -1000, np.inf, scores["amount"])}


def predictor_of(table, config):
    with feedline.LocalBackend() as backend:
        data = backend.preprocess(table, config)
        model = Fragile("fragile", Fragile.Options(), data.preprocessor)
        model.fit(type("Training", (), {"training_set": data.train}))
        return feedline.predict.Predictor(model, data.preprocessor)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("media")


@pytest.fixture(scope="module")
def predictor(folder):
    table, config = every_type(folder)
    users = [{"plan": plan, "photo": str(folder / "1.png")} for plan in "ab" * 30]
    table = table.assign(amount=np.arange(60.0), debt=np.arange(60.0), income=7.0, user=users)
    config["steps"] = [{"derive": {"load": "debt / income"}}]
    more = {"load": "number", "user.plan": "category", "user.photo": "image"}
    config["input_features"] += [{"name": name, "type": kind} for name, kind in more.items()]
    config["output_features"].append({"name": "amount", "type": "number"})
    return predictor_of(table, config)


@pytest.fixture(scope="module")
def record(folder):
    image, audio = (base64.b64encode((folder / name).read_bytes()).decode() for name in ("0.png", "0.wav"))
    words = dict.fromkeys(("sequence", "set", "bag"), ("red", "cat"))
    plain = {"number": 0.5, "binary": "yes", "category": "red", "text": "a cat", "date": "2021-03-04", "h3": None}
    rest = {"vector": [1, 2, 3], "timeseries": [1.5], "debt": 3, "income": 4, "user": {"plan": "a", "photo": image}}
    return json.loads(json.dumps(plain | words | rest | {"image": image, "audio": audio}))


@pytest.fixture
def app(predictor):
    return create_app(predictor, max_body_bytes=100_000, max_rows=5)


def ask(app, *requests):
    """The responses to requests that are made at once. Each is a path, and a body unless it is a GET."""

    async def send(client, path, *body):
        if not body:
            return await client.get(path)
        is_json = isinstance(body[0], dict | list | int)
        return await client.post(path, content=json.dumps(body[0]) if is_json else body[0])

    async def send_all():
        transport = httpx2.ASGITransport(app, raise_app_exceptions=False)
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await asyncio.gather(*(send(client, *request) for request in requests))

    return asyncio.run(send_all())


def fault(response):
    (detail,) = response.json()["detail"]
    return response.status_code, *detail["loc"]


def test_answers_are_the_predictor_s(app, predictor, record, folder):
    own = record | {"image": folder / "0.png", "audio": folder / "0.wav", "user.photo": folder / "0.png"}
    plain, more, several, none = ask(
        app,
        ("/predict", record),
        ("/predict?probabilities=true&top_k=2", record),
        ("/batch_predict", [record | {"debt": debt} for debt in range(5)]),
        ("/batch_predict", []),
    )
    assert plain.json() == pytest.approx(predictor.predict_record(own))
    assert more.json() == pytest.approx(predictor.predict_record(own, probabilities=True, top_k=2))
    assert several.json() == [pytest.approx(predictor.predict_record(own | {"debt": debt})) for debt in range(5)]
    assert none.json() == []


def test_requests_share_a_batch_and_a_bad_one_fails_alone(app, record):
    changes = [{"debt": at} if at % 3 else {"number": "many"} for at in range(12)]
    requests = [("/predict", record | change) for change in changes]
    requests.insert(4, ("/batch_predict", [record, record | {"date": "soon"}, record]))
    together = ask(app, *requests)
    health = ask(app, ("/health",))[0].json()
    assert health["batches"] < health["requests"] == 13
    assert fault(together.pop(4)) == (422, "body", 1, "date")
    for change, response in zip(changes, together, strict=True):
        if "number" in change:
            assert fault(response) == (422, "body", "number")
        else:
            assert response.json() == pytest.approx(ask(app, ("/predict", record | change))[0].json())


def test_a_failure_of_the_model_is_one_request_s_and_infinity_is_null(app, record):
    good, failed, endless = ask(app, *(("/predict", record | {"number": each}) for each in (1, 1e6, -1e6)))
    assert (good.status_code, *fault(failed)) == (200, 500)
    assert "own fault" not in failed.text
    assert endless.json()["amount_predictions"] is None


def test_any_value_is_answered_or_refused_by_its_field(app, record):
    cases = [(name, value) for name in record for value in ODD_VALUES]
    responses = ask(app, *(("/predict", record | {name: value}) for name, value in cases))
    for (name, value), response in zip(cases, responses, strict=True):
        if response.status_code != 200:
            assert fault(response) == (422, "body", name), (value, response.text)
            assert repr(name) in response.json()["detail"][0]["msg"]
            assert len(response.text) < 1000


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/predict", b"{", (400, "body")),
        ("/predict", b'{"text": "\\ud800"}', (400, "body")),
        ("/predict", b"[" * 50_000, (400, "body")),
        ("/predict", [], (422, "body")),
        ("/predict", {}, (422, "body", "number")),
        ("/batch_predict", {}, (422, "body")),
        ("/batch_predict", [7], (422, "body", 0)),
        ("/batch_predict", [{}] * 6, (413, "body")),
        ("/predict", b" " * 100_001, (413, "body")),
        ("/predict?topk=2", {}, (422, "query")),
        ("/predict?top_k=0", {}, (422, "query")),
        ("/predict?interval=wide", {}, (422, "query")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused(app, path, body, expected):
    assert fault(*ask(app, (path, body))) == expected


def test_a_body_of_no_stated_length_is_read_only_up_to_the_limit(app):
    sent = []

    async def endless():
        while True:
            sent.append(60_000)
            yield b" " * 60_000

    assert fault(*ask(app, ("/predict", endless()))) == (413, "body")
    assert len(sent) == 2


def test_no_spelling_of_a_request_makes_the_server_read_a_file(app, record, folder):
    path, rest = str(folder / "0.png"), {name: value for name, value in record.items() if name != "image"}
    spellings = [path, f"file://{path}", {"path": path, "bytes": None}, [path]]
    bodies = [rest | {key: value} for key in ("image", " Image") for value in spellings]
    bodies += [record | {"user": user} for user in ({"photo": path}, json.dumps({"photo": path}))]
    bodies += [record | {"user.photo": path}, rest | {"image": base64.b64encode(path.encode()).decode()}]
    responses = ask(app, *(("/predict", body) for body in bodies))
    assert [fault(each)[::2] for each in responses] == [
        (422, name) for name in [*["image"] * 8, *["user.photo"] * 3, "image"]
    ]


def test_a_run_whose_steps_make_paths_is_not_served(folder):
    table = pd.DataFrame({"name": ["0", "1"] * 20, "number": np.arange(40.0), "amount": np.arange(40.0)})
    config = {
        "steps": [{"derive": {"photo": f"'{folder}/' || name || '.png'"}}],
        "input_features": [{"name": "number", "type": "number"}, {"name": "photo", "type": "image"}],
        "output_features": [{"name": "amount", "type": "number"}],
    }
    with pytest.raises(ConfigError, match="a step makes the paths in 'photo'"):
        create_app(predictor_of(table, config))


def test_the_schema_is_the_run_s_own(app, record):
    document, answer, docs = ask(app, ("/openapi.json",), ("/predict", record), ("/docs",))
    operation = document.json()["paths"]["/predict"]["post"]
    schema = operation["requestBody"]["content"]["application/json"]["schema"]
    assert set(schema["properties"]) == {*record, "user.plan", "user.photo"}
    assert schema["properties"]["user"]["properties"]["photo"]["contentEncoding"] == "base64"
    assert {each["name"] for each in operation["parameters"]} >= {"probabilities", "top_k", "interval"}
    validator = jsonschema.Draft202012Validator(schema)
    validator.validate(record)
    assert not any(validator.is_valid({name: record[name] for name in record if name != left}) for left in record)
    assert not validator.is_valid(record | {"number": [1]})
    jsonschema.validate(answer.json(), operation["responses"]["200"]["content"]["application/json"]["schema"])
    assert docs.status_code == 404
