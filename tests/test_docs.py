"""The manual stays true: its Python runs, its YAML loads, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest
import yaml

from feedline import Config
from tests.stored.programs import blocks, pages

ROOT = Path(__file__).parents[1]
PAGES = pages(ROOT)
NEEDS_A_CLUSTER = re.compile(r"RayBackend|DaskBackend|Trainer\(|Estimator")


def scripts():
    for page in PAGES:
        if source := "\n".join(blocks(page, "python")):
            marks = [pytest.mark.distributed] if NEEDS_A_CLUSTER.search(source) else []
            yield pytest.param(source, id=page.name, marks=marks)


@pytest.mark.parametrize("source", list(scripts()))
def test_a_page_s_python_runs(source, tmp_path, monkeypatch, request):
    if NEEDS_A_CLUSTER.search(source):
        request.getfixturevalue("ray_session")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text(source, encoding="utf-8")
    runpy.run_path("page.py", run_name="__main__")


def test_the_configs_load():
    configs = [yaml.safe_load(block) for page in PAGES for block in blocks(page, "yaml")]
    assert configs
    for config in filter(None, configs):
        assert isinstance(Config.load(config), Config)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
