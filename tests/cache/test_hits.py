"""What hits and what misses, and that a damaged or unfinished entry is never served."""

import copy
import json
import os
import resource
import signal
import subprocess
import sys

import pytest

from feedline.cache import Cache
from feedline.cache._manifest import sealed
from feedline.errors import CacheError, StorageError
from tests.cache import jobs
from tests.cache.tables import CONFIG, FORMATS, files_in, flip_a_byte, frame, prepare, training_file
from tests.chaos import sandbox


def test_a_source_rewritten_with_its_old_size_and_time_misses(source, cache_dir):
    first, before = prepare(source, cache_dir), source.stat()
    with source.open("r+") as file:
        text = file.read().replace(",r,", ",k,")
        file.seek(0)
        file.write(text)
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (source.stat().st_size, source.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)
    second = prepare(source, cache_dir)
    assert not second.from_cache
    assert second.digest != first.digest


def test_a_file_that_joins_the_folder_misses(source, cache_dir):
    prepare(source.parent, cache_dir)
    frame(100, seed=1).to_csv(source.parent / "more.csv", index=False)
    assert sum(prepare(source.parent, cache_dir).rows.values()) == 400


def test_another_seed_option_or_format_misses(source, cache_dir):
    config = copy.deepcopy(CONFIG)
    config["input_features"][0]["preprocessing"] = {"normalization": "minmax"}
    changes = [{}, {"seed": 1}, {"config": config}, {"cache_format": "tfrecord"}]
    assert not any(prepare(source, cache_dir, **change).from_cache for change in changes)
    assert all(prepare(source, cache_dir, **change).from_cache for change in changes)


def test_another_engine_worker_count_or_trainer_hits(source, cache_dir, make_backend):
    first = prepare(source, cache_dir)
    second = make_backend(7, cache_dir=cache_dir).preprocess(source, CONFIG | {"trainer": {"epochs": 2}})
    assert second.from_cache
    assert second.digest == first.digest


def test_an_unknown_format_lists_the_known_ones():
    with pytest.raises(ValueError, match="'parquet', 'tfrecord'"):
        Cache(cache_format="hdf5")


@pytest.mark.parametrize("moment", jobs.MOMENTS)
@pytest.mark.distributed
def test_a_killed_writer_leaves_no_hit_and_prune_clears_its_debris(moment, source, cache_dir):
    with jobs.paused(moment, source, cache_dir) as job:
        job.kill()
    debris = set(files_in(cache_dir))
    assert any(name.endswith(".partial") for name in debris)
    data = prepare(source, cache_dir)
    assert not data.from_cache
    assert Cache(cache_dir).prune().removed == ()
    assert not debris.intersection(files_in(cache_dir))
    assert len(data.train.to_arrow()) == 210


@pytest.mark.distributed
def test_two_processes_that_prepare_one_key_both_succeed(source, cache_dir):
    with jobs.paused("committing", source, cache_dir) as one, jobs.paused("committing", source, cache_dir) as other:
        results = [one.finish(), other.finish()]
    data = prepare(source, cache_dir)
    assert data.from_cache
    assert results == [(data.digest, 210)] * 2
    assert len(list(cache_dir.glob("*/*/"))) == 2
    assert Cache(cache_dir).prune().freed > 0
    assert len(list(cache_dir.glob("*/*/"))) == 1
    assert len(data.train.to_arrow()) == 210


def _prepare_within(pipe, limit, source, cache_dir):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    try:
        prepare(source, cache_dir, cache_format="tfrecord")
    except StorageError as error:
        pipe.send(str(error))


@pytest.mark.parametrize(("limit", "failing"), [(10, "scratch"), (12_000, "train-")])
@pytest.mark.distributed
def test_a_disk_that_fills_is_named_and_left_empty(limit, failing, source, cache_dir):
    with jobs.started(_prepare_within, limit, source, cache_dir) as job:
        message = job.receive()
    assert f"Cannot write {cache_dir}" in message
    assert failing in message
    assert files_in(cache_dir) == []
    assert not prepare(source, cache_dir, cache_format="tfrecord").from_cache


