import dataclasses
import json
import subprocess
import sys

import pandas as pd
import pytest
import yaml

from feedline.cli import main
from feedline.cli._flags import Reading, Running, Task
from feedline.sources import SourceOptions
from tests.tables import mixed_frame


@pytest.fixture
def feedline(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds table.csv, and gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    mixed_frame(600).to_csv("table.csv", index=False)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["feedline", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def result(ran):
    status, out, err = ran
    assert status == 0, err
    return json.loads(out)


def test_from_a_file_to_predictions(feedline):
    prepared = result(feedline("preprocess table.csv --target label --json"))
    assert (prepared["rows"], prepared["from_cache"]) == ({"train": 420, "validation": 60, "test": 120}, False)

    trained = result(feedline("train table.csv --target label --out run --epochs 4 --json"))
    assert (trained["digest"], trained["from_cache"], trained["resumed_from_step"]) == (prepared["digest"], True, 0)
    assert trained["test"]["label"]["accuracy"] > trained["baseline"]["label"]["accuracy"] + 0.1

    status, out, err = feedline("train table.csv --target label --out run --epochs 5 --resume --log json")
    assert (status, "baseline" in out, "Epoch 5" in err, "Epoch 4" in err) == (0, True, True, False)

    assert feedline("predict run table.csv --out out.csv --keep id --keep label")[0] == 0
    predicted = pd.read_csv("out.csv")
    assert predicted["id"].tolist() == mixed_frame(600)["id"].tolist()
    accuracy = result(feedline("evaluate run table.csv --json"))["label"]["accuracy"]
    assert accuracy == (predicted["label"] == predicted["label_predictions"]).mean()


def test_inspect_prints_a_config_that_gives_the_same_data(feedline, tmp_path):
    (tmp_path / "odd.csv").write_bytes("Prices\ncafé;n;y\n".encode("cp1252") + b"a;1,5;no\nb;2,5;yes\n" * 9)
    found = result(feedline("inspect odd.csv --target y --encoding cp1252 --json"))
    assert (found["rows"], found["source"]["delimiter"], found["spellings"]["n"]["decimal"]) == (18, ";", ",")

    _, out, _ = feedline("inspect odd.csv --target y --encoding cp1252")
    (tmp_path / "config.yaml").write_text(out, encoding="utf-8")
    by_config = result(feedline("preprocess odd.csv --config config.yaml --json"))
    assert by_config["digest"] == result(feedline("preprocess odd.csv --target y --encoding cp1252 --json"))["digest"]
    assert by_config["digest"] != result(feedline("preprocess odd.csv --config config.yaml --seed 1 --json"))["digest"]


def test_what_inspect_prints_is_yaml_whatever_the_cells_hold(feedline, tmp_path):
    pd.DataFrame({"a: b\nc\x07": ["x\ny: [", "\u2028- z"] * 9, "y": range(18)}).to_parquet("odd.parquet")
    _, out, _ = feedline("inspect odd.parquet --target y")
    assert yaml.safe_load(out) == result(feedline("inspect odd.parquet --target y --json"))["config"]


@pytest.mark.parametrize("file", ["c.yaml", "c.json"])
def test_inspect_writes_a_config_with_the_flags_choices(feedline, file):
    flags = "--target label --exclude price --type clock=category --split stratify:flag"
    inputs = result(feedline(f"inspect table.csv {flags} --out {file} --json"))["config"]["input_features"]
    assert {each["name"]: each["type"] for each in inputs} == {
        "size": "number",
        "clock": "category",
        "kind": "category",
        "flag": "binary",
    }
    by_config = result(feedline(f"preprocess table.csv --config {file} --json"))
    assert by_config["digest"] == result(feedline(f"preprocess table.csv {flags} --json"))["digest"]


@pytest.mark.parametrize(
    ("flag", "section"),
    [
        ("random", {"type": "random", "probabilities": [0.5, 0.25, 0.25]}),
        ("stratify:a", {"type": "stratify", "column": "a", "probabilities": [0.5, 0.25, 0.25]}),
        ("datetime:a:b", {"type": "datetime", "column": "a:b", "probabilities": [0.5, 0.25, 0.25]}),
        ("hash:k", {"type": "hash", "column": "k", "probabilities": [0.5, 0.25, 0.25], "as_text": True}),
        ("fixed:part", {"type": "fixed", "column": "part"}),
        ("fixed", {"type": "fixed"}),
    ],
)
def test_the_split_flag_keeps_the_config_s_options_that_still_apply(tmp_path, flag, section):
    split = {"type": "hash", "column": "k", "probabilities": [0.5, 0.25, 0.25], "as_text": True}
    (tmp_path / "c.json").write_text(json.dumps({"preprocessing": {"split": split}}))
    task = Task(target=["y"], config=str(tmp_path / "c.json"), split=flag)
    assert task.load(Reading(), Running()).preprocessing.split == section


def test_data_that_is_already_split(feedline):
    mixed_frame(50, seed=1).to_csv("valid.csv", index=False)
    mixed_frame(70, seed=2).to_parquet("test.parquet")
    line = "train table.csv --validation-set valid.csv --test-set test.parquet --target label --out run --epochs 1"
    assert result(feedline(f"{line} --json"))["rows"] == {"train": 600, "validation": 50, "test": 70}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv --target label --out run", "absent.csv"),
        ("train table.csv --target lable --out run", "Did you mean 'label'"),
        ("train table.csv --out run", "--target"),
        ("train table.csv --config absent.yaml --out run", "absent.yaml"),
        ("train table.csv --target label --out run --epochs 0", "epochs"),
        ("train table.csv --target label --out run --backend local --workers 2", "need the ray backend"),
        ("train table.csv --target label --out run --cache-format hdf5", "'parquet'"),
        ("preprocess table.csv --target label --delimiter ab", "delimiter"),
        ("preprocess table.csv --target label --type size", "COL=TYPE"),
        ("preprocess table.csv --target label --split hash", "hash:COL"),
        ("preprocess table.csv --target label --split random:kind", "takes no column"),
        ("preprocess table.csv --target label --split stratified:kind", "Did you mean 'stratify'"),
        ("preprocess table.csv --target label --split random --test-set table.csv", "already split"),
        ("inspect table.csv --out table.csv", "is no config"),
        ("predict run table.csv --out out.csv", "no run at"),
    ],
)
def test_a_user_s_error_is_one_message_and_leaves_nothing(feedline, tmp_path, line, message):
    status, out, err = feedline(line)
    assert (status, out) == (2, "")
    assert err.startswith("Error: ")
    assert message in err
    assert err.count("\n") == 1
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["table.csv"]


