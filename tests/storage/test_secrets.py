import logging

import pytest

import feedline
from feedline._storage import redact, without_secrets
from feedline.errors import FeedlineError
from feedline.runs import read_record
from feedline.train import JsonLoggerCallback, PrintCallback, TrainingCallback
from tests.cache.tables import CONFIG, frame

SECRET = "hunter2hunter2"
SECRETS = {
    "aws_session_token": SECRET,
    "AccountKey": SECRET,
    "headers": {"X-Api-Key": SECRET, "Accept": "text/csv"},
    "databases": [{"host": "db", "password": SECRET}],
    "mirrors": [f"https://ann:{SECRET}@files.example/a.csv", f"https://files.example/b.csv?sig={SECRET}"],
    "dsn": f"host=db password={SECRET}",
    "arguments": ["--user", "ann", "--password", SECRET],
    "environment": [{"name": "HF_TOKEN", "value": SECRET}, ["db_password", SECRET]],
    "greeting": f"Bearer {SECRET}",
}
PLAIN = {"pad_token": "<pad>", "max_tokens": 5, "sort_key": "id", "columns": ["password", "age"], "sizes": [1, 2.5]}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://ann:p@ss/word@db:5432/shop", "postgresql://db:5432/shop"),
        ("https://token@git.example/a", "https://git.example/a"),
        ("AccountName=a;AccountKey=abc==;Suffix=b", "AccountName=a;AccountKey=***;Suffix=b"),
        ("Authorization: Basic YW5uOnBhc3M=", "Authorization: Basic ***"),
        ("s3://bucket/key=7/ann@shop.csv", "s3://bucket/key=7/ann@shop.csv"),
        ("http://localhost:9000/ann@shop.csv", "http://localhost:9000/ann@shop.csv"),
    ],
)
def test_text_loses_its_secrets_and_nothing_else(text, shown):
    assert redact(text) == shown


def test_settings_lose_their_secrets_and_nothing_else():
    assert SECRET not in repr(without_secrets(SECRETS))
    assert without_secrets(SECRETS)["databases"] == [{"host": "db"}]
    assert without_secrets(PLAIN) == PLAIN


def test_no_file_log_or_repr_of_a_job_holds_a_secret(tmp_path, caplog, capsys):
    class Echo(TrainingCallback):
        def start_training(self, *args, **info):
            print(args, info)

    caplog.set_level(logging.DEBUG, "feedline")
    backend = feedline.LocalBackend(cache_dir=tmp_path / "cache", storage_options={"secret": SECRET})
    sections = {"trainer": {"config": SECRETS | PLAIN}, "backend": {"storage_options": {"secret": SECRET}}}
    data = backend.preprocess(frame(), CONFIG | sections)
    trainer = backend.create_trainer(epochs=1, callbacks=[Echo(), JsonLoggerCallback(), PrintCallback()])
    trainer.train(data.train, data.validation, save_path=tmp_path / "run")

    record = read_record(tmp_path / "run")
    assert PLAIN.items() <= record["config"].items()
    assert {path.partition(".")[0] for path in record["config_left_out"]} == set(SECRETS)
    assert [file for file in tmp_path.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()] == []
    shown = [*map(repr, [backend, data, data.train, data.config, trainer]), data.config._repr_markdown_()]
    for text in (caplog.text, *capsys.readouterr(), *shown):
        assert SECRET not in text


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: feedline.read(f"nosuch://ann:{SECRET}@host/a.csv"),
        lambda: feedline.load(f"nosuch://ann:{SECRET}@host/run"),
        lambda: feedline.LocalBackend().create_trainer(config=[SECRETS]),
        lambda: feedline.LocalBackend().create_trainer(config=SECRETS, epochs=0),
        lambda: feedline.LocalBackend().create_trainer(epochs=f"https://ann:{SECRET}@host"),
        lambda: feedline.Config.load(CONFIG | {"trainer": [SECRETS]}),
        lambda: feedline.Config.load(CONFIG | {"backend": [SECRETS]}),
    ],
)
def test_no_message_holds_a_secret(mistake):
    with pytest.raises(FeedlineError) as caught:
        mistake()
    assert SECRET[:7] not in str(caught.value)
