"""A program written against a release keeps working."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import xxhash

from feedline import Config
from tests.stored.conftest import RELEASES
from tests.stored.programs import programs
from tests.stored.surface import REQUIRED, breaks, surface

CHECKSUMS = {"release-0.1.0": "f6f4bb7e611ccff1bef45886abe8ea44"}
TODAY = programs(Path(__file__).parents[2])


def test_what_a_release_stored_is_never_made_again():
    found = {}
    for release in RELEASES:
        files = sorted(file for file in release.rglob("*") if file.is_file())
        found[release.name] = xxhash.xxh3_128_hexdigest(b"".join(file.read_bytes() for file in files))
    assert found == CHECKSUMS


def test_every_released_name_argument_flag_and_key_is_still_there(release):
    assert list(breaks(json.loads((release / "surface.json").read_text()), surface())) == []


@pytest.mark.parametrize(
    ("later", "problem"),
    [
        ({}, "f is gone"),
        ({"f": {"a": ["POSITIONAL_OR_KEYWORD", REQUIRED]}}, "f: b is gone"),
        ({"f": {"a": ["KEYWORD_ONLY", REQUIRED], "b": ["KEYWORD_ONLY", "1"]}}, "f: a has moved"),
        (
            {"f": {"a": ["POSITIONAL_OR_KEYWORD", "0"], "b": ["KEYWORD_ONLY", "2"]}},
            "f: b's default was 1, not 2",
        ),
        (
            {"f": {"a": ["POSITIONAL_OR_KEYWORD", "0"], "b": ["KEYWORD_ONLY", "1"], "c": ["KEYWORD_ONLY", REQUIRED]}},
            "f: c is new and required",
        ),
    ],
)
def test_each_kind_of_break_is_noticed(later, problem):
    earlier = {"f": {"a": ["POSITIONAL_OR_KEYWORD", REQUIRED], "b": ["KEYWORD_ONLY", "1"]}}
    assert list(breaks(earlier, later)) == [problem]


@pytest.mark.distributed
@pytest.mark.usefixtures("ray_session", "registries_restored")
def test_a_release_s_examples_still_run(release, tmp_path, monkeypatch, subtests):
    """One that is still shown as it was is run, and checked more closely, with today's examples and manual."""
    for name, text in json.loads((release / "programs.json").read_text()).items():
        if text in TODAY.values():
            continue
        with subtests.test(name):
            (tmp_path / name).mkdir()
            monkeypatch.chdir(tmp_path / name)
            monkeypatch.setattr(sys, "argv", [name])
            Path(name).write_text(text, encoding="utf-8")
            if name.endswith(".yaml"):
                Config.load(name)
            else:
                runpy.run_path(name, run_name="__main__")