def test_every_source_option_has_a_flag():
    assert [field.name for field in dataclasses.fields(Reading)] == list(SourceOptions.model_fields)
    assert Reading(names=['a, "b,c"']).options() == {"names": ["a", "b,c"]}


def test_flags_choose_the_least_backend_that_will_do():
    def chosen(section=None, workers=None, **flags):
        return type(Running(**flags).make_backend(section, num_workers=workers)).__name__

    assert chosen() == chosen(workers=1, backend="local") == chosen({"type": "ray", "trainer": {}}, backend="local")
    assert chosen() == "LocalBackend"
    assert chosen(engine="dask") == chosen(address="tcp://head:8786") == "DaskBackend"
    assert chosen(workers=2) == chosen(engine="modin") == chosen("ray") == chosen(address="head:6379") == "RayBackend"


@pytest.mark.distributed
def test_trees_grow_without_loading_scikit_learn(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{row % 7}.5,{row % 5}.5\n" for row in range(100)))
    script = """
import atexit, sys
from feedline.cli import main
atexit.register(lambda: print("xgboost" in sys.modules, "sklearn" in sys.modules))
main()
"""
    command = [sys.executable, "-c", script, "train", "t.csv", "--target", "y", "--model", "gbm", "--out", "run"]
    printed = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert printed.startswith("Rows: 80 train, 10 validation, 10 test")
    assert printed.endswith("True False\n")


@pytest.mark.distributed
def test_help_imports_nothing_heavy():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "feedline", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "preprocess" in ran.stdout
    assert "typer" in imported
    assert not imported & {"torch", "ray", "dask", "pandas", "pyarrow", "numpy"}
