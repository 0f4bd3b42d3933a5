"""An exported run predicts as the original does, without torch; what cannot be exported is refused by name."""

import json
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest
import torch

import feedline
from feedline._support.onnx import open_session
from feedline.errors import CacheError, ConfigError, StorageError
from feedline.preprocessing import FEATURES
from feedline.runs import WEIGHTS, StoredRun, decode_state
from tests.every_type import every_type
from tests.linear_model import Linear

CONFIG = {
    "input_features": [{"name": "x", "type": "number"}, {"name": "location", "type": "category"}],
    "output_features": [{"name": "y", "type": "binary"}],
}
WITHOUT_TRAINING_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys(["torch", "ray", "dask", "onnx", "onnxscript"]))
from feedline.cli import main
main()
"""


class Own(torch.nn.Module):
    """It ends in a sigmoid, ignores an input, and drops the rows' axis from a batch of one."""

    def __init__(self, config=None):
        super().__init__()
        self.location = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1))

    def forward(self, inputs):
        return self.location(inputs["x"].view(len(inputs["x"]), 1)).sigmoid().squeeze()


class Branching(Own):
    def forward(self, inputs):
        return super().forward(inputs) if inputs["x"].sum() > 0 else 1 - super().forward(inputs)


class Drifting(Linear):
    def export(self):
        drifted = Drifting(self.type, self.options, self.preprocessor)
        drifted.load({name: slopes * 1.001 for name, slopes in self.slopes.items()})
        return drifted


@pytest.fixture(scope="module")
def frame():
    x = np.random.default_rng(0).normal(size=200)
    return pd.DataFrame({"x": x, "location": np.resize(["a", "b", "c"], 200), "y": x + np.resize([-1, 1], 200) > 0})


@pytest.fixture(scope="module")
def own_run(frame, tmp_path_factory):
    run = tmp_path_factory.mktemp("own")
    return train(frame, CONFIG, run, model_creator=Own, loss_creator=torch.nn.BCELoss, epochs=1)


def train(frame, config, run, **settings):
    with feedline.LocalBackend() as backend:
        data = backend.preprocess(frame, config)
        backend.create_trainer(**settings).train(data.train, data.validation, save_path=run)
    return run


