"""Entries that share files, as those of appended data do."""

import json
import os
import shutil
import time

import pytest

from feedline import LocalBackend
from feedline.cache import Cache
from feedline.cache._manifest import sealed
from feedline.errors import CacheError
from tests.cache import jobs
from tests.cache.tables import FORMATS, files_in, flip_a_byte, frame, prepare, training_file


def grow(source, cache_dir, **options):
    backend = LocalBackend(cache_dir=cache_dir, **options)
    return backend.append(backend.append(prepare(source, cache_dir, **options), frame(100, 1)), frame(50, 2))


def by_size(entries):
    return sorted(entries, key=lambda entry: sum(entry.rows.values()))


@pytest.mark.parametrize("cache_format", FORMATS)
def test_appending_writes_only_the_new_rows_and_is_cached(source, cache_dir, cache_format):
    first, again = (grow(source, cache_dir, cache_format=cache_format) for _ in range(2))
    assert (first.from_cache, again.from_cache, again.digest) == (False, True, first.digest)
    assert len(list(cache_dir.glob("*/*/train-*"))) == 3
    old, middle, new = entries = by_size(Cache(cache_dir).verify())
    assert [(each.state, set(each.shares)) for each in entries] == [
        ("complete", shared) for shared in (set(), {old.key}, {old.key, middle.key})
    ]
    versions = [json.loads((cache_dir / each.key / "manifest.json").read_text())["version"] for each in (old, new)]
    assert versions == [1, 2]


def test_prune_keeps_what_a_kept_entry_shares(source, cache_dir):
    grow(source, cache_dir)
    old, middle, new = by_size(Cache(cache_dir).list())
    for entry in (old, new):
        os.utime(cache_dir / entry.key / "manifest.json", (time.time() - 1000,) * 2)
    assert [entry.key for entry in Cache(cache_dir).prune(older_than=500).removed] == [new.key]
    assert [entry.state for entry in Cache(cache_dir).verify()] == ["complete"] * 2
    assert [entry.key for entry in Cache(cache_dir).prune(max_bytes=0).removed] == [middle.key, old.key]
    assert files_in(cache_dir) == []


def test_data_in_use_holds_the_files_that_it_shares(source, cache_dir):
    train = grow(source, cache_dir).train
    assert Cache(cache_dir).prune(max_bytes=0).removed == ()
    assert len(train.to_arrow()) == 315


def test_shared_files_outlive_the_manifest_that_they_were_written_for(source, cache_dir):
    grow(source, cache_dir)
    old, *_ = by_size(Cache(cache_dir).list())
    (cache_dir / old.key / "manifest.json").write_text("{")
    assert [entry.key for entry in Cache(cache_dir).prune().removed] == [old.key]
    data = grow(source, cache_dir)
    assert (data.from_cache, len(data.train.to_arrow())) == (True, 315)


def test_damage_to_a_shared_file_is_found_in_each_entry_and_mended(source, cache_dir):
    prepare(source, cache_dir)
    file = training_file(cache_dir)
    digest = grow(source, cache_dir).digest
    flip_a_byte(file)
    assert [entry.state for entry in Cache(cache_dir).verify()] == ["damaged"] * 3
    data = grow(source, cache_dir)
    assert (data.from_cache, data.digest, len(data.train.to_arrow())) == (False, digest, 315)


def test_appending_to_data_whose_files_are_gone_is_refused(source, cache_dir):
    old = prepare(source, cache_dir)
    shutil.rmtree(cache_dir)
    with pytest.raises(CacheError, match="Preprocess the earlier data again"):
        LocalBackend(cache_dir=cache_dir).append(old, frame(10))
    assert Cache(cache_dir).list() == []


def test_a_manifest_cannot_share_what_is_outside_the_cache(source, cache_dir):
    grow(source, cache_dir)
    manifest = cache_dir / by_size(Cache(cache_dir).list())[-1].key / "manifest.json"
    content = json.loads(manifest.read_text())["content"]
    content["parts"]["train"]["files"][0]["folder"] = "../source"
    manifest.write_bytes(sealed(content, 2))
    (damaged,) = [entry for entry in Cache(cache_dir).list() if entry.state == "damaged"]
    assert "'../source', which is no file of a cache" in damaged.problems[0]


@pytest.mark.parametrize("moment", jobs.MOMENTS)
@pytest.mark.distributed
def test_an_append_that_is_killed_is_absent_and_harms_nothing(moment, source, cache_dir, tmp_path):
    prepare(source, cache_dir)
    before = files_in(cache_dir)
    with jobs.paused(moment, source, cache_dir, appended=frame(100, 1)) as job:
        assert Cache(cache_dir).prune(max_bytes=0).removed == ()
        job.kill()
    assert [entry.state for entry in Cache(cache_dir).verify()].count("complete") == 1
    Cache(cache_dir).prune()
    assert {name for name in files_in(cache_dir) if "last-used" not in name} <= set(before)
    assert grow(source, cache_dir).digest == grow(source, tmp_path / "unbroken").digest
