"""Sentence vectors, from real models: one published as weights alone, and the same one as an ONNX graph."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import feedline
from feedline import Config, LocalBackend
from feedline.errors import ConfigError
from feedline.preprocessing import Preprocessor
from tests.cli.report.runs import command

# The models are downloaded from a server, and each takes a second or two to open.
pytestmark = pytest.mark.distributed

WEIGHTS, GRAPH = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
ANIMALS = ["dog", "cat", "horse", "cow", "sheep", "tiger", "rabbit", "wolf", "goat", "bear", "fox", "deer"]
VEHICLES = ["car", "bus", "truck", "van", "train", "taxi", "tram", "jeep", "lorry", "sedan", "scooter", "tractor"]
FORMS = ["a {}", "I saw a {}", "the {} is here", "look at that big {} over there", "my old {}"]
FRAME = pd.DataFrame(
    [(form.format(word), word in ANIMALS) for form in FORMS for word in ANIMALS + VEHICLES], columns=["text", "alive"]
)
UNSEEN = pd.DataFrame({"text": ["a lion", "I saw a minivan", "my old donkey", "the limousine is here"]})


def config(model=WEIGHTS, **options):
    text = {"name": "text", "type": "text", "preprocessing": {"embedding_model": str(model), **options}}
    return {"input_features": [text], "output_features": [{"name": "alive", "type": "binary"}]}


def fitted(model=WEIGHTS, **options):
    return LocalBackend().preprocess(FRAME[8:16], config(model, **options)).preprocessor


def vectors(preprocessor, texts):
    return np.array(preprocessor.transform(pd.DataFrame({"text": texts}))["text"].to_pylist(), np.float32)


@pytest.fixture(scope="module")
def data():
    return LocalBackend().preprocess(FRAME, config())


@pytest.fixture
def folder(data, tmp_path):
    """The model as a user would have saved it. Only the weights are a link, to save time."""
    revision = data.preprocessor.metadata["text"]["embedding_model"]["revision"]
    weights = Path(huggingface_hub.hf_hub_download(WEIGHTS, "model.safetensors", revision=revision))
    shutil.copytree(weights.parent, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors", "*.onnx"))
    (tmp_path / "model" / weights.name).symlink_to(weights)
    return tmp_path / "model"


def edit(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def test_the_vectors_are_the_published_ones(data):
    """These similarities are in the quickstart of sentence-transformers."""
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    found = vectors(data.preprocessor, texts)
    expected = [[1, 0.6660, 0.1046], [0.6660, 1, 0.1411], [0.1046, 0.1411, 1]]
    np.testing.assert_allclose(found @ found.T, expected, atol=1e-4)


def test_weights_and_a_graph_of_the_same_model_agree(data):
    texts = ["Café, 東京 and 🙂", "x", "very " * 400 + "long"]
    np.testing.assert_allclose(vectors(fitted(GRAPH), texts), vectors(data.preprocessor, texts), atol=1e-5)


def test_a_vector_is_the_same_in_any_company_and_alone(data, tmp_path):
    data.preprocessor.save(tmp_path)
    preprocessor, batch = Preprocessor.load(tmp_path), next(iter(data.train.batches(8)))
    texts = FRAME["text"][batch["__row__"]].tolist()
    np.testing.assert_array_equal(vectors(preprocessor, ["long " * 50, *texts, texts[0]])[1:-1], batch["text"])
    np.testing.assert_array_equal(
        [preprocessor.transform_record({"text": each})["text"] for each in texts], batch["text"]
    )


def test_every_backend_gives_one_digest(data, backend, tmp_path):
    for part, start in enumerate(range(0, len(FRAME), 50)):
        FRAME[start : start + 50].to_parquet(tmp_path / f"part-{part}.parquet")
    assert backend.preprocess(str(tmp_path), config()).digest == data.digest


def test_missing_text_is_zeros_or_the_fill_value(data):
    assert not vectors(data.preprocessor, [None, "", "  "]).any()
    assert not data.preprocessor.transform_record({"text": None})["text"].any()
    filled = vectors(fitted(fill_value="a dog"), [None, "a cat"])
    np.testing.assert_array_equal(filled, vectors(data.preprocessor, ["a dog", "a cat"]))


def test_a_long_text_is_cut(data):
    cut = vectors(fitted(max_sequence_length=4), ["a dog and a bus"])
    np.testing.assert_array_equal(cut, vectors(data.preprocessor, ["a dog"]))


def test_a_revision_can_be_named(data):
    revision = data.preprocessor.metadata["text"]["embedding_model"]["revision"]
    assert revision == huggingface_hub.model_info(WEIGHTS).sha
    assert fitted(f"{WEIGHTS}@{revision}").digest == fitted().digest


def test_a_folder_s_content_is_in_the_cache_s_key(folder, tmp_path):
    def prepare():
        return LocalBackend(cache_dir=tmp_path / "cache").preprocess(FRAME[8:16], config(folder))

    first = prepare()
    assert first.preprocessor.digest == fitted().digest
    assert prepare().from_cache
    edit(folder / "1_Pooling/config.json", pooling_mode_cls_token=True, pooling_mode_mean_tokens=False)
    by_first_token = prepare()
    assert not by_first_token.from_cache
    assert 0 < vectors(by_first_token.preprocessor, ["a dog"])[0] @ vectors(first.preprocessor, ["a dog"])[0] < 0.99

    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    weights["embeddings.LayerNorm.bias"] += 0.1
    (folder / "model.safetensors").unlink()
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    assert prepare().digest != by_first_token.digest


def test_a_model_that_has_changed_or_gone_is_refused(data, folder):
    def elsewhere(**changes):
        stored = json.loads(json.dumps(data.preprocessor.to_json()))
        stored["inputs"][0]["metadata"]["embedding_model"] |= {"name": str(folder), "folder": str(folder), **changes}
        return Preprocessor.from_json(stored, None)

    edit(folder / "config.json", num_hidden_layers=2)
    with pytest.raises(ConfigError, match=r"config\.json has changed since"):
        elsewhere().transform_record({"text": "a dog"})
    shutil.rmtree(folder)
    with pytest.raises(ConfigError, match=r"there is no .*model/tokenizer\.json"):
        elsewhere().transform(UNSEEN)
    with pytest.raises(ConfigError, match="checksums"):
        elsewhere(checksums={"../notes.txt": "0"}).transform(UNSEEN)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "there is no onnx/model"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer.json"),
        (lambda folder: (folder / "model.onnx").write_text("not a graph"), "cannot open this graph"),
        (lambda folder: edit(folder / "config.json", model_type="mpnet"), "model_type is 'mpnet'.*as ONNX"),
        (lambda folder: edit(folder / "1_Pooling/config.json", pooling_mode="max"), "pools by max"),
        (lambda folder: (folder / "modules.json").write_text('[{"type": "own.Code"}]'), "module 'own.Code'"),
    ],
)
def test_a_model_that_cannot_be_run_faithfully_is_refused(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(ConfigError, match=f"embedding_model '{folder}'.*{cause}"):
        fitted(folder)


def test_mistakes_in_the_config():
    with pytest.raises(ConfigError, match="is no folder, and Hugging Face's Hub did not give it"):
        fitted("no/such/name")
    with pytest.raises(ConfigError, match="has its own tokenizer"):
        Config.load(config(pretrained_model_name_or_path=WEIGHTS))
    with pytest.raises(ConfigError, match="is for inputs"):
        Config.load({"output_features": config()["input_features"]})


def test_a_default_is_for_inputs_only():
    features = {f"{role}_features": [{"name": role, "type": "text", "column": "text"}] for role in ("input", "output")}
    defaults = {"defaults": {"text": {"preprocessing": {"embedding_model": WEIGHTS}}}}
    preprocessor = LocalBackend().preprocess(FRAME[:8], features | defaults).preprocessor
    assert [each.spec.dtype for each in preprocessor.features] == ["float32", "int64"]
    assert "embedding_model" not in preprocessor.to_json()["outputs"][0]["options"]


@pytest.mark.parametrize("model", ["network", "gbm", {"type": "best", "folds": 2}], ids=["network", "gbm", "best"])
def test_a_model_knows_words_that_it_has_not_seen(model, tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "config.json").write_text(json.dumps(config() | {"model": model, "trainer": {"epochs": 4}}))
    command(
        "train",
        tmp_path / "rows.csv",
        "--config",
        tmp_path / "config.json",
        "--out",
        tmp_path / "run",
    )
    assert "384 values" in (tmp_path / "run" / "report.html").read_text()
    predictor = feedline.load(tmp_path / "run")
    assert list(predictor.batch_predict(UNSEEN)["alive_predictions"]) == [True, False, True, False]
    assert predictor.predict_record({"text": "a lion"})["alive_predictions"]


def test_an_export_carries_its_model(folder, tmp_path):
    backend = LocalBackend()
    data = backend.preprocess(FRAME[:48], config(folder))
    backend.create_trainer(model="gbm", epochs=1).train(data.train, save_path=tmp_path / "run")
    expected = feedline.load(tmp_path / "run").predict_record({"text": "a lion"})
    feedline.export(tmp_path / "run", tmp_path / "exported")
    shutil.rmtree(folder)
    shipped = (tmp_path / "exported").rename(tmp_path / "shipped")
    program = (
        "import json, sys; sys.modules.update(onnx=None, huggingface_hub=None); import feedline;"
        "print(json.dumps(feedline.load(sys.argv[1]).predict_record({'text': 'a lion'})))"
    )
    printed = subprocess.run([sys.executable, "-c", program, shipped], check=True, stdout=subprocess.PIPE).stdout
    assert json.loads(printed) == pytest.approx(expected)