def command(*arguments, program=("-m", "feedline")):
    done = subprocess.run([sys.executable, *program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.distributed
@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
def test_every_feature_type_and_the_steps_predict_without_torch(tmp_path):
    table, config = every_type(tmp_path, rows=200)
    table = table.assign(raw=table["audio"], amount=np.arange(200.0), kind=table["category"].fillna("red"))
    table = table.assign(tags=table["set"], words=table["sequence"], zone=np.resize([3, 5, 8], 200))
    pd.DataFrame({"zone": [3, 5], "rent": [1.5, 9.0]}).to_csv(tmp_path / "zones.csv", index=False)
    config["steps"] = [{"join": {"table": str(tmp_path / "zones.csv"), "key": "zone"}}, {"derive": {"due": "rent * 2"}}]
    config["input_features"] += [
        {"name": "raw", "type": "audio", "preprocessing": {"type": "raw", "audio_file_length_limit_in_s": 0.1}},
        {"name": "due", "type": "number"},
    ]
    outputs = {"amount": "number", "kind": "category", "tags": "set", "words": "sequence"}
    config["output_features"] = [{"name": "label", "type": "binary", "threshold": "best_f1"}]
    config["output_features"] += [{"name": name, "type": kind} for name, kind in outputs.items()]
    run, out, data = train(table, config, tmp_path / "run", epochs=2), tmp_path / "out", tmp_path / "rows.parquet"
    table.to_parquet(data)

    done = command("export", run, "--out", out, "--json")
    assert done.stderr == ""
    assert json.loads(done.stdout)["largest_difference"] < 1e-4
    assert {file.name for file in out.iterdir()} == {"run.json", "preprocessor.json", WEIGHTS}
    assert b".py" not in decode_state((out / WEIGHTS).read_bytes(), out)["graph"][:50_000]
    (tmp_path / "zones.csv").unlink()

    original, light = feedline.load(run), ("-c", WITHOUT_TRAINING_LIBRARIES)
    asked = {"probabilities": True, "top_k": 2, "interval": 0.5}
    original.batch_predict(data, output=tmp_path / "expected.parquet", **asked)
    flags = ("--probabilities", "--top-k", 2, "--interval", 0.5)
    command("predict", out, data, "--out", tmp_path / "found.parquet", *flags, program=light)
    assert_same(pd.read_parquet(tmp_path / "found.parquet"), pd.read_parquet(tmp_path / "expected.parquet"))

    scores = json.loads(command("evaluate", out, data, "--json", "--detail", program=light).stdout)
    for output, expected in original.batch_evaluation(data).items():
        assert {name: scores[output][name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert scores["label"]["threshold"] == original.batch_evaluation(data, detail=True)["label"]["threshold"] != 0.5

    blank = dict.fromkeys(original.preprocessor.input_columns)
    assert_same(*(pd.DataFrame(each.predict_records([blank])) for each in (feedline.load(out), original)))


def test_a_module_of_one_s_own_needs_no_creator_once_exported(frame, own_run, tmp_path):
    feedline.export(own_run, tmp_path, f"{__name__}:Own")
    original, exported = feedline.load(own_run, Own), feedline.load(tmp_path)
    for rows in (1, 2, 200):
        assert_same(exported.batch_predict(frame[:rows]), original.batch_predict(frame[:rows]))
    batch = {"x": np.ones(3, np.float32), "location": np.ones(3, np.int64)}
    assert (pickle.loads(pickle.dumps(exported.model)).score(batch)["y"] == exported.model.score(batch)["y"]).all()

    again = feedline.export(tmp_path, tmp_path)
    assert again["largest_difference"] == 0
    assert StoredRun.read(tmp_path).record["exported"]["from"]["type"] == "torch"
    (tmp_path / WEIGHTS).write_bytes((tmp_path / WEIGHTS).read_bytes()[:-1])
    with pytest.raises(CacheError, match="damaged"):
        feedline.load(tmp_path)


def test_a_module_that_branches_on_values_is_refused(own_run, tmp_path):
    with pytest.raises(ConfigError, match=r"Branching cannot be exported.*data-dependent"):
        feedline.export(own_run, tmp_path / "out", Branching)
    assert not (tmp_path / "out").exists()


def test_a_trained_run_is_never_replaced(own_run):
    before = (own_run / WEIGHTS).read_bytes()
    with pytest.raises(StorageError, match="holds a trained run"):
        feedline.export(own_run, own_run, Own)
    assert (own_run / WEIGHTS).read_bytes() == before


@pytest.mark.usefixtures("registries_restored")
def test_an_export_that_scores_otherwise_is_refused(frame, tmp_path):
    feedline.register_model("drifting")(Drifting)
    run = train(frame, CONFIG, tmp_path / "run", model="drifting")
    with (
        pytest.warns(feedline.FeedlineWarning, match="'drifting' is not Feedline's"),
        pytest.raises(ConfigError, match="scores for 'y' differ"),
    ):
        feedline.export(run, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("registries_restored")
def test_a_feature_type_of_one_s_own_is_refused_by_name(frame, tmp_path):
    feedline.register_model("linear")(Linear)
    feedline.register_feature("place")(type("Place", (FEATURES["category"],), {"__module__": __name__}))
    config = CONFIG | {"input_features": [{"name": "x", "type": "number"}, {"name": "location", "type": "place"}]}
    with pytest.raises(ConfigError, match="'location' has the feature type 'place'"):
        feedline.export(train(frame, config, tmp_path / "run", model="linear"), tmp_path / "out")


def test_a_graph_cannot_read_a_file(tmp_path, monkeypatch):
    from onnx import TensorProto, helper

    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").write_bytes(b"1234")
    weight = TensorProto(name="w", data_type=TensorProto.UINT8, dims=[4], data_location=TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value="private")
    output = helper.make_tensor_value_info("y", TensorProto.UINT8, [4])
    graph = helper.make_graph([helper.make_node("Identity", ["w"], ["y"])], "graph", [], [output], [weight])
    with pytest.raises(ConfigError, match="other files"):
        open_session(helper.make_model(graph).SerializeToString())
    with pytest.raises(ConfigError, match="cannot open"):
        open_session(b"no graph")


@pytest.mark.distributed
def test_onnx_runtime_is_told_to_report_nothing_before_it_loads():
    program = """
        import os, sys
        os.environ.pop("ORT_DISABLE_TELEMETRY", None)

        class Watch:
            def find_spec(name, path, target=None):
                if name.startswith("onnxruntime") and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
                    os._exit(1)

        sys.meta_path.insert(0, Watch)
        import feedline.predict, feedline._support.onnx
        print(feedline._support.onnx.import_runtime().__name__)
    """
    assert command(program=("-c", textwrap.dedent(program))).stdout == "onnxruntime\n"
