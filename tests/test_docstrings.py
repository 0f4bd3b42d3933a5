"""`help()` is worth reading: each public call explains its arguments, and the examples in docstrings run."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pydantic
import pytest

import feedline
from tests.stored.surface import public_modules

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "feedline").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
MAIN_CALLS = [
    feedline.Backend.preprocess,
    feedline.Backend.create_trainer,
    feedline.Backend.create_predictor,
    feedline.load,
    feedline.read,
    feedline.infer_config,
    feedline.get_splitter,
]


def public_calls():
    """Each public function, constructor and method of ours, with the text that `help()` shows for it."""
    for module in public_modules(feedline):
        for name in getattr(module, "__all__", ()):
            value = getattr(module, name)
            if not inspect.isclass(value):
                yield value, inspect.getdoc(value)
                continue
            if not issubclass(value, pydantic.BaseModel):
                yield value.__init__, " ".join(inspect.getdoc(each) or "" for each in (*value.__mro__, value.__init__))
            for member_name, member in inspect.getmembers(value, inspect.isroutine):
                if not member_name.startswith("_"):
                    yield member, inspect.getdoc(member)


def test_each_public_call_explains_its_arguments():
    unexplained = {
        f"{call.__module__}.{call.__qualname__}({name})"
        for call, text in public_calls()
        if inspect.isroutine(call) and (getattr(call, "__module__", None) or "").startswith("feedline")
        for name in inspect.signature(call).parameters
        if name not in ("self", "cls") and not name.startswith("_") and not re.search(rf"\b{name}\b", text or "")
    }
    assert not unexplained, "\n".join(sorted(unexplained))


@pytest.mark.parametrize("call", MAIN_CALLS, ids=lambda call: call.__name__)
def test_a_main_call_has_an_example(call):
    assert doctest.DocTestParser().get_examples(call.__doc__)


@pytest.mark.usefixtures("registries_restored")
@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(importlib.import_module(module), optionflags=flags)
    assert attempted
    assert not failed
