import json
import shutil

import numpy as np
import pandas as pd
import pytest

from feedline._support.messages import percent
from feedline.cli._report._words import number, short
from feedline.errors import CacheError, SourceNotFoundError
from tests.cli.report.runs import command, page, rows, texts, train, warnings
from tests.tables import MIXED, config, feature, mixed_frame, split


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    """A run on a table with nothing wrong, and what the command printed."""
    folder = tmp_path_factory.mktemp("healthy")
    frame = mixed_frame(1_000).assign(kind=lambda each: each["kind"].str[:2])
    frame.loc[:9, "label"] = None
    frame.to_csv(folder / "table.csv", index=False, sep=";", decimal=",")
    flags = ["--target", "label", "--out", folder / "run", "--epochs", 3, "--batch-size", 64]
    printed = command("train", folder / "table.csv", *flags, "--cache-dir", folder / "cache")
    (folder / "table.csv").unlink()
    shutil.rmtree(folder / "cache")
    return folder / "run", printed


@pytest.fixture
def run(healthy, tmp_path):
    return shutil.copytree(healthy[0], tmp_path / "run")


def test_the_page_shows_the_runs_own_figures(healthy):
    run, printed = healthy
    document, section = page(run), page(run).get_element_by_id
    assert printed["report"] == str(run / "report.html")
    assert warnings(document) == {"Left out": ["Column 'id' is left out: it looks like an id."]}

    ours, naive = (printed[key]["label"]["accuracy"] for key in ("test", "baseline"))
    assert ["accuracy", f"{ours:.1%}", f"{naive:.1%}"] in rows(section("test-results"))
    matrix = np.array([row[1:] for row in rows(document.find_class("matrix")[0])[1:]], int)
    assert (matrix.sum(), matrix.trace() / matrix.sum()) == (198, ours)
    assert {"ROC curve", "loss by epoch", "ROC AUC by epoch"} <= set(document.xpath("//svg/@aria-label"))
    assert len(section("learning").xpath(".//circle")) == 3 * 3

    facts = rows(section("data"))
    assert all(row in facts for row in (["delimiter", "';'"], ["train", "693", "70.0%"]))
    assert ["dropped: missing label", "10", ""] in facts
    assert "'price'" in dict(row[:2] for row in facts)["decimal comma"]
    assert {"Reading", "Fitting", "Encoding", "Training"} <= {row[0] for row in rows(section("time"))}
    assert "waiting for data" in section("time").text_content()

    cards = texts(document, "//article//h3")
    assert (cards[:2], set(cards[2:])) == (["label", "size"], {"clock", "price", "kind", "flag"})
    census = json.loads((run / "preprocessor.json").read_text())["census"]
    shares = [f"{part['missing']['size'] / part['rows']:.1%}" for part in census.values()]
    assert ["missing", *shares] in rows(document.xpath("//article")[1])


@pytest.mark.distributed
def test_a_text_and_a_nested_field_that_decide_the_target_lead_the_importances(tmp_path):
    random = np.random.default_rng(0)
    mood, plan = random.choice(["good", "poor"], 1_500), random.choice(["free", "paid"], 1_500)
    frame = pd.DataFrame({"noise": random.normal(size=1_500), "user": [{"plan": each} for each in plan]})
    frame["review"] = [f"it was {each} on day {day % 7}" for day, each in enumerate(mood)]
    frame["score"] = 2.0 * (mood == "good") + (plan == "paid") + random.normal(0, 0.1, 1_500)
    inputs = [feature("noise", "number"), feature("user.plan", "category"), feature("review", "text")]
    train(tmp_path, frame, config(*inputs, outputs=[feature("score", "number")]), epochs=20)

    document = page(tmp_path / "run")
    shown = {name: float(share.strip("<%")) / 100 for name, _, share in rows(document.get_element_by_id("importance"))}
    assert list(shown) == texts(document, "//article//h3")[1:] == ["review", "user.plan", "noise"]
    assert shown == pytest.approx({"review": 0.8, "user.plan": 0.2, "noise": 0}, abs=0.06)
    assert shown == pytest.approx(command("explain", tmp_path / "run", tmp_path / "table.parquet")["score"], abs=0.04)
    assert ["Alone explains" in card for card in texts(document, "//article")[1:]] == [False, True, True]


