"""What an earlier release stored still opens; what a later one stored, or a stranger spoiled, is refused."""

import json
import os

import pandas as pd
import pytest
import xxhash

import feedline
from feedline._storage import Location
from feedline.cache import Cache
from feedline.cache._manifest import Manifest
from feedline.loader import open_prepared
from feedline.runs._checkpoints import Checkpoint
from feedline.runs._state import encode_state
from tests.stored.example import CONFIG, RECORDS, train


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def open_entry(entry):
    """By its folder, since a key depends on where the source lay."""
    folder = Location.of(entry)
    return open_prepared(Manifest.read(folder), folder, feedline.Config.load(CONFIG), None, from_cache=True)


def test_a_cache_in_either_format_gives_its_rows_in_their_order(stored, expected):
    entries = Cache(stored / "cache").verify()
    assert {(each.cache_format, each.state) for each in entries} == {("parquet", "complete"), ("tfrecord", "complete")}
    for entry in entries:
        data = open_entry(stored / "cache" / entry.key)
        assert data.digest == expected["digest"]
        assert data.train.to_arrow().to_pydict() == expected["train"]
        assert [batch["__row__"].tolist() for batch in data.train.batches(4, seed=1)] == expected["order"]


def test_a_preprocessor_gives_its_tensors(stored, expected):
    preprocessor = feedline.Preprocessor.load(stored / "run" / "preprocessor.json")
    tensors = preprocessor.transform(pd.DataFrame(RECORDS)).take(expected["train"]["__row__"]).to_pydict()
    assert all(tensors[name] == expected["train"][name] for name in ("x", "colour", "tags"))


def test_a_run_gives_its_predictions(stored, expected):
    predictions = feedline.load(stored / "run").batch_predict(pd.DataFrame(RECORDS))
    assert predictions["y_probability"].tolist() == pytest.approx(expected["predictions"], abs=1e-5)


def test_a_checkpoint_resumes(stored):
    data = open_entry(next((stored / "cache").iterdir()))
    assert train(data, stored / "run", steps=3, resume=True).resumed_from_step == 2


@pytest.mark.parametrize(
    ("document", "read"),
    [
        ("cache/*/manifest.json", lambda file: open_entry(file.parent)),
        ("run/preprocessor.json", feedline.Preprocessor.load),
        ("run/run.json", lambda file: feedline.load(file.parent)),
        ("run/checkpoints/*/checkpoint.json", lambda file: Checkpoint.read(Location.of(file.parent))),
    ],
)
def test_a_later_version_is_refused(stored, document, read):
    file = next(stored.glob(document))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 1000}))
    with pytest.raises(feedline.FeedlineError, match="Upgrade Feedline"):
        read(file)


def test_a_run_that_holds_a_pickle_runs_no_code(stored):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(stored / "it-ran"),)

    weights, record = encode_state({"weight": MakesAFolder()}, allow_pickle=True), stored / "run" / "run.json"
    (stored / "run" / "model.safetensors").write_bytes(weights)
    record.write_text(json.dumps(json.loads(record.read_text()) | {"checksum": xxhash.xxh3_128_hexdigest(weights)}))
    with pytest.raises(feedline.FeedlineError, match="pickled"):
        feedline.load(stored / "run")
    assert not (stored / "it-ran").exists()