@pytest.mark.distributed
def test_a_read_only_cache_still_hits_and_nothing_is_written_beside_a_source(source, cache_dir):
    digest = prepare(source, cache_dir).digest
    assert files_in(source.parent) == [source.name]
    if not sandbox.is_available():
        pytest.skip(sandbox.UNAVAILABLE)
    # Mounted, since permissions do not bind root.
    read_only = f'mount --bind -o ro {cache_dir.parent} {cache_dir.parent} && ! touch {cache_dir}/x && "$@"'
    code = f"""if True:
        from tests.cache.tables import prepare
        hit, miss = prepare({str(source)!r}, {str(cache_dir)!r}), prepare({str(source)!r}, "elsewhere")
        print(hit.from_cache, hit.digest, len(hit.train.to_arrow()), miss.digest)"""
    done = sandbox.run(["sh", "-c", read_only, "sh", sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)
    assert done.stdout.split() == ["True", digest, "210", digest]


DAMAGE = {"cut": lambda file: os.truncate(file, 100), "missing": os.unlink, "altered": flip_a_byte}


@pytest.mark.parametrize("cache_format", FORMATS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_and_then_rebuilt(damage, cache_format, source, cache_dir):
    data = prepare(source, cache_dir, cache_format=cache_format)
    expected, file = data.train.to_arrow(), training_file(cache_dir)
    DAMAGE[damage](file)
    with pytest.raises(CacheError, match=file.name):
        next(data.train.batches(10))
    rebuilt = prepare(source, cache_dir, cache_format=cache_format)
    assert not rebuilt.from_cache
    assert rebuilt.train.to_arrow() == expected


@pytest.mark.parametrize("damage", ["cut", "missing"])
def test_a_file_of_the_wrong_size_is_no_hit(damage, source, cache_dir, caplog):
    prepare(source, cache_dir)
    DAMAGE[damage](file := training_file(cache_dir))
    assert not prepare(source, cache_dir).from_cache
    assert str(file) in caplog.text


def test_every_byte_of_a_record_is_checked(source, cache_dir):
    data = prepare(source, cache_dir, cache_format="tfrecord")
    file = training_file(cache_dir)
    for position in range(file.stat().st_size // 210):
        flip_a_byte(file, position)
        with pytest.raises(CacheError):
            data.train.stored.reader().read(0)
        flip_a_byte(file, position)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_manifest_is_rebuilt(damage, source, cache_dir):
    digest = prepare(source, cache_dir).digest
    DAMAGE[damage](*cache_dir.glob("*/manifest.json"))
    rebuilt = prepare(source, cache_dir)
    assert (rebuilt.from_cache, rebuilt.digest) == (False, digest)


@pytest.mark.parametrize("field", ["attempt", "file"])
@pytest.mark.distributed
def test_a_manifest_cannot_lead_out_of_its_entry(field, source, cache_dir):
    prepare(source, cache_dir)
    attempt, outside = training_file(cache_dir).parent, cache_dir.parent / "outside"
    subprocess.run(["cp", "-r", attempt, outside], check=True)
    document = json.loads((attempt.parent / "manifest.json").read_text())
    if field == "attempt":
        document["content"]["attempt"] = "../../outside"
    else:
        document["content"]["parts"]["train"]["files"][0]["name"] = f"../../../outside/{training_file(cache_dir).name}"
    (attempt.parent / "manifest.json").write_bytes(sealed(document["content"]))

    before, (entry,) = files_in(outside), Cache(cache_dir).verify()
    assert "no file of a cache" in entry.problems[0]
    Cache(cache_dir).prune(max_bytes=0)
    assert (files_in(cache_dir), files_in(outside)) == ([], before)
