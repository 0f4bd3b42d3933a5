"""The page in a real browser, for a table whose every name is meant to break it."""

import json
import os
import shutil
import subprocess

import lxml.html
import numpy as np
import pandas as pd
import pytest

from tests.cli.report.runs import page, train
from tests.tables import config, feature

NAMES = [
    "<script>document.title='ran'</script>",
    '"><img src=x onerror="document.title=\'ran\'">',
    "</style></svg></table><!--",
    "=1+1",
    "&amp; {braces} %s",
    "東京 🐧",
    "w" * 300,
]
TARGET = "</title><b>target"

# Without the page's own security policy, so that the escaping is tested alone.
HARNESS = """<!doctype html><pre></pre><script>
const frames = [380, 1200].map(width => Object.assign(document.createElement("iframe"), {width, srcdoc: PAGE}));
document.documentElement.append(...frames);
onload = () => document.querySelector("pre").textContent = JSON.stringify(frames.map(frame => {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  return {
    title: page.title,
    cards: all("article h3").map(each => each.innerText),
    labels: all(".labels th").map(each => each.textContent),
    active: all("script, img, link, iframe, [src], [onerror], [href]:not([href^='#'])").length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    blank: all("svg").filter(each => !each.querySelector("path:last-of-type").getTotalLength()).length,
    charts: all("svg").length,
  };
}));
</script>"""


def browse(file):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert browser, "This test needs Chromium on the PATH."
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
        *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"),
        f"--user-data-dir={file.parent / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    done = subprocess.run([browser, *flags, "--dump-dom", file.as_uri()], capture_output=True, check=True, timeout=200)
    return json.loads(lxml.html.fromstring(done.stdout.decode()).findtext(".//pre"))


@pytest.mark.distributed
def test_users_text_stays_text_and_fits_the_window(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.choice(NAMES, 300) for name in [*NAMES[1:], TARGET]})
    frame[NAMES[0]] = frame[TARGET]  # so that it is named in a warning too
    frame["bell\a\u202e"] = random.normal(size=300)
    inputs = [*(feature(name, "category") for name in NAMES), feature("bell\a\u202e", "number")]
    train(tmp_path, frame, config(*inputs, outputs=[feature(TARGET, "category")]))

    (policy,) = page(tmp_path / "run").xpath("//meta[@http-equiv='Content-Security-Policy']/@content")
    assert policy.startswith("default-src 'none'")
    text = (tmp_path / "run" / "report.html").read_text("utf-8").replace(policy, "")
    (tmp_path / "harness.html").write_text(HARNESS.replace("PAGE", json.dumps(text).replace("<", r"\u003c")))
    for seen in browse(tmp_path / "harness.html"):
        assert seen.pop("title") == f"Predicting {TARGET}"
        assert sorted(seen.pop("cards")) == sorted([*NAMES, TARGET, r"bell\x07\u202e"])
        assert set(seen.pop("labels")) == {*NAMES, r"bell\x07\u202e"}  # the categories, and the inputs' importances
        assert seen == {"active": 0, "requests": 0, "overflow": 0, "blank": 0, "charts": 4}