def test_the_run_alone_gives_the_same_page_again(run, tmp_path):
    before = (run / "report.html").read_bytes()
    (run / "report.html").unlink()
    assert command("report", run) == {"report": str(run / "report.html")}
    command("report", run, "--out", tmp_path / "elsewhere.html")
    assert (run / "report.html").read_bytes() == (tmp_path / "elsewhere.html").read_bytes() == before


@pytest.mark.parametrize("parts", [("train",), ("train", "validation", "test")])
def test_a_run_from_python_has_a_page_without_an_earlier_runs_figures(run, local, parts):
    data = local.preprocess(mixed_frame(300), MIXED)
    local.create_trainer(max_steps=2).train(*(getattr(data, part) for part in parts), save_path=run)
    command("report", run)
    document = page(run)
    assert "table.csv" not in document.text_content()
    assert len(document.xpath("//article")) == 6
    assert len(document.find_class("matrix")) == ("test" in parts)
    assert ["train", "210", "70.0%"] in rows(document)


def test_each_kind_of_trouble_is_named_and_nothing_else(tmp_path, capsys):
    random = np.random.default_rng(0)
    day = np.arange(1_000)
    frame = pd.DataFrame({"cost": random.normal(50, 9, 1_000), "part": np.digitize(day, [700, 800])}).assign(
        tax=lambda each: each["cost"] * 0.2,
        steady=random.normal(size=1_000),
        rising=random.normal(size=1_000) + 2 * (day >= 800),
        fading=np.where(day >= 800, np.nan, random.normal(size=1_000)),
        shop=np.where(day >= 990, "new", random.choice(["a", "b"], 1_000)),
        code=[f"c{each}" for each in day],
        fixed=3,
        sparse=np.where(day % 4, np.nan, random.normal(size=1_000)),
    )
    inputs = [feature(name, "category" if name in ("shop", "code") else "number") for name in frame.columns[2:]]
    train(
        tmp_path,
        frame,
        config(*inputs, outputs=[feature("cost", "number")], preprocessing=split(type="fixed", column="part")),
    )
    document = page(tmp_path / "run")
    found = warnings(document)
    assert {kind: [text.split("'")[1] for text in each] for kind, each in found.items()} == {
        "Gives away the target": ["tax"],
        "Drift between splits": ["rising", "fading"],
        "Unknown categories": ["shop"],
        "Looks like an id": ["code"],
        "Constant or odd values": ["fixed"],
        "Mostly missing": ["sparse"],
    }
    assert found["Unknown categories"][0].endswith("5.0% of the test rows.")
    assert f"Warning: {found['Gives away the target'][0]}" in capsys.readouterr().err
    assert "Residuals" in document.xpath("//svg/@aria-label")
    links = document.get_element_by_id("warnings").xpath(".//a")
    assert all(texts(document.get_element_by_id(a.get("href")[1:]), ".//h3")[0] in a.text for a in links)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 99}, "newer Feedline"), ({"columns": 3}, "report.json is damaged"), ({"format": 0}, "is not a")],
)
def test_figures_that_cannot_be_read_are_named(run, change, message):
    stored = json.loads((run / "report.json").read_text())
    del stored["integrity"]  # With it, any change is damage.
    (run / "report.json").write_text(json.dumps(stored | change))
    with pytest.raises(CacheError, match=message):
        command("report", run)


def test_a_folder_that_is_no_run(tmp_path):
    with pytest.raises(SourceNotFoundError, match="no run"):
        command("report", tmp_path)
    assert not list(tmp_path.iterdir())


def test_numbers_are_rounded_without_misleading():
    assert [percent(each) for each in (0, 1e-6, 0.5, 0.99999, 1)] == ["0%", "<0.1%", "50.0%", ">99.9%", "100%"]
    assert [number(each) for each in (0, 0.5, 12345.6, 1e-9, None)] == ["0", "0.5000", "12,346", "1e-09", "n/a"]
    assert [short(each) for each in (100, 2.5, 1e20)] == ["100", "2.5", "1e+20"]
