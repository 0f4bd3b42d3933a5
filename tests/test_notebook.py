"""What a notebook shows, in a real kernel."""

import contextlib

import lxml.html
import pytest
from jupyter_client import KernelManager

NAME = "<img src=x>$a$"
PREPARE = f"""
import feedline, numpy as np, pandas as pd
random = np.random.default_rng(0)
table = pd.DataFrame({{"debt": random.gamma(2, size=300), {NAME!r}: random.normal(size=300)}})
table["<b>late"] = table["debt"] + random.normal(size=300) > 2
config = {{"steps": [{{"derive": {{"low": "debt <1 OR '<i>' = ''"}}}}], "output_features": [{{"name": "<b>late"}}]}}
backend = feedline.LocalBackend(cache_dir="cache")
data = backend.preprocess(table, config)
"""
TRAIN = "_ = backend.create_trainer(model='gbm', epochs=3).train(data.train, data.validation, data.test, 'run')"


@contextlib.contextmanager
def notebook(folder):
    """A function that runs a cell, and gives its outputs as they stand at the end."""

    def run(code):
        outputs = {}

        def keep(message):
            if "data" in (content := message["content"]):
                outputs[content.get("transient", {}).get("display_id")] = content["data"]

        reply = client.execute_interactive(code, output_hook=keep, timeout=120)["content"]
        assert reply["status"] == "ok", reply
        return list(outputs.values())

    kernel = KernelManager(transport="ipc", ip=str(folder / "k"))
    kernel.start_kernel(cwd=folder)
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        yield run
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def shown(output):
    page = lxml.html.fromstring(output["text/html"])
    assert not page.xpath("//img | //i | //script | //th/b")
    return page


@pytest.mark.distributed
def test_a_notebook_shows_progress_and_each_object(tmp_path_factory):
    with notebook(tmp_path_factory.mktemp("n")) as run:
        (preparing,), (training,) = run(PREPARE), run(TRAIN)
        assert {"Reading", "Encoding"} <= set(shown(preparing).xpath("//th/text()"))
        assert all(bar.get("value") == bar.get("max") for bar in shown(preparing).iter("progress"))
        assert [name for name in shown(training).xpath("//th/text()") if "Epoch" in name] == ["Epoch 3"]
        assert "Reading" not in training["text/plain"]

        for code, words in {
            "data": "210 train",
            "data.preprocessor": "debt <1 OR '<i>' = ''",
            "feedline.load('run')": "roc_auc",
        }.items():
            (output,) = run(code)
            assert words in shown(output).text_content()
            assert {NAME, "<b>late"} <= set(shown(output).xpath("//th/text()"))
            assert len(output["text/plain"]) < 300
        assert "gbm from" in output["text/plain"]

        (report,) = run("feedline.load_report('run')")
        assert "<b>late: ROC AUC 0." in report["text/plain"]
        (frame,) = shown(report).iter("iframe")
        assert frame.get("sandbox") == ""
        assert lxml.html.fromstring(frame.get("srcdoc")).findtext(".//h1") == "Predicting <b>late"


def test_the_library_is_quiet_elsewhere(tmp_path, monkeypatch, capfd):
    import IPython  # noqa: F401  Having it loaded is not being in a notebook.

    monkeypatch.chdir(tmp_path)
    exec(PREPARE, {})
    assert capfd.readouterr() == ("", "")
